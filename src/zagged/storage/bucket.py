"""A repository in an object store: S3 and its like, Google Cloud Storage, Azure."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from zagged.errors import MissingObjectError, ReadOnlyError, StorageError
from zagged.storage.base import ROOT, TEMPORARY, Bytes, ObjectInfo, check_record, checked
from zagged.storage.bucket_options import settings
from zagged.storage.failures import TransientError, refused, status_failure, summary, unreachable
from zagged.storage.forks import PerProcess
from zagged.storage.obstore_runtime import obstore
from zagged.storage.remote import ENDLESS, RemoteStorage, T

PROBE = "conditions"  # an object that exists only to be the target of writes that must fail

_MARK = "zaggedwrite"  # metadata by which a retry knows its own first attempt
_NO_SUCH_VERSION = {"e_tag": '"00000000000000000000000000000000"', "version": "1"}
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound", "InvalidBucketName")
_NO_OBJECT = ("NoSuchKey", "BlobNotFound")
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidToken", "InvalidTokenId")
_TRY_AGAIN = ("ConditionalRequestConflict", "OperationAborted", "RequestTimeout")

_trusted: set[tuple[Any, ...]] = set()  # the buckets that this process saw honour a condition


class BucketStorage(RemoteStorage):
    """`create` and `swap_root` are conditional writes."""

    together = 10  # what one call of obstore runs at once, with no Python between the requests

    def __init__(self, location: str, options: Mapping[str, Any]) -> None:
        super().__init__(location, options)
        self._settings = settings(location, options)
        self.url = location.rstrip("/")
        self._clients: PerProcess[tuple[Any, Any]] = PerProcess()
        self._attempt(lambda: self._clients.get(self._connect))

    def get(self, name: str) -> bytes:
        return self._get(checked(name))[0]

    def size(self, name: str) -> int:
        # An answer to HEAD has no body, and so cannot tell a missing bucket from a missing object.
        return self._fetch(checked(name), 0, 1)[1] or 0

    def create(self, name: str, data: Bytes) -> bool:
        mark = secrets.token_hex(12)
        stored, retried = self._put(checked(name), data, "create", attributes={_MARK: mark})
        if stored is None and retried:
            found = self._attempt(lambda: self._call("get", name, options={"head": True}))
            return found.attributes.get(_MARK) == mark
        return stored is not None

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        # A stream cannot go on after a failure, so a retry starts over.
        for chunk in self._attempt(lambda: [*self._call("list", prefix or None, chunk_size=1000)]):
            for item in chunk:
                if item["path"] != PROBE:
                    yield ObjectInfo(item["path"], item["size"], item["last_modified"].timestamp())

    def delete(self, names: Iterable[str]) -> None:
        doomed = [checked(name) for name in names]

        def request() -> None:
            try:
                self._call("delete", doomed)
            except FileNotFoundError:  # Google and Azure stop at an object that is not there
                for name in doomed:
                    try:
                        self._call("delete", name)
                    except FileNotFoundError as error:
                        if _answer(error)[1] in _NO_BUCKET:
                            raise

        if doomed:
            self.forget()
            self._attempt(request)

    def read_root(self) -> tuple[bytes, Any] | None:
        try:
            return self._get(ROOT)
        except MissingObjectError:
            return None

    def swap_root(self, token: Any, data: bytes) -> Any:
        self._check_conditions(thoroughly=token is None)
        return self._put(ROOT, data, "create" if token is None else token)[0]

    def now(self) -> float:
        """The server tells its time only by stamping an object, so this writes one."""
        folder = f"{TEMPORARY}{secrets.token_hex(12)}/"
        self._put(folder + "clock", b"", "overwrite")
        stamps = [item.modified for item in self.list(folder)]
        self._attempt(lambda: self._call("delete", folder + "clock"))
        return stamps[0] if stamps else self.now()  # another gc took it

    def _check_conditions(self, thoroughly: bool) -> None:
        """Refuse a server that would let two commits overwrite each other.

        A new repository tests both conditions. Later, one request per process tests the swap's.
        """
        config = self._settings.arguments["config"]
        bucket = (*self._settings[:2], config.get("endpoint"), config.get("base_url"))

        def holds(condition: Any) -> bool:
            return self._put(PROBE, b"", condition)[0] is None

        if not thoroughly and (bucket in _trusted or holds(_NO_SUCH_VERSION)):
            _trusted.add(bucket)
            return
        # The probe may be missing, and MinIO lets any condition pass on a missing object.
        if not ((holds("create") or holds("create")) and holds(_NO_SUCH_VERSION)):
            raise self._unconditional()
        _trusted.add(bucket)

    def _unconditional(self) -> ReadOnlyError:
        return ReadOnlyError(
            f"Cannot write to {self.url}: its server does not honour conditional writes, so "
            "commits could overwrite each other. Upgrade the server, or use another storage."
        )

    def _connect(self) -> tuple[Any, Any]:
        # Retries are made here, since `create` must know whether there was one.
        return obstore(), self._settings.connect(retries=0)

    def _call(self, function: str, *arguments: Any, **keywords: Any) -> Any:
        module, store = self._clients.get(self._connect)
        return getattr(module, function)(store, *arguments, **keywords)

    def _attempt(self, request: Callable[[], T]) -> T:
        try:
            return super()._attempt(request)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # no `except Exception` would catch it
                raise
        raise StorageError(
            f"Cannot make a request to {self.url}. Check its endpoint, region and credentials "
            "for stray characters, such as a line break."
        )

    def _read(self, function: str, name: str, **keywords: Any) -> Any:
        """None if a range starts past the object's end."""
        try:
            return self._call(function, name, **keywords)
        except Exception as error:
            status, code = _answer(error)
            if code in _NO_OBJECT:
                raise MissingObjectError(name) from None
            if status == 416:
                return None
            raise

    def _get(self, name: str) -> tuple[bytes, Any]:
        def request() -> tuple[bytes, Any]:
            answer = self._read("get", name)
            meta = answer.meta
            check_record(name, meta["size"])
            return bytes(answer.bytes()), _token(meta)

        return self._attempt(request)

    def _fetch(self, name: str, start: int, stop: int) -> tuple[Any, int | None]:
        def request() -> tuple[Any, int | None]:
            answer = self._read("get", name, options={"range": (start, stop)})
            if answer is None:
                return b"", None
            size = answer.meta["size"]
            return answer.bytes(), size

        return self._attempt(request)

    def _ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> Sequence[Any]:
        starts, ends = zip(*ranges, strict=True)
        if len(ranges) == 1 or ends[-1] > ENDLESS:
            return super()._ranges(name, ranges)
        # These do not touch, so obstore merges none. It panics on a merged range past the end.
        request = partial(self._read, "get_ranges", checked(name), starts=starts, ends=ends)
        return self._attempt(lambda: request(coalesce=0)) or [b""] * len(ranges)

    def _put(self, name: str, data: Bytes, mode: Any, **more: Any) -> tuple[Any, bool]:
        """The new version, or None if the condition failed; and whether it took a retry."""
        attempts = count()

        def request() -> tuple[Any, bool]:
            retried = next(attempts) > 0
            try:
                stored = self._call("put", name, data, mode=mode, use_multipart=False, **more)
                return _token(stored), retried
            except Exception as error:
                lost = type(error).__name__ in ("AlreadyExistsError", "PreconditionError")
                status, code = _answer(error)
                if status == 501:
                    raise self._unconditional() from None
                if lost and code not in _TRY_AGAIN + _NO_BUCKET:
                    return None, retried
                raise

        return self._attempt(request)

    def _explain(self, error: Exception) -> Exception:
        status, code = _answer(error)
        text = str(error)
        if isinstance(error, ImportError):
            return error
        if type(error).__name__ == "UnknownConfigurationKeyError":
            name = re.findall(r"'(\w+)'", text)[:1]
            return ValueError(
                f"Unknown storage option for {self.url}: {''.join(name)}. It takes obstore's "
                "settings, and fsspec's names for credentials and the endpoint."
            )
        if code in _NO_BUCKET:
            return StorageError(
                f"The bucket {self._settings.bucket!r} of {self.url} does not exist. "
                "Check its name, or create it."
            )
        if code in _BAD_CREDENTIALS:
            return refused(self.url, code)
        if code in _TRY_AGAIN:
            return TransientError(*status_failure(self.url, status, code).args)
        if status == 301 or code == "AuthorizationHeaderMalformed" or "BareRedirect" in text:
            return StorageError(f"{self.url} is in another region. Set the option 'region'.")
        if re.search("latest/api/token|computeMetadata|metadata/identity", text):
            return StorageError(
                f"Found no credentials for {self.url}. Pass them in storage_options or the "
                "environment, or pass anon=True for a public bucket."
            )
        if status:
            return status_failure(self.url, status, code)
        if "HttpError" in text and "kind: Builder" not in text:
            return unreachable(self.url)
        reason = summary(error, self._location, self._options)
        return StorageError(f"Cannot use {self.url}: {reason}.")


def _token(meta: Mapping[str, Any]) -> dict[str, str]:
    """S3 and Azure compare the ETag, Google the version."""
    return {key: meta[key] for key in ("e_tag", "version") if meta[key] is not None}


def _answer(error: Exception) -> tuple[int, str]:
    """The HTTP status and the server's error code, which obstore gives only as text."""
    status = re.search(r"status code: (\d{3})", str(error))
    code = re.search(r"<Code>(\w{1,64})</Code>", str(error))
    return int(status[1]) if status else 0, code[1] if code else ""
