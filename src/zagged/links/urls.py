"""How the place of an outside file is spelled, and which places a caller has allowed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Set
from urllib.parse import parse_qsl, unquote

from zagged.errors import LinkError
from zagged.storage.local import local_path
from zagged.support.text import printable

Location = str | os.PathLike[str]

WEB = ("http", "https")
ADVICE = "zagged.open(..., allow_links=[{0!r}]), or --allow {0} to the command"

_URL = re.compile(r"((?:[a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+)://([^/]*)(.*)", re.DOTALL)
_RAW_PASSWORD = re.compile(r"(?<=://)[^/?#:\[]*:(?!\d*[/?#]|:).*@")  # it may hold a / or a ?
_SECRET_PARAMETER = re.compile(
    r"signature|secret|password|credential|token$|^(sig|key|auth|jwt|pwd)$|(api|access)[-_]?key",
    re.IGNORECASE,
)


def scheme(url: str) -> str:
    """The scheme in lower case, or `""` for a local path."""
    found = _URL.match(url)
    return found[1].lower() if found else ""


def normalise(location: Location) -> str:
    """A local path or `file://` URL as an absolute path; any other URL with a lower-case scheme."""
    url = os.fspath(location)
    found = _URL.match(url)
    if not found or found[1].lower() in ("file", "local"):
        return local_path(url)
    return f"{found[1].lower()}://{found[2]}{found[3]}"


def is_chained(url: str) -> bool:
    """Whether fsspec would take the URL for several, each opened through the next."""
    return bool(scheme(url)) and "::" in re.sub(r"^\w+://\[[0-9a-fA-F:.]+\]", "", url)


def has_secret(url: str) -> bool:
    """Whether the URL holds a password, a token or a signature."""
    found = _URL.match(url)
    if not found:
        return False
    user = found[2].partition("?")[0].rpartition("@")[0]
    if ":" in user or (user and found[1].lower() in WEB) or _RAW_PASSWORD.search(url):
        return True
    parameters = parse_qsl("&".join(re.split("[?#]", url)[1:]))
    return any(_SECRET_PARAMETER.search(name) for name, _ in parameters)


def shown(url: str) -> str:
    """The URL for a message: without secrets and control characters."""
    if has_secret(url):
        url = re.split("[?#]", re.sub(r"(?<=://)[^/]*@", "", _RAW_PASSWORD.sub("", url)))[0]
    return printable(url)


def _may_climb(url: str) -> bool:
    """Whether some server could read a `..` into the URL, after any number of decodings."""
    for _ in range(4):
        url = unquote(url)
    parts = re.split(r"[/\\]", re.sub(r"[\x00-\x20]", "", url))
    return bool(re.search(r"%(25|2e|2f|5c)", url, re.IGNORECASE)) or any(
        re.split("[;?#]", part)[0] == ".." for part in parts
    )


def _is_under(place: str, prefixes: Set[str]) -> bool:
    """Whether `place` or a folder above it, with or without its last slash, is a prefix."""
    ends = (end for slash in re.finditer("/", place) for end in slash.span())
    return place in prefixes or any(place[:end] in prefixes for end in ends)


class Allowed:
    """The files and folders that links may lead to. A prefix matches whole parts of a path."""

    def __init__(self, prefixes: Iterable[Location] | None, advice: str = ADVICE) -> None:
        if isinstance(prefixes, str | os.PathLike):
            prefixes = [prefixes]
        if not isinstance(prefixes, Iterable | None):
            raise TypeError(f"Allow links with a list of folders, files or URLs, not {prefixes!r}.")
        prefixes = [] if prefixes is None else list(prefixes)
        if not all(os.fspath(prefix) for prefix in prefixes):
            raise ValueError("An allowed prefix is empty. Name a folder, a file or a URL.")
        self.prefixes = tuple(normalise(prefix) for prefix in prefixes)
        self.advice = advice
        self._folders = {os.path.realpath(p) for p in self.prefixes if not scheme(p)}
        self._urls = {p for p in self.prefixes if scheme(p)}

    def check(self, url: str) -> str:
        """The place to open for `url`, with symbolic links followed. Makes no request."""
        protocol = scheme(url)
        if not protocol:
            real = os.path.realpath(url)
            if _is_under(real, self._folders):
                return real
            leads = "" if real == url else f"leads to {printable(real)}, which "
            raise self._refusal(leads, os.path.dirname(real))
        path = re.split("[?#]", url)[0] if protocol in WEB else url
        if is_chained(url) or _may_climb(path):
            raise LinkError("has '..' or '::' in it, so no allowed prefix covers it")
        if url in self._urls or _is_under(path, self._urls):
            return url
        raise self._refusal("", path.rpartition("/")[0] + "/" if path.count("/") > 2 else path)

    def _refusal(self, leads: str, folder: str) -> LinkError:
        advice = self.advice.format(shown(folder))
        return LinkError(f"{leads}is outside the allowed prefixes. If you trust it, pass {advice}")
