"""A repository for an import, which is made if there is none."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from zagged.api import repository
from zagged.api.repository import Repository
from zagged.errors import ExistsError, NoRepositoryError
from zagged.links.urls import normalise, scheme, shown


@contextmanager
def opened_or_made(
    url: str, storage_options: Mapping[str, Any] | None, allow_links: Sequence[str]
) -> Iterator[Repository]:
    """A new folder appears only if the block ends well.

    Anywhere else a new repository stays, empty: others may have begun to use it.
    """
    place = normalise(url)
    local = not scheme(place)
    if local and os.path.isfile(place):
        raise ExistsError(f"{shown(place)} is a file. The last argument must be the repository.")
    if local and not os.path.lexists(place):
        with _staged(place) as folder:
            yield repository.create(folder, storage_options, allow_links=allow_links)
        return
    try:
        found = repository.open(url, storage_options, allow_links=allow_links)
        found._root.read()
    except NoRepositoryError:
        found = repository.create(url, storage_options, allow_links=allow_links)
    yield found


@contextmanager
def _staged(place: str) -> Iterator[str]:
    above = os.path.dirname(place)
    while not os.path.isdir(above):
        above = os.path.dirname(above)
    folder = os.path.join(above, f".{secrets.token_hex(8)}.partial")
    try:
        yield folder
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if os.path.lexists(place):
            raise ExistsError(f"{shown(place)} was made during the import. Run it again.")
        os.rename(folder, place)
        if os.name == "posix":
            descriptor = os.open(os.path.dirname(place), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
