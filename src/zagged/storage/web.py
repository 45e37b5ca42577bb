"""A repository behind a static web server."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import fsspec
from fsspec.asyn import sync

from zagged.errors import MissingObjectError, StorageError
from zagged.storage.base import MAX_RECORD, Bytes, ObjectInfo, check_record, checked
from zagged.storage.failures import status_failure, unreachable
from zagged.storage.filesystem import PublishedStorage
from zagged.storage.forks import PerProcess
from zagged.storage.options import particular, refuse_unknown
from zagged.storage.remote import CACHED
from zagged.support.extras import require

T = TypeVar("T")

OPTIONS = ("headers", "auth", "cookies", "params", "proxy", "ssl", "timeout", "client_kwargs")
LARGEST_WHOLE = 64 << 20  # what is fetched beyond the need from a server that ignores Range


class WebStorage(PublishedStorage):
    """Uses fsspec's session, but reads the answers itself.

    fsspec hides whether a server honoured Range, and reports some failures as missing files.
    """

    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        super().__init__(location, options)
        refuse_unknown(self.url, options, OPTIONS)
        self._aiohttp = require("aiohttp", "cloud")
        self._connections: PerProcess[tuple[Any, Any]] = PerProcess()
        self._honours_ranges = True

    def get(self, name: str) -> bytes:
        async def read(answer: Any) -> bytes:
            check_record(name, answer.content_length or 0)
            data = await _body(answer, 0, MAX_RECORD + 1)
            check_record(name, len(data))
            return data

        return self._request(name, {"Cache-Control": "no-cache"}, read)

    def size(self, name: str) -> int:
        async def read(answer: Any) -> int:
            if answer.status == 416:
                return 0
            size = _stated_size(answer)
            if size is None:
                raise StorageError(f"The server of {self.url} does not tell the size of {name}.")
            return size

        return self._request(name, {"Range": "bytes=0-0"}, read)

    def create(self, name: str, data: Bytes) -> bool:
        raise self._read_only()

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        raise StorageError(
            f"Cannot list {self.url}: a web server has no listing, and can only be read."
        )

    def delete(self, names: Iterable[str]) -> None:
        raise self._read_only()

    def swap_root(self, token: Any, data: bytes) -> Any:
        raise self._read_only()

    def _fetch(self, name: str, start: int, stop: int) -> tuple[Any, int | None]:
        async def read(answer: Any) -> tuple[Any, int | None]:
            if answer.status == 416:
                return b"", None
            if answer.status == 200:
                self._honours_ranges = False
                return None, None
            if not answer.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise StorageError(f"The server of {self.url} sent the wrong range of {name}.")
            return await _body(answer, 0, stop - start), _stated_size(answer)

        if self._honours_ranges:
            data, size = self._request(name, {"Range": f"bytes={start}-{stop - 1}"}, read)
            if data is not None:
                return data, size
        if stop > LARGEST_WHOLE or not name.startswith(CACHED):
            return self._request(name, {}, lambda answer: _body(answer, start, stop)), None
        with self._connections.get(self._connect)[1]:  # many threads want the same download
            whole = self._cache.get((name, "whole"))
            if whole is None:
                whole = self._request(name, {}, lambda answer: _body(answer, 0, LARGEST_WHOLE))
                self._cache.put((name, "whole"), whole, len(whole))
        return whole[start:stop], len(whole) if len(whole) < LARGEST_WHOLE else None

    def _connect(self) -> tuple[Any, Any]:
        timeout = self._aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
        client = {"timeout": timeout, **self._options.get("client_kwargs", {})}
        fs = fsspec.filesystem("http", client_kwargs=client, skip_instance_cache=True)
        return fs, threading.Lock()

    def _request(
        self, name: str, headers: dict[str, str], read: Callable[[Any], Awaitable[T]]
    ) -> T:
        base, mark, query = self._location.partition("?")
        url = f"{base.rstrip('/')}/{quote(checked(name))}{mark}{query}"
        keywords = particular(self._options)
        keywords.pop("client_kwargs", None)
        headers = {**keywords.pop("headers", {}), "Accept-Encoding": "identity", **headers}
        fs = self._connections.get(self._connect)[0]

        async def request() -> T:
            session = await fs.set_session()
            async with session.get(url, headers=headers, **keywords) as answer:
                if answer.status in (404, 410):
                    raise MissingObjectError(name)
                if answer.status not in ((200, 206, 416) if "Range" in headers else (200,)):
                    raise status_failure(self.url, answer.status)
                return await read(answer)

        return self._attempt(lambda: sync(fs.loop, request))

    def _explain(self, error: Exception) -> Exception:
        http = self._aiohttp
        if isinstance(error, http.ClientSSLError):
            return StorageError(f"Cannot connect securely to {self.url}. Check its certificate.")
        if isinstance(error, http.ClientConnectionError | http.ClientPayloadError):
            return unreachable(self.url)
        return super()._explain(error)


def _stated_size(answer: Any) -> int | None:
    if answer.status == 200:
        return answer.content_length
    total = answer.headers.get("Content-Range", "").rpartition("/")[2]
    return int(total) if total.isdecimal() else None


async def _body(answer: Any, start: int, stop: int) -> bytes:
    """A range of an answer's body. No more than that is held, however long the body is."""
    chunks, position = [], 0
    while position < stop and (chunk := await answer.content.readany()):
        chunks.append(chunk[max(start - position, 0) : stop - position])
        position += len(chunk)
    return b"".join(chunks)
