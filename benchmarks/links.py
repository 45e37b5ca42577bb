"""Links and training.

2,000 members of 2 to 20 kB lie in one tar on MinIO over loopback, and every reader knows their
offsets. fsspec's `cat_ranges` (s3fs) only fetches them; a tensor also checks, stores and commits
them.

An epoch reads 20,000 synthetic JPEGs of 64 to 256 pixels a side with their labels, from a warm
local disk, in one process. zagged shuffles all rows and makes batches of 256 on its threads;
webdataset reads 20 tars in order on one thread, as it does without a DataLoader.
"""

from __future__ import annotations

import io
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import s3fs
import webdataset
from PIL import Image

import zagged
from benchmarks.harness import Result, faster, race
from tests.storage.loopback import Minio

MEMBERS = 2_000
IMAGES = 20_000
ROUNDS = 3


def run(work: Path) -> Iterator[Result]:
    with Minio() as minio:
        yield from materializing(work, minio)
    yield from epochs(work)


def materializing(work: Path, minio: Minio) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    members = [rng.bytes(size) for size in rng.integers(2_000, 20_000, MEMBERS)]
    with zagged.TarWriter(work / "members.tar") as writer:
        for i, data in enumerate(members):
            writer.write(f"{i}.bin", data)
    with tarfile.open(work / "members.tar") as archive:
        places = [(info.offset_data, info.size) for info in archive]
    prefix, options = minio.location()
    url = f"{prefix}/members.tar"
    peer = s3fs.S3FileSystem(**options, client_kwargs={"region_name": "us-east-1"})
    peer.put_file(work / "members.tar", url)

    table = pd.DataFrame(places, columns=["offset", "size"]).assign(path=url)
    links = [zagged.Link(url, None, *place, credentials="minio") for place in places]
    access = {"allow_links": [prefix], "credentials": {"minio": options}}
    waiting = [work / f"links-{n}" for n in range(ROUNDS + 1)]
    for path in waiting:
        with zagged.create(path, **access).transaction("Link") as tx:
            tx.create_dataset().create_tensor("x", kind="bytes")
            tx.dataset().extend({"x": links})

    def into_tensor() -> Iterator[bytes]:
        path = waiting.pop()
        with zagged.open(path, **access).transaction("Copy in") as tx:
            tx.dataset()["x"].materialize()
        return stored(path)

    def stored(path: Path) -> Iterator[bytes]:
        """Runs in the check, where no link may be followed."""
        yield from zagged.open(path).snapshot().dataset()["x"][:]

    def check(found: Iterator[bytes]) -> None:
        assert list(found) == members

    starts, ends = [start for start, _ in places], [start + size for start, size in places]
    times = race(
        {
            "table": lambda: zagged.materialize(table, storage_options=options)["bytes"],
            "tensor": into_tensor,
            "cat_ranges": lambda: peer.cat_ranges([url] * MEMBERS, starts, ends),
        },
        check,
        rounds=ROUNDS,
    )
    for into in ("table", "tensor"):
        yield Result(
            f"Materialize {MEMBERS:,} members from MinIO into a {into}",
            "s",
            {"zagged": times[into], "fsspec cat_ranges": times["cat_ranges"]},
            [faster("fsspec cat_ranges", 5)],
        )


def jpegs() -> Iterator[bytes]:
    """Crops of one picture with smooth shapes and some grain."""
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(0, 230, (96, 96, 3), "u1")).resize((2048, 2048))
    picture = Image.fromarray(np.asarray(smooth) + rng.integers(0, 25, (2048, 2048, 1), "u1"))
    for _ in range(IMAGES):
        (x, y), (width, height) = rng.integers(0, 1792, 2), rng.integers(64, 257, 2)
        file = io.BytesIO()
        picture.crop((x, y, x + width, y + height)).save(file, "JPEG", quality=85)
        yield file.getvalue()


def epochs(work: Path) -> Iterator[Result]:
    files = list(jpegs())
    with zagged.TarWriter(work / "images-%02d.tar") as writer:
        for i, data in enumerate(files):
            writer.write(f"{i}.jpg", data)
            writer.write(f"{i}.cls", str(i), count=False)
    with zagged.create(work / "images").transaction("Add images") as tx:
        for kind in ("image.rgb", "bytes"):
            ds = tx.create_dataset(kind)
            ds.create_tensor("jpg", kind=kind, compression=None)
            ds.create_tensor("cls", dtype="i8", dims={})
            ds.extend({"jpg": (zagged.File("jpg", data) for data in files), "cls": range(IMAGES)})
    yield epoch(work, writer.output_paths, files, decoded=True)
    yield epoch(work, writer.output_paths, files, decoded=False)


def epoch(work: Path, tars: list[str], files: list[bytes], decoded: bool) -> Result:
    """Both readers take the CRC of each sample, which is how their answers are checked."""
    samples = (np.asarray(Image.open(io.BytesIO(data))) for data in files) if decoded else files
    expected = list(enumerate(map(zlib.crc32, samples)))

    def ours() -> list[tuple[int, int]]:
        ds = zagged.open(work / "images").snapshot().dataset("image.rgb" if decoded else "bytes")
        return [
            (label, zlib.crc32(sample))
            for batch in ds.batches(256, shuffle=True)
            for label, sample in zip(batch["cls"].stack().tolist(), batch["jpg"], strict=True)
        ]

    def theirs() -> list[tuple[int, int]]:
        rows = webdataset.WebDataset(tars, shardshuffle=False)
        rows = rows.decode("rgb8") if decoded else rows
        return [(int(row["cls"]), zlib.crc32(row["jpg"])) for row in rows]

    def check(found: list[tuple[int, int]]) -> None:
        assert sorted(found) == expected

    return Result(
        f"A shuffled epoch over {IMAGES:,} JPEGs, {'decoded' if decoded else 'as bytes'}",
        "s",
        race({"zagged": ours, "webdataset in order": theirs}, check, rounds=ROUNDS, warm_up=False),
        [faster("webdataset in order")],
    )
