"""Rechunking 4 GB from time slices to time series

A float32 field of (1024, 1024, 1024), a smooth wave plus noise in steps of 1/64, goes from chunks
of (1, 1024, 1024) to (1024, 32, 32). Both sides use zstd and dask's threads, each in a new process,
once. zagged has `max_mem="256MB"`, and its time includes a durable commit. The peer is
`dask.array.from_zarr(...).rechunk(...).to_zarr(...)` on a `LocalStore`, with no bound on memory.
Memory per task is the peak that `tracemalloc` sees plus the most that its packs hold, in a separate
run with one task at a time, each filling packs of its own as on a worker.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

import dask
import dask.array
import numpy as np
import zarr

import zagged
from benchmarks.harness import Result, at_most, faster, in_subprocess, peak_memory, timed
from tests.memory import peak_of
from zagged.compute import rechunk_moves
from zagged.format.pack_writer import PackWriter

SIDE = 1024
MAX_MEM = 256_000_000


def time_slice(step: int, side: int) -> np.ndarray:
    wave = np.sin(np.arange(side, dtype="f4") / 50 + step / 30)
    noise = np.random.default_rng(step).integers(0, 64, (side, side), "u1")
    return np.round(640 * np.outer(wave, wave) + noise) / np.float32(64)


def with_zagged(work: str, side: int) -> tuple[float, int]:
    def rechunk() -> None:
        with zagged.open(f"{work}/repo").transaction("Time series") as tx:
            tx.rechunk("t", (side, 32, 32), max_mem=MAX_MEM)

    return timed(rechunk)[0], peak_memory()


def with_dask(work: str, side: int) -> tuple[float, int]:
    def rechunk() -> None:
        series = dask.array.from_zarr(f"{work}/slices").rechunk((side, 32, 32))
        series.to_zarr(zarr.create_array(f"{work}/series", **_options(side, (side, 32, 32))))

    return timed(rechunk)[0], peak_memory()


def task_memory(work: str, side: int) -> int:
    peaks, task = [], rechunk_moves._rechunk

    def measured(writer: PackWriter, *job: object) -> object:
        own = PackWriter(writer.packs)
        (entries, _), peak = peak_of(lambda: (task(own, *job), own.flush()))
        peaks.append(peak)
        writer.written |= own.written
        return entries

    rechunk_moves._rechunk = measured
    tx = zagged.open(f"{work}/repo").transaction("Measure")
    with dask.config.set(scheduler="synchronous"):
        tx.rechunk("t", (side, 32, 32), max_mem=MAX_MEM)
    tx.abort()
    return max(peaks)


def _options(side: int, chunks: tuple[int, ...]) -> dict:
    return {"shape": (side,) * 3, "chunks": chunks, "dtype": "f4"}


def _check(array: object, side: int) -> None:
    assert array.chunks == (side, 32, 32)
    steps = [0, side // 3, side - 1]
    assert np.array_equal(array[steps], [time_slice(step, side) for step in steps])


def run(work: Path, side: int = SIDE) -> Iterator[Result]:
    repo, options = zagged.create(work / "repo"), _options(side, (1, side, side))
    plain = zarr.create_array(work / "slices", **options)
    with repo.transaction("Time slices") as tx:
        zarr.create_array(tx.store(), name="t", **options)
        for start in range(0, side, 16):
            block = np.stack([time_slice(step, side) for step in range(start, start + 16)])
            tx.array("t")[start : start + 16] = plain[start : start + 16] = block
    theirs = in_subprocess(with_dask, work, side)
    _check(zarr.open_array(work / "series"), side)
    for name in ("slices", "series"):
        shutil.rmtree(work / name)
    per_task = in_subprocess(task_memory, work, side)
    ours = in_subprocess(with_zagged, work, side)
    _check(repo.snapshot().array("t"), side)
    yield Result("Rechunk", "s", {"zagged": ours[0], "dask": theirs[0]}, [faster("dask")])
    yield Result("Memory per task", "B", {"zagged": per_task}, [at_most(MAX_MEM)])
    yield Result("Memory of the process", "B", {"zagged": ours[1], "dask": theirs[1]})
