"""Tiles, JPEGs and labels, on a local disk with a warm page cache.

Crops are 256 x 256 at random places in an 8192 x 8192 int16 image, which every store keeps in
512 x 512 tiles with zstd at level 1 and reads without a cache of tiles. JPEG batches are 64 random
files of 200 to 500 pixels a side; Pillow reads them as loose files on as many threads. Labels are
int64, given as numbers or as 100 names. The large image is 40,000 x 40,000 bytes of noise, written
from dask beside 1,000 small images; then a small image and a crop are read by `xr.open_zarr`, in
the padded and the samples view, all in one new process.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

import zagged
from benchmarks.harness import Result, at_most, faster, in_subprocess, peak_memory, race, within
from zagged.support.threads import CORES

SLIDE, SLIDE_CHUNK = 40_000, 4000


def run(work: Path) -> Iterator[Result]:
    yield crops(work)
    yield jpeg_batches(work)
    yield from label_scans(work)
    peak = in_subprocess(slide_memory, work / "slide")
    name = "Write and read a 40,000 x 40,000 image: peak memory"
    yield Result(name, "B", {"zagged": peak}, [at_most(1e9)])
    yield pixel_edit(work / "slide")


def stored(path: Path, values: Any, **options: Any) -> zagged.Tensor:
    with zagged.create(path).transaction("Write") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("x", **options)
        ds.extend({"x": values})
    return zagged.open(path).snapshot("main").dataset()["x"]


def assert_all_equal(found: Any, expected: Any) -> None:
    assert all(np.array_equal(a, b) for a, b in zip(found, expected, strict=True))


def crops(work: Path) -> Result:
    import icechunk
    import tensorstore
    import zarr

    icechunk.set_logs_filter("error")
    rng = np.random.default_rng(0)
    wave = (1000 * np.sin(np.arange(8192) / 150)).astype("i2")
    image = wave[:, None] + wave + rng.integers(0, 32, (8192, 8192), "i2")
    tensor = stored(work / "crops", [image], compression="zstd", tile=(512, 512))
    layout = {"data": image, "chunks": (512, 512), "compressors": zarr.codecs.ZstdCodec(level=1)}
    plain = zarr.create_array(work / "crops.zarr", **layout)
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(work / "ice")))
    session = repository.writable_session("main")
    zarr.create_array(session.store, **layout)
    session.commit("Write")
    versioned = zarr.open_array(repository.readonly_session("main").store, mode="r")
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(work / "crops.zarr")}}
    native = tensorstore.open(spec, read=True).result()

    keys = [np.s_[y : y + 256, x : x + 256] for y, x in rng.integers(0, 7936, (200, 2)).tolist()]
    seconds = race(
        {
            "zagged": lambda: [tensor[0, y, x] for y, x in keys],
            "Zarr": lambda: [plain[key] for key in keys],
            "Icechunk": lambda: [versioned[key] for key in keys],
            "TensorStore": lambda: [native[key].read().result() for key in keys],
        },
        lambda found: assert_all_equal(found, (image[key] for key in keys)),
    )
    return Result(
        "One 256 x 256 crop of a tiled image",
        "s",
        {name: total / len(keys) for name, total in seconds.items()},
        [faster("Zarr", 1.5), faster("Icechunk", 1.5), within("TensorStore", 1.25)],
    )


def jpeg_batches(work: Path) -> Result:
    from PIL import Image

    rng = np.random.default_rng(0)
    paths = [work / f"{i}.jpg" for i in range(1000)]
    for path in paths:
        sketch = Image.fromarray(rng.integers(0, 256, (60, 60, 3), "u1"))
        sketch.resize(rng.integers(200, 501, 2).tolist()).save(path, quality=90)
    tensor = stored(work / "jpegs", [zagged.File(path) for path in paths], kind="image.rgb")

    def decode(row: int) -> np.ndarray:
        with Image.open(paths[row]) as image:
            return np.asarray(image)

    batches = rng.permutation(len(paths))[:384].reshape(-1, 64).tolist()
    expected = [decode(row) for batch in batches for row in batch]
    with ThreadPoolExecutor(CORES) as pool:
        seconds = race(
            {
                "zagged": lambda: [image for batch in batches for image in tensor[batch]],
                "Pillow": lambda: [image for batch in batches for image in pool.map(decode, batch)],
            },
            lambda found: assert_all_equal(found, expected),
            rounds=9,
        )
    figures = {name: total / len(batches) for name, total in seconds.items()}
    return Result("A random batch of 64 decoded JPEGs", "s", figures, [faster("Pillow")])


def label_scans(work: Path) -> Iterator[Result]:
    labels = np.random.default_rng(0).integers(0, 100, 10_000_000)
    np.save(work / "labels.npy", labels)
    names = {"class_names": [f"class {i}" for i in range(100)]}
    for given, attrs in [("numbers", None), ("names", names)]:
        stored(work / given, labels, kind="label", attrs=attrs)

        def scan(path: Path = work / given) -> np.ndarray:
            return np.asarray(zagged.open(path).snapshot("main").dataset()["x"][:])

        seconds = race(
            {"zagged": scan, "np.load": lambda: np.load(work / "labels.npy")},
            lambda found: assert_all_equal([found], [labels]),
        )
        yield Result(
            f"Open and scan 10 million labels: {given}", "s", seconds, [within("np.load", 3)]
        )


def slide_chunk(block_id: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(block_id).integers(0, 256, (SLIDE_CHUNK, SLIDE_CHUNK), "u1")


def slide_memory(path: str) -> int:
    import dask.array as da
    import xarray as xr

    rng = np.random.default_rng(0)
    small = [rng.integers(0, 256, (*rng.integers(100, 201, 2), 1), "u1") for _ in range(1000)]
    chunks = ((SLIDE_CHUNK,) * (SLIDE // SLIDE_CHUNK),) * 2
    slide = da.map_blocks(slide_chunk, chunks=chunks, meta=np.empty((0, 0), "u1"))
    stored(Path(path), [*small, slide], kind="image")

    snapshot = zagged.open(path).snapshot("main")
    padded = xr.open_zarr(snapshot.store())["x"]
    exact = [xr.open_zarr(snapshot.store(view="samples"), group=row)["x"] for row in ("17", "1000")]
    height, width, _ = small[17].shape
    for image, large in [(padded[17], padded[1000]), exact]:
        assert_array_equal(image[:height, :width], small[17])
        crop = large[20_900:21_156, 29_000:29_256, 0]
        assert_array_equal(crop, slide_chunk((5, 7))[900:1156, 1000:1256])
    return peak_memory()


def pixel_edit(path: Path) -> Result:
    def size() -> int:
        return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())

    repo, before = zagged.open(path), size()
    expected = slide_chunk((5, 7))[:3, :3]
    expected[1, 1] ^= 1
    with repo.transaction("Edit a pixel") as tx:
        tx.dataset()["x"][1000, 20_001, 28_001, 0] = expected[1, 1]
    tensor = repo.snapshot("main").dataset()["x"]
    assert_array_equal(tensor[1000, 20_000:20_003, 28_000:28_003, 0], expected)
    figures = {"zagged": size() - before, "one tile": int(np.prod(tensor._reader.tile))}
    return Result("Edit one pixel of it: bytes added", "B", figures, [within("one tile", 1.1)])
