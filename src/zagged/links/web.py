"""A file on a web server. Each redirect is checked before it is followed."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import urljoin, urlsplit

from zagged.errors import LinkError
from zagged.links.limits import MAX_REDIRECTS
from zagged.links.sources import Options, Source, Status
from zagged.links.urls import WEB, scheme, shown
from zagged.support.extras import require

TIMEOUT = 60  # seconds of silence
_STEP = 1 << 20


@cache
def _session(process: int) -> Any:
    """One per process, since a forked child must not share its parent's connections."""
    requests = require("requests", "cloud")
    from http.cookiejar import DefaultCookiePolicy

    class Session(requests.Session):  # type: ignore[name-defined]
        def get_redirect_target(self, response: Any) -> None:
            """Otherwise requests reads all of a redirect's body, even if it won't follow."""

    session = Session()
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    retries = requests.adapters.Retry(
        3, backoff_factor=0.05, status_forcelist=(429, 502, 503, 504), raise_on_status=False
    ).new(respect_retry_after_header=False)
    for protocol in WEB:
        adapter = requests.adapters.HTTPAdapter(pool_maxsize=64, max_retries=retries)
        session.mount(f"{protocol}://", adapter)
    return session


class WebSource(Source):
    """The options are `headers`, `params` and `auth`. None of them goes on to another server."""

    def __init__(
        self, url: str, options: Options, check: Callable[[str], object] | None = None
    ) -> None:
        if unknown := sorted(set(options) - {"headers", "params", "auth"}):
            raise ValueError(
                f"A web server takes the options headers, params, auth; not {unknown}."
            )
        self._url, self._options, self._check = url, options, check
        self._lock = threading.Lock()
        self._copy: _Copy | None = None

    def _get(self, wanted: str | None) -> Any:
        url, options = self._url, dict(self._options)
        for _ in range(MAX_REDIRECTS + 1):
            headers = {"Accept-Encoding": "identity", "Range": wanted}
            arguments = options | {"headers": dict(options.get("headers", {})) | headers}
            try:
                response = _session(os.getpid()).get(
                    url, **arguments, stream=True, allow_redirects=False, timeout=TIMEOUT
                )
            except OSError as error:  # its text may hold a signed URL
                raise OSError(f"no answer from {shown(url)} ({type(error).__name__})") from None
            status = response.status_code
            if status in (200, 206, 416):
                return response
            response.close()
            if not response.is_redirect:
                kind = FileNotFoundError if status in (404, 410) else OSError
                raise kind(f"{shown(url)} answered {status}")
            target = urljoin(url, response.headers["Location"])
            self._allow_redirect(target)
            if urlsplit(target)[:2] != urlsplit(url)[:2]:
                options = {}
            url = target
        raise OSError(f"{shown(self._url)} redirects more than {MAX_REDIRECTS} times")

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
        response = self._get(f"bytes={start}-{start + size - 1}")
        if response.status_code == 200:
            with self._lock:
                if self._copy is None:
                    self._copy = _Copy(response)
                    return None
            response.close()
            return None
        with response:
            if response.status_code == 416:
                return b"", Status(0, None)
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start:
                raise OSError(f"{shown(self._url)} sent another range than was asked for")
            tag = response.headers.get("ETag", "W/")
            status = Status(int(sent[2]), None if tag.startswith("W/") else tag)
            return _body(response, size)[:size], status

    def fetch(self, start: int, size: int) -> bytes:
        if answer := self._range(start, size):
            return answer[0]
        assert self._copy is not None
        with self._lock:
            return self._copy.read(start, size)

    def stat(self) -> Status:
        if answer := self._range(0, 1):
            return answer[1]
        assert self._copy is not None
        with self._lock:
            return Status(self._copy.size(), None)

    def whole(self, limit: int) -> bytes | None:
        with self._get(None) as response:
            if response.status_code != 200:
                raise OSError(f"{shown(self._url)} answered {response.status_code}")
            if int(response.headers.get("Content-Length", 0)) > limit:
                return None
            data = _body(response, limit)
        return None if len(data) > limit else data

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
            self._copy = None


def _piece(response: Any, size: int) -> bytes:
    """The bytes as they were sent: a `.gz` may be labelled as gzip-encoded."""
    try:
        return response.raw.read(size, decode_content=False)
    except require("urllib3", "cloud").exceptions.HTTPError as error:
        raise OSError(f"the server's answer broke off ({type(error).__name__})") from None


def _body(response: Any, limit: int) -> bytes:
    """The body, or its first `limit + 1` bytes."""
    parts, left = [], limit + 1
    while left and (data := _piece(response, min(left, 16 * _STEP))):
        parts.append(data)
        left -= len(data)
    return b"".join(parts)


class _Copy:
    """The answer of a server that ignores ranges, saved to disk as far as it is needed."""

    def __init__(self, response: Any) -> None:
        self._response = response
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def _save(self, end: int) -> int:
        saved = self._file.seek(0, os.SEEK_END)
        while saved < end and (data := _piece(self._response, _STEP)):
            saved += self._file.write(data)
        return saved

    def read(self, start: int, size: int) -> bytes:
        if start >= self._save(start + size):
            return b""
        self._file.seek(start)
        return self._file.read(size)

    def size(self) -> int:
        return int(self._response.headers.get("Content-Length") or self._save(2**63))

    def close(self) -> None:
        self._response.close()
        self._file.close()
