"""Finding members in a tar, gzipped or not, in one pass."""

from __future__ import annotations

import gzip
import tarfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from zagged.errors import LinkError
from zagged.links import limits
from zagged.support.text import byte_size, printable

HEAD = 4096  # the bytes of a file that tell whether it is a compressed tar
GZIP = b"\x1f\x8b"
_OTHER_COMPRESSIONS = (b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
_SUFFIXES = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar")


def is_compressed_tar(url: str, head: bytes) -> bool:
    """Other gzip files, such as WARC, are made to be read by ranges."""
    if head.startswith(GZIP):
        with suppress(zlib.error):
            if zlib.decompressobj(31).decompress(head, 512)[257:262] == b"ustar":
                return True
    compressed = head.startswith((GZIP, *_OTHER_COMPRESSIONS)) and head[257:262] != b"ustar"
    return compressed and url.lower().endswith(_SUFFIXES)


def member_key(name: str) -> str:
    """`tar -cf x.tar .` puts `./` before each name."""
    return name.removeprefix("./").removesuffix("/")


class _Inflating(gzip.GzipFile):
    """Unpacks forwards only, in steps, and stops at the limit of inflation."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(fileobj=file, mode="rb")
        self._file = file
        self._position = 0

    def _step(self, size: int) -> bytes:
        data = super().read(min(size, 4 << 20))
        self._position += len(data)
        if self._position > limits.FREE_INFLATION + limits.MAX_INFLATION * self._file.tell():
            raise LinkError(
                f"the archive unpacks to more than {byte_size(limits.FREE_INFLATION)} plus "
                f"{limits.MAX_INFLATION} times its size. Link it uncompressed"
            )
        return data

    def read(self, size: int = -1) -> bytes:  # type: ignore[override]
        parts = []
        while size > 0 and (data := self._step(size)):
            parts.append(data)
            size -= len(data)
        return b"".join(parts)

    def seek(self, offset: int, whence: int = 0) -> int:
        while offset > self._position and self._step(offset - self._position):
            pass
        return self._position

    def tell(self) -> int:
        return self._position

    def finish(self) -> None:
        """Read on to the checksum."""
        self.seek(2**63)


class _Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        # tarfile takes a damaged or missing header for the end of the archive.
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads a long name or a pax header whole, whatever size it claims.
        if self.size < 0 or (self.type in b"LKxgX" and self.size > 1 << 20):
            raise tarfile.ReadError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


@dataclass
class Scan:
    """What a pass over an archive found. Of members with one name the last counts, as in tar."""

    members: dict[str, bytes | LinkError] = field(default_factory=dict)  # the wanted ones
    places: dict[str, tuple[int, int]] = field(default_factory=dict)  # all that are plain ranges
    damage: str | None = None

    def get(self, key: str) -> bytes | LinkError:
        if key in self.members:
            return self.members[key]
        return LinkError(self.damage or "the archive has no such member")


def scan(file: BinaryIO, wanted: Collection[str]) -> Scan:
    head = file.read(512)
    if head.startswith(_OTHER_COMPRESSIONS) and head[257:262] != b"ustar":
        return Scan(damage="only plain and gzipped tars can be read. Unpack or gzip this one")
    gzipped = head.startswith(GZIP)
    file.seek(0)
    stream = _Inflating(file) if gzipped else file
    found = Scan()
    try:
        with tarfile.open(fileobj=stream, mode="r:", tarinfo=_Member, encoding="utf-8") as archive:
            while (info := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]
                key = member_key(info.name)
                found.places.pop(key, None)
                if info.isreg() and not (gzipped or info.issparse()):
                    found.places[key] = (info.offset_data, info.size)
                if key in wanted:
                    found.members.pop(key, None)
                    found.members[key] = _content(archive, info)
    except (tarfile.TarError, EOFError) as error:
        found.damage = f"the file is no tar, or is truncated or damaged ({printable(error)})"
    if isinstance(stream, _Inflating):
        try:  # what damaged a header may have damaged the members before it
            stream.finish()
        except EOFError:
            found.damage = found.damage or "the archive is truncated"
    return found


def _content(archive: tarfile.TarFile, info: tarfile.TarInfo) -> bytes | LinkError:
    if not info.isreg():
        return LinkError("the member is no file, but a folder, a link or a device")
    if info.size > limits.MAX_BYTES:
        return limits.too_large(info.size)
    if info.issparse():
        return LinkError("the member is a sparse file. Pack it without --sparse")
    data = archive.fileobj.read(info.size)
    if len(data) != info.size:
        raise tarfile.ReadError("unexpected end of data")
    return data
