"""Where a repository's bytes live."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Mapping
from typing import Any

from zagged.storage.base import Storage
from zagged.storage.bucket_options import STORES
from zagged.storage.local import LocalStorage, local_path
from zagged.storage.memory import MemoryStorage
from zagged.storage.options import refuse_unknown

Location = str | os.PathLike[str] | Storage

_SCHEMES = re.compile(r"(?:^|::)([A-Za-z][\w+.-]*)(?=://|::)")


def open_storage(location: Location, options: Mapping[str, Any] | None = None) -> Storage:
    """The storage at a path or URL. `memory://` without a name is a new one each time.

    Opening sends no request and creates nothing.
    """
    if isinstance(location, Storage):
        return location
    url, options = os.fspath(location), options or {}
    if not url:
        raise ValueError("The location is empty. Give a path or a URL.")
    schemes = [scheme.lower() for scheme in _SCHEMES.findall(url)] if "://" in url else []
    storage: Storage
    if schemes == ["memory"]:
        storage = MemoryStorage.named(url + secrets.token_hex(8) if url == "memory://" else url)
    elif schemes in ([], ["file"]):
        storage = LocalStorage(local_path(url))
    else:
        return _storage_class(schemes)(url, options)
    refuse_unknown(storage.url, options)
    return storage


def _storage_class(schemes: list[str]) -> Any:
    """Each is imported on use, with the libraries that it needs."""
    match schemes:
        case [scheme] if scheme in STORES:
            from zagged.storage.bucket import BucketStorage

            return BucketStorage
        case ["sqlite"]:
            from zagged.storage.sqlite import SqliteStorage

            return SqliteStorage
        case ["postgresql" | "postgres"]:
            from zagged.storage.postgres import PostgresStorage

            return PostgresStorage
        case ["http" | "https"]:
            from zagged.storage.web import WebStorage

            return WebStorage
    import fsspec

    from zagged.storage.filesystem import FileSystemStorage

    for scheme in schemes:
        if scheme not in fsspec.available_protocols() and scheme not in fsspec.registry:
            raise ValueError(
                f"Unknown URL scheme {scheme}://. Use a path, s3://, gs://, az://, sqlite://, "
                "postgresql://, memory://, or a protocol that fsspec knows."
            )
    return FileSystemStorage
