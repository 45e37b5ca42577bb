"""Where a repository's bytes live."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping
from typing import Any

from zagged.storage.base import Storage
from zagged.storage.local import LocalStorage
from zagged.storage.memory import MemoryStorage

Location = str | os.PathLike[str] | Storage


def open_storage(location: Location, options: Mapping[str, Any] | None = None) -> Storage:
    """The storage at a path or URL. `memory://` without a name is a new one each time."""
    if isinstance(location, Storage):
        return location
    url = os.fspath(location)
    if url.startswith("memory://"):
        return MemoryStorage.named(url + secrets.token_hex(8) if url == "memory://" else url)
    return LocalStorage(os.path.expanduser(url.removeprefix("file://")))
