"""Copying a repository, with its history, to another location."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from zagged.engine.context import Context
from zagged.history.cleanup.mirror import mirror
from zagged.links import LinkReader
from zagged.storage import Location, open_storage
from zagged.storage.copy import Copied


def copy(
    source: Location | Any,
    target: Location | Any,
    source_options: Mapping[str, Any] | None = None,
    target_options: Mapping[str, Any] | None = None,
) -> Copied:
    """Make `target` hold the branches, tags and history of `source`. Each may be a Repository.

    Only what the target lacks is sent, so repeating a copy resumes or updates it. It refuses to
    overwrite another repository, or anything that was committed in the target. Links are copied
    as links. Returns the `objects` and `bytes` sent, and how many objects were `skipped`.
    """
    return mirror(_context(source, source_options), _context(target, target_options))


def _context(location: Any, options: Mapping[str, Any] | None) -> Context:
    known = getattr(location, "_context", None)
    return known or Context(open_storage(location, options), LinkReader((), None))
