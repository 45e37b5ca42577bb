"""A location with a history of commits, branches and tags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from zagged.api.snapshot import Snapshot
from zagged.api.transaction import Transaction
from zagged.engine.context import Context
from zagged.engine.tree import Tree
from zagged.history.commit import Draft, initialise
from zagged.history.refs import resolve
from zagged.history.root import RootFile
from zagged.links import LinkReader
from zagged.pending.session import Session
from zagged.storage import Location, open_storage


class Repository:
    """Get one from `zagged.create` or `zagged.open`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._root = RootFile(context.storage)

    @property
    def url(self) -> str:
        return self._context.storage.url

    def snapshot(self, ref: str = "main") -> Snapshot:
        return Snapshot(Tree.at(self._context, resolve(self._context, self._root.read(), ref)))

    def transaction(self, message: str = "", branch: str = "main") -> Transaction:
        return Transaction(Session(Draft(self._context, self._root, branch, message)))


def create(
    url: Location,
    storage_options: Mapping[str, Any] | None = None,
    *,
    allow_links: Sequence[str] = (),
    credentials: Mapping[str, Mapping[str, Any]] | None = None,
) -> Repository:
    """Make a repository, with the arguments of `open`. Nothing is ever overwritten."""
    links = LinkReader(allow_links, credentials)
    repository = Repository(Context(open_storage(url, storage_options), links))
    initialise(repository._context, repository._root)
    return repository


def open(
    url: Location,
    storage_options: Mapping[str, Any] | None = None,
    *,
    allow_links: Sequence[str] = (),
    credentials: Mapping[str, Mapping[str, Any]] | None = None,
) -> Repository:
    """Open the repository at a path or URL.

    Links are followed only under the prefixes in `allow_links`. `credentials` maps the names
    that links carry to storage options.
    """
    links = LinkReader(allow_links, credentials)
    repository = Repository(Context(open_storage(url, storage_options), links))
    repository._root.read()
    return repository
