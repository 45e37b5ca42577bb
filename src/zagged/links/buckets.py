"""Outside files in object stores, through the client that repositories there use."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from zagged.errors import MissingObjectError
from zagged.links.newfile import NewFile
from zagged.links.sources import Options, Source, Status
from zagged.links.systems import already_there
from zagged.links.urls import shown
from zagged.storage.bucket import BucketStorage
from zagged.support.cache import Cache

PART = 16 << 20  # of an upload; a smaller file takes one request

_clients: Cache[_Client] = Cache(64)


class _Client(BucketStorage):
    """A whole bucket, whose keys are any names. It shares the retries and the messages."""

    def request(self, key: str, function: Callable[[], Any]) -> Any:
        def request() -> Any:
            try:
                return function()
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise
                raise MissingObjectError(key) from None

        try:
            return self._attempt(request)
        except MissingObjectError:
            raise FileNotFoundError(f"{shown(f'{self.url}/{key}')} does not exist.") from None

    def call(self, function: str, key: str, **keywords: Any) -> Any:
        return self.request(key, lambda: self._call(function, key or None, **keywords))

    def range(self, key: str, start: int, size: int) -> bytes:
        return bytes(self.request(key, lambda: self._fetch(key, start, start + size)[0]))

    def whole(self, key: str, limit: int) -> bytes | None:
        def request() -> bytes | None:
            answer = self._call("get", key)
            return bytes(answer.bytes()) if answer.meta["size"] <= limit else None

        return self.request(key, request)

    def keys(self, folder: str) -> list[str]:
        def request() -> list[str]:
            chunks = self._call("list", folder or None, chunk_size=1000)
            return [item["path"] for chunk in chunks for item in chunk]

        return self.request(folder, request)

    def store(self, key: str, data: bytes, overwrite: bool) -> bool:
        stored, retried = self._put(key, data, "overwrite" if overwrite else "create")
        return stored is not None or (retried and self.whole(key, len(data)) == data)

    def upload(self, key: str) -> Any:
        """A part can't be sent again from here, so this writer makes its own retries."""
        module = self._clients.get(self._connect)[0]
        retrying = self._settings.connect(retries=self._retries)
        return module.open_writer(retrying, key, buffer_size=PART, max_concurrency=4)


def _client(bucket: str, options: Options) -> _Client:
    """A new client costs milliseconds, and has no open connections."""
    key: Any = object()
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        key = bucket, pickle.dumps(options)
    client = _clients.get(key)
    if client is None:
        _clients.put(key, client := _Client(bucket, options), 1)
    return client


class _Object(Source):
    def __init__(self, client: _Client, key: str) -> None:
        self._client, self._key = client, key

    def fetch(self, start: int, size: int) -> bytes:
        return self._client.range(self._key, start, size)

    def stat(self) -> Status:
        found = self._client.call("head", self._key)
        return Status(found["size"], found["e_tag"])

    def whole(self, limit: int) -> bytes | None:
        return self._client.whole(self._key, limit)


class BucketSystem:
    def __init__(self, url: str, options: Options) -> None:
        self._bucket = "/".join(url.split("/")[:3])
        self._client = _client(self._bucket, options)

    def _key(self, url: str) -> str:
        return url.removeprefix(self._bucket).strip("/")

    def source(self, url: str) -> Source:
        if not self._key(url):
            raise IsADirectoryError(f"{shown(url)} is a bucket, not a file.")
        return _Object(self._client, self._key(url))

    def is_folder(self, url: str) -> bool:
        key, client = self._key(url), self._client
        return not key or client.request(key, lambda: any(client._call("list", key, chunk_size=1)))

    def walk(self, url: str, depth: int | None) -> Iterator[str]:
        folder = self._key(url)
        if depth == 1:
            found = self._client.call("list_with_delimiter", folder)["objects"]
            keys = [item["path"] for item in found]
        else:
            keys = self._client.keys(folder)
        # A console marks a folder with an empty object, which obstore lists without its slash.
        folders = {key[:at] for key in keys for at, char in enumerate(key) if char == "/"}
        for key in keys:
            if key != folder and key not in folders:
                yield key.removeprefix(folder).lstrip("/")

    def create(self, url: str, overwrite: bool) -> NewFile:
        client, key = self._client, self._key(url)
        held = bytearray()
        writers: list[Any] = []

        def send(function: Callable[..., Any], *arguments: Any) -> None:
            try:
                function(*arguments)
            except Exception as error:
                raise client._explain(error) from None

        def write(data: Any) -> None:
            held.extend(memoryview(data))
            if len(held) >= PART:
                writers[:] = writers or [client.upload(key)]
                send(writers[0].write, bytes(held))
                held.clear()

        def publish() -> None:
            if not writers:
                if not client.store(key, bytes(held), overwrite):
                    raise already_there(url)
                return
            send(writers[0].write, bytes(held))
            if not overwrite:  # an upload in parts takes no condition
                with suppress(FileNotFoundError):
                    client.call("head", key)
                    raise already_there(url)
            send(writers[0].close)

        return NewFile(write, publish, writers.clear)

    def remove(self, url: str) -> None:
        self._client.call("delete", self._key(url))
