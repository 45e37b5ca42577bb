"""One shard: where its members lie, and what is wrong with it."""

from __future__ import annotations

import json
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from zagged.exchange.unpack import is_gzipped, unpacked
from zagged.links import files, limits
from zagged.links.fetch import REQUESTS, Range, merged
from zagged.links.sources import Options
from zagged.links.tars import _Member
from zagged.links.urls import scheme, shown
from zagged.support.text import byte_size, printable
from zagged.support.threads import pool

MAX_LINE = 64 << 20  # of a manifest

_BLOCK = tarfile.BLOCKSIZE
_NAME = re.compile(r"(.*?)[-_.]*(\d*)(\.(tar|tgz|jsonl)(\.gz)?)?", re.IGNORECASE | re.DOTALL)


class _Header(_Member):
    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        """Of a plain file with a short name only the name and size: the rest is slow to parse."""
        if len(buf) == _BLOCK and buf[156] == ord("0") and not buf[345]:
            size, check = buf[124:136].strip(b"\0 "), buf[148:156].strip(b"\0 ")
            total = sum(buf) - sum(buf[148:156]) + 8 * ord(" ")
            if size.isdigit() and check == b"%06o" % total:
                info = cls(buf[:100].partition(b"\0")[0].decode(encoding, errors))
                info.size = int(size, 8)
                return info
        return super().frombuf(buf, encoding, errors)


class Member(NamedTuple):
    shard: Shard
    name: str
    offset: int
    size: int
    problem: str | None = None
    named: bool = True  # its name finds it in the archive

    @property
    def place(self) -> str:
        return f"{shown(self.shard.url)}, member {printable(self.name)}"


