"""A repository in a folder."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock

from zagged.errors import CorruptionError, MissingObjectError, StorageError
from zagged.storage.base import MAX_RECORD, ROOT, Bytes, ObjectInfo, Storage

LOCK = "root.lock"
OPEN_FILES = 64


class _File:
    """A descriptor that closes with its last user, so that eviction never races with a read."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: Any = os.close) -> None:
        close(self.fd)


class LocalStorage(Storage):
    """Objects are written under `tmp/`, synced, then linked to their name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.url = os.path.abspath(path)
        self._files: dict[str, _File] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalStorage, (self.url,)

    def read(self, name: str, start: int, size: int) -> bytearray:
        buffer = bytearray(size)
        file = self._files.get(name) or self._open(name)
        if os.preadv(file.fd, (buffer,), start) != size:
            self.read_into([(name, start, memoryview(buffer))])
        return buffer

    def read_into(self, requests: Sequence[tuple[str, int, memoryview]]) -> None:
        for name, start, buffer in requests:
            file = self._files.get(name) or self._open(name)
            while (count := os.preadv(file.fd, (buffer,), start)) != len(buffer):
                if not count:
                    raise MissingObjectError(name, truncated=True)
                start, buffer = start + count, buffer[count:]

    def get(self, name: str) -> bytes:
        with self._explained(name), open(self._path(name), "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_RECORD:
                raise CorruptionError(f"{name} is larger than any record")
            return file.read()

    def create(self, name: str, data: Bytes) -> bool:
        path = self._path(name)
        with self._explained(), self._written(data) as temporary:
            _make_folder(os.path.dirname(path))
            try:
                os.link(temporary, path)
            except FileExistsError:
                return False
            _sync_folder(os.path.dirname(path))
        return True

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        for folder, _, files in os.walk(self._path(prefix)):
            for file in files:
                path = os.path.join(folder, file)
                name = os.path.relpath(path, self.url)
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    if name != LOCK:
                        yield ObjectInfo(name, status.st_size, status.st_mtime)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._files.pop(name, None)
            with self._explained(), suppress(FileNotFoundError):
                os.unlink(self._path(name))

    def read_root(self) -> tuple[bytes, Any] | None:
        try:
            data = self.get(ROOT)
        except MissingObjectError:
            return None
        return data, data

    def swap_root(self, token: Any, data: bytes) -> Any:
        with self._explained(), self._written(data) as temporary, FileLock(self._path(LOCK)):
            current = self.read_root()
            if (current and current[1]) != token:
                return None
            os.replace(temporary, self._path(ROOT))
            _sync_folder(self.url)
        return data

    def forget(self) -> None:
        self._files = {}

    def _path(self, name: str) -> str:
        return os.path.join(self.url, name)

    def _open(self, name: str) -> _File:
        with self._explained(name):
            file = _File(os.open(self._path(name), os.O_RDONLY))
        if len(self._files) >= OPEN_FILES:
            self._files = {}
        self._files[name] = file
        return file

    @contextmanager
    def _written(self, data: Bytes) -> Iterator[str]:
        path = self._path(f"tmp/{secrets.token_hex(12)}")
        _make_folder(os.path.dirname(path))
        try:
            with open(path, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    @contextmanager
    def _explained(self, reading: str | None = None) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except OSError as error:
            if reading and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise MissingObjectError(reading) from None
            verb = "read" if reading else "write to"
            raise StorageError(f"Cannot {verb} {self.url}: {error.strerror}.") from error


def _make_folder(path: str) -> None:
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path)
        _sync_folder(os.path.dirname(path))


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
