"""A file on a web server. Each redirect is checked before it is followed."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import fsspec
from fsspec.asyn import get_loop, sync

from zagged.errors import LinkError, StorageError
from zagged.links.limits import MAX_REDIRECTS
from zagged.links.sources import Options, Source, Status
from zagged.links.urls import WEB, scheme, shown
from zagged.storage.failures import attempt, status_failure, summary, unreachable
from zagged.storage.forks import PerProcess
from zagged.storage.options import common, particular, refuse_unknown
from zagged.storage.web import OPTIONS
from zagged.support.extras import require

T = TypeVar("T")

_CREDENTIALS = ("headers", "auth", "cookies", "params")
_STEP = 1 << 20

_systems: PerProcess[Any] = PerProcess()


def _connect() -> Any:
    """Its session serves every link, so it keeps no cookies."""
    aiohttp = require("aiohttp", "cloud")
    client = {
        "timeout": aiohttp.ClientTimeout(sock_connect=10, sock_read=60),
        "cookie_jar": aiohttp.DummyCookieJar(loop=get_loop()),
        "auto_decompress": False,  # a `.gz` may be labelled as gzip-encoded
    }
    return fsspec.filesystem("http", client_kwargs=client, skip_instance_cache=True)


class _Answer:
    """The answer to one GET, with a body that is read on demand."""

    def __init__(self, url: str, keywords: dict[str, Any]) -> None:
        system = _systems.get(_connect)

        async def get() -> Any:
            return await (await system.set_session()).get(url, allow_redirects=False, **keywords)

        self._loop = system.loop
        self._response = sync(self._loop, get)
        self.status: int = self._response.status
        self.headers = self._response.headers
        self.size: int | None = self._response.content_length

    def read(self, size: int) -> bytes:
        async def read() -> bytes:
            parts, left = [], size
            while left and (data := await self._response.content.read(left)):
                parts.append(data)
                left -= len(data)
            return b"".join(parts)

        return sync(self._loop, read)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._response.release)


class WebSource(Source):
    """Takes the options of a web repository. No credential goes on to another server."""

    def __init__(
        self, url: str, options: Options, check: Callable[[str], object] | None = None
    ) -> None:
        self._keywords = particular(options)
        self._keywords |= self._keywords.pop("client_kwargs", {})
        refuse_unknown(shown(url), self._keywords, OPTIONS)
        self._url, self._check, self._retries = url, check, common(options, "retries")
        self._aiohttp = require("aiohttp", "cloud")
        self._lock = threading.Lock()
        self._copy: _Copy | None = None

    def _attempt(self, request: Callable[[], T]) -> T:
        return attempt(request, self._explain, self._retries)

    def _explain(self, error: Exception) -> Exception:
        http = self._aiohttp
        if isinstance(error, FileNotFoundError):
            return error
        broke = isinstance(error, http.ClientConnectionError | http.ClientPayloadError)
        if broke and not isinstance(error, http.ClientSSLError):
            return unreachable(shown(self._url))
        reason = summary(error, self._url, self._keywords)
        return StorageError(f"Cannot read {shown(self._url)}: {reason}.")

    def _get(self, wanted: str | None) -> _Answer:
        url, keywords = self._url, self._keywords
        headers = {"Accept-Encoding": "identity"} | ({"Range": wanted} if wanted else {})
        for _ in range(MAX_REDIRECTS + 1):
            answer = _Answer(
                url, keywords | {"headers": {**keywords.get("headers", {}), **headers}}
            )
            if answer.status == 200 or (wanted and answer.status in (206, 416)):
                return answer
            answer.close()
            if answer.status in (404, 410):
                raise FileNotFoundError(f"{shown(url)} does not exist.")
            if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
                raise status_failure(shown(url), answer.status)
            target = urljoin(url, answer.headers["Location"])
            self._allow_redirect(target)
            if urlsplit(target)[:2] != urlsplit(url)[:2]:
                keywords = {k: value for k, value in keywords.items() if k not in _CREDENTIALS}
            url = target
        raise StorageError(f"{shown(self._url)} redirects more than {MAX_REDIRECTS} times.")

    def _allow_redirect(self, target: str) -> None:
        try:
            if scheme(target) not in WEB:
                raise LinkError("is not on a web server")
            if self._check:
                self._check(target)
        except LinkError as error:
            raise LinkError(f"redirects to {shown(target)}, which {error}") from None

    def _range(self, start: int, size: int) -> tuple[bytes, Status] | None:
        """A range and what the answer tells of the file; None if the server ignores ranges."""
        if self._copy is not None:
            return None
        answer = self._get(f"bytes={start}-{start + size - 1}")
        with self._lock:
            if answer.status == 200 and self._copy is None:
                self._copy = _Copy(answer)
                return None
        with closing(answer):
            if answer.status != 206:
                return None if answer.status == 200 else (b"", Status(0, None))
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", answer.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start:
                raise StorageError(f"{shown(self._url)} sent another range than was asked for.")
            tag = answer.headers.get("ETag", "W/")
            return answer.read(size), Status(int(sent[2]), None if tag.startswith("W/") else tag)

    def _from_copy(self, function: Callable[[Any], T]) -> T:
        with self._lock:
            return attempt(lambda: function(self._copy), self._explain, 0)

    def fetch(self, start: int, size: int) -> bytes:
        found = self._attempt(lambda: self._range(start, size))
        return found[0] if found else self._from_copy(lambda copy: copy.read(start, size))

    def stat(self) -> Status:
        found = self._attempt(lambda: self._range(0, 1))
        return found[1] if found else Status(self._from_copy(_Copy.size), None)

    def whole(self, limit: int) -> bytes | None:
        def request() -> bytes | None:
            with closing(self._get(None)) as answer:
                if (answer.size or 0) > limit:
                    return None
                data = answer.read(limit + 1)
                return None if len(data) > limit else data

        return self._attempt(request)

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
            self._copy = None


class _Copy:
    """The answer of a server that ignores ranges, saved to disk as far as it is needed."""

    def __init__(self, answer: _Answer) -> None:
        self._answer = answer
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def _save(self, end: int) -> int:
        saved = self._file.seek(0, os.SEEK_END)
        while saved < end and (data := self._answer.read(_STEP)):
            saved += self._file.write(data)
        return saved

    def read(self, start: int, size: int) -> bytes:
        if start >= self._save(start + size):
            return b""
        self._file.seek(start)
        return self._file.read(size)

    def size(self) -> int:
        return self._answer.size or self._save(2**63)

    def close(self) -> None:
        self._answer.close()
        self._file.close()