@dataclass(eq=False)
class Shard:
    """A tar, or a Lhotse manifest, whose lines count as JSON members named by their `id`."""

    url: str
    options: Options | None
    copy: str | None = None  # a local, unpacked copy
    gzipped: bool = False
    members: list[Member] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)  # of a manifest: the key of each member
    comment: str | None = None
    problems: list[tuple[str, object]] = field(default_factory=list)  # places and causes
    cut: bool = False  # members may be missing at the end
    litter: int = 0  # files that macOS added

    @property
    def is_manifest(self) -> bool:
        return self._name[3].lower().startswith(".jsonl") if self._name[3] else False

    @property
    def family(self) -> str:
        """`features` of `features.000007.tar`."""
        return self._name[1]

    @property
    def number(self) -> str:
        return self._name[2].lstrip("0")

    @property
    def _name(self) -> re.Match[str]:
        found = _NAME.fullmatch(self.url.partition("?")[0].rpartition("/")[2][-255:])
        assert found is not None
        return found

    def scan(self, scratch: str, copy_remote: bool) -> Shard:
        """Find the members. A gzipped shard is unpacked into the folder `scratch` first."""
        try:
            with files.open_file(self.url, "rb", self.options) as file:
                self.gzipped = is_gzipped(file)
                if not self.gzipped and not (copy_remote and scheme(self.url)):
                    self._scan(file)
                    return self
                cut = self._copy(unpacked(file), scratch)
            with open(str(self.copy), "rb", 1 << 16) as file:
                self._scan(file)
            if cut and not self.cut:
                self.problems.append((shown(self.url), cut))
        except (OSError, ValueError) as error:
            self.members, self.ids, self.problems = [], [], [(shown(self.url), error)]
        return self

    def read(self, ranges: Iterable[Range]) -> dict[Range, bytes]:
        with closing(files.source(self.copy or self.url, self.options)) as source:
            if not source.remote:
                found = {place: source.fetch(*place) for place in ranges}
            else:
                plans = merged([place for place in ranges if place[1]], source.gap)
                found = {place: b"" for place in ranges if not place[1]}
                parts = pool("link-ranges", REQUESTS).map(
                    lambda plan: source.fetch(plan[0], plan[1] - plan[0]), plans
                )
                for (start, _, places), data in zip(plans, parts, strict=True):
                    found |= {(a, n): data[a - start : a - start + n] for a, n in places}
        if any(len(data) != size for (_, size), data in found.items()):
            raise OSError(f"{shown(self.url)} became shorter while it was imported.")
        return found

    def close(self) -> None:
        if self.copy is not None:
            os.remove(self.copy)
        self.copy, self.members = None, []

    def _copy(self, stream: BinaryIO, scratch: str) -> EOFError | None:
        descriptor, self.copy = tempfile.mkstemp(dir=scratch)
        with open(descriptor, "wb") as copy:
            try:
                while data := stream.read1(1 << 22):  # type: ignore[attr-defined]
                    copy.write(data)
            except EOFError as error:
                return error
        return None

    def _scan(self, file: BinaryIO) -> None:
        if self.is_manifest:
            self._scan_lines(file)
            return
        size = file.seek(0, os.SEEK_END)
        start: int | None = 0
        while start is not None:  # `cat a.tar b.tar` has members after the first end marker
            file.seek(start)
            end = self._scan_archive(file, size)
            start = None if end is None else _next_block(file, end)

    def _scan_archive(self, file: BinaryIO, size: int) -> int | None:
        """Returns where the end marker is. tarfile takes any damage for one."""
        offset = file.tell()
        places: dict[str, Range] = {}
        try:
            archive = tarfile.TarFile(fileobj=file, tarinfo=_Header, encoding="utf-8")
            self.comment = self.comment or archive.pax_headers.get("comment")
            while (info := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]
                name, offset = info.name, archive.offset
                if offset > size and info.offset_data + info.size > size:
                    cause = f"the file is cut off at byte {size:,}, inside this member"
                    self.members.append(Member(self, name, 0, 0, cause))
                    self.cut = True
                    return None
                if info.isdir():
                    continue
                if ("._" in name or "_Store" in name) and _is_litter(name):
                    self.litter += 1
                elif info.islnk() and info.linkname in places:  # a second name of the same bytes
                    self.members.append(Member(self, name, *places[info.linkname], None, False))
                else:
                    place = places[name] = info.offset_data, info.size
                    self.members.append(Member(self, name, *place, _problem(info)))
        except (tarfile.TarError, ValueError, RecursionError, OverflowError):
            pass  # the block at `offset` tells which damage it is
        file.seek(offset)
        block = file.read(_BLOCK)
        if block == bytes(_BLOCK):
            return offset
        if not offset:
            raise ValueError("it is empty" if not size else "it is no tar file, plain or gzipped")
        cause = f"the header at byte {offset:,} is damaged"
        if offset + 3 * _BLOCK > size:
            cause = f"the file is cut off at byte {size:,}"
        after = f", after the member {printable(self.members[-1].name)}" if self.members else ""
        self.problems.append((shown(self.url) + after, cause))
        self.cut = True
        return None

    def _scan_lines(self, file: BinaryIO) -> None:
        offset = number = 0
        while line := file.readline(MAX_LINE):
            number += 1
            if len(line) == MAX_LINE:
                raise ValueError(f"line {number:,} is longer than {byte_size(MAX_LINE)}")
            if line.strip():
                try:
                    key = json.loads(line)["id"]
                    key.encode()
                except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                    cause = "a line of a Lhotse manifest is a JSON object with text as its 'id'"
                    self.problems.append((f"{shown(self.url)}, line {number}", cause))
                else:
                    name = f"{key}.{self.family or 'cuts'}.json"
                    self.members.append(Member(self, name, offset, len(line.rstrip()), None, False))
                    self.ids.append(key)
            offset += len(line)


def _next_block(file: BinaryIO, offset: int) -> int | None:
    """Where the first block that is not all zeros starts."""
    file.seek(offset)
    while data := file.read(1 << 16):
        if rest := data.lstrip(b"\0"):
            return offset + (len(data) - len(rest)) // _BLOCK * _BLOCK
        offset += len(data)
    return None


def _is_litter(name: str) -> bool:
    return name.rpartition("/")[2].startswith(("._", ".DS_Store"))


def _problem(info: tarfile.TarInfo) -> str | None:
    name = info.name
    parts = name.split("/")
    if "" in parts or ".." in parts or parts[-1] == "." or "\0" in name:
        return "its name must be a relative path without '..'"
    if not name.isascii() and name.encode(errors="ignore").decode() != name:
        return "its name is not UTF-8"
    if not info.isreg():
        return "it is a link or a device, not a file. Pack the files with `tar --dereference`."
    if info.issparse():
        return "it is a sparse file. Pack it without `--sparse`."
    if info.size > limits.MAX_BYTES:
        return f"it has {byte_size(info.size)}, and a member may have {byte_size(limits.MAX_BYTES)}"
    return None
