"""Dense grids through xarray.

A (30, 360, 720) float32 field, in 1,920 chunks of (1, 45, 90) or in 6 of (5, 360, 720), with Zarr's
default codec in every store, on local disk and dask's threads. "Tuned" passes
`chunks={"time": 5, "lat": -1, "lon": -1}`. Writes include the commit; Zarr does not sync to disk.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import icechunk
import numpy as np
import xarray as xr
from icechunk.xarray import to_icechunk

import zagged
from benchmarks.harness import Result, faster, race, within

SMALL, LARGE = (1, 45, 90), (5, 360, 720)
TUNED = {"time": 5, "lat": -1, "lon": -1}


def make_field() -> xr.Dataset:
    rng = np.random.default_rng(0)
    values = 280 + np.cumsum(rng.normal(0, 0.1, (30, 360, 720)), axis=2)
    return xr.Dataset({"t": (("time", "lat", "lon"), values.astype("f4"))})


def mean_checker(field: xr.Dataset):
    expected = field.t.values.mean(dtype="f8")
    return lambda mean: np.testing.assert_allclose(mean, expected, rtol=1e-5)


def mean_of(dataset: xr.Dataset) -> float:
    return float(dataset.t.mean())


def run(work: Path) -> Iterator[Result]:
    icechunk.set_logs_filter("error")
    field = make_field()
    for name, chunks in (("small", SMALL), ("5 MB", LARGE)):
        yield from compare(work / name, name, field, chunks)


def compare(work: Path, size: str, field: xr.Dataset, chunks: tuple) -> Iterator[Result]:
    """Each writer returns what opens its result."""
    places, encoding = (work / str(n) for n in itertools.count()), {"t": {"chunks": chunks}}
    lazy, written = field.chunk(dict(zip(field.t.dims, chunks, strict=True))), {}

    def to_zarr():
        lazy.to_zarr(place := next(places), encoding=encoding, consolidated=False)
        written["Zarr"] = lambda **options: xr.open_zarr(place, consolidated=False, **options)
        return written["Zarr"]

    def to_ice():
        repo = icechunk.Repository.create(icechunk.local_filesystem_storage(str(next(places))))
        to_icechunk(lazy, session := repo.writable_session("main"), encoding=encoding)
        session.commit("Write")
        written["Icechunk"] = lambda: xr.open_zarr(repo.readonly_session("main").store)
        return written["Icechunk"]

    def to_zagged(write):
        with zagged.create(place := next(places)).transaction("Write") as tx:
            write(tx)
        written["zagged"] = lambda: xr.open_zarr(zagged.open(place).snapshot().store())
        written["engine"] = lambda: xr.open_dataset(place, engine="zagged", chunks={})
        return written["engine"]

    def check(opener):
        np.testing.assert_array_equal(opener().t, field.t)

    writers = {
        "zagged": lambda: to_zagged(lambda tx: lazy.to_zarr(tx.store(), encoding=encoding)),
        "write": lambda: to_zagged(lambda tx: zagged.write(lazy, tx, encoding=encoding)),
        "Zarr": to_zarr,
        "Icechunk": to_ice,
    }
    rounds = 3 if chunks == SMALL else 9
    times = race(writers, check, rounds, warm_up=chunks != SMALL)
    guarded = times.pop("write")
    yield Result(f"to_zarr, {size} chunks", "s", times, [faster("Icechunk")])
    targets = [faster("Zarr", 4)] if chunks == SMALL else []
    yield Result(f"zagged.write, {size} chunks", "s", times | {"zagged": guarded}, targets)
    readers = {name: lambda opener=opener: mean_of(opener()) for name, opener in written.items()}
    if chunks == SMALL:
        readers["Zarr, tuned"] = lambda: mean_of(written["Zarr"](chunks=TUNED))
    times = race(readers, mean_checker(field), rounds, warm_up=chunks != SMALL)
    engine = times.pop("engine")
    stock = {name: times[name] for name in ("zagged", "Zarr", "Icechunk")}
    targets = [faster("Icechunk"), within("Zarr", 1.1)]
    yield Result(f"Mean through open_zarr, {size} chunks", "s", stock, targets)
    targets = [faster("Zarr", 10), faster("Zarr, tuned", 3)] if chunks == SMALL else []
    yield Result(
        f"Mean through the engine, {size} chunks", "s", times | {"zagged": engine}, targets
    )
