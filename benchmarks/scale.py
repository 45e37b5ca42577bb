"""Ten times the size.

Each figure is the time per item at a large size, beside the same at a small one: 1,000,000 ragged
samples (4 GB) against 100,000; 20,000,000 rows of 1 to 4 floats against 2,000,000; 2,000 tensors
against 200; the last 500 of 5,000 commits against the first 500. Each size runs in a process of
its own, from a generator. Random reads are timed after as many as a quarter of the rows, and reads
of the large samples after a pass over the files, so that both sizes come from the page cache.
Memory is the peak above the imports. The sizes do not take turns, so a machine whose speed drifts
moves these ratios more than the others.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

import zagged
from benchmarks.harness import Result, in_subprocess, peak_memory, timed, within
from benchmarks.ragged_stores import Zagged, check_equal, make_samples

BATCH = 100_000


def median(work, rounds: int = 5) -> float:
    work()
    return statistics.median(timed(work)[0] for _ in range(rounds))


def page_in(place: str) -> None:
    for path in Path(place, "packs").iterdir():
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def opening(place: str) -> float:
    return median(lambda: xr.open_zarr(zagged.open(place).snapshot().store()), 9)


def large_samples(place: str, count: int) -> dict:
    pool, rng = list(make_samples(1009)), np.random.default_rng(0)
    store, before = Zagged(place), peak_memory()
    ingest, _ = timed(lambda: store.ingest(itertools.islice(itertools.cycle(pool), count)))
    store.open()

    def read(positions):
        for i in positions:
            check_equal([store.one(i)], [pool[i % 1009]])

    def one():
        return [store.one(i) is None for i in rng.integers(0, count, 20_000).tolist()]

    def scan():
        page_in(place)
        store.open()
        expected = sum(len(pool[i % 1009]) for i in range(count))
        seconds, length = timed(lambda: sum(map(len, store.scan())))
        check_equal([length], [expected])
        return seconds

    page_in(place)
    read(rng.integers(0, count, count // 4).tolist())
    page_in(place)
    figures = {
        "ingest": ingest / count,
        "one random read": median(one) / 20_000,
        "256 random reads": median(lambda: store.many(rng.integers(0, count, 256)), 50),
        "scan": statistics.median(scan() for _ in range(3)) / count,
    }
    return figures | {"open_zarr": opening(place), "memory": peak_memory() - before}


def tiny_rows(place: str, count: int) -> dict:
    rng, before = np.random.default_rng(0), peak_memory()
    lengths = rng.integers(1, 5, BATCH)
    batch = zagged.Samples.from_flat(rng.random(lengths.sum(), np.float32), lengths)

    def ingest():
        with zagged.create(place).transaction("Ingest") as tx:
            tx.create_dataset().create_tensor("x", "f4", {"n": None})
            for _ in range(count // BATCH):
                tx.dataset().extend({"x": batch})

    def scan():
        tensor = zagged.open(place).snapshot().dataset()["x"]
        for start in range(0, count, BATCH):
            check_equal([tensor[start : start + BATCH].flat()], [batch.flat()])

    figures = {"ingest": timed(ingest)[0] / count, "scan": median(scan, 1) / count}
    return figures | {"open_zarr": opening(place), "memory": peak_memory() - before}


def many_tensors(place: str, count: int) -> dict:
    names, values = [f"t{i}" for i in range(count)], np.random.default_rng(0).random((100, 50))
    before = peak_memory()

    def ingest():
        with zagged.create(place).transaction("Ingest") as tx:
            dataset = tx.create_dataset()
            for name in names:
                dataset.create_tensor(name, "f8", {"n": None})
            dataset.extend(dict.fromkeys(names, values))

    def update():
        with zagged.open(place).transaction("Update") as tx:
            tx.dataset()["t7"][3] += 1

    def read():
        check_equal(zagged.open(place).snapshot().dataset()["t8"][3], values[3])

    return {
        "ingest": timed(ingest)[0] / count,
        "open and read one sample": median(read, 25),
        "update and commit": median(update, 25),
        "open_zarr, per tensor": median(
            lambda: xr.open_zarr(zagged.open(place).snapshot().store()), 1
        )
        / count,
        "memory": peak_memory() - before,
    }


def commits(place: Path) -> Iterator[Result]:
    repo, times, opens = zagged.create(place), [], []
    with repo.transaction("Schema") as tx:
        tx.create_dataset().create_tensor("x", "f4", {"n": None})

    def commit(i):
        with repo.transaction("Append") as tx:
            tx.dataset().append({"x": np.full(100, i, "f4")})

    for block in range(10):
        times.append(timed(lambda: [commit(500 * block + i) for i in range(500)])[0] / 500)  # noqa: B023
        opens += [opening(str(place))] if block in (0, 9) else []
    check_equal(repo.snapshot().dataset()["x"][:, 0].stack(), np.arange(5000))
    yield Result(
        "5,000 commits: commit",
        "s",
        {"zagged": times[-1], "small": times[0]},
        [within("small", 1.5)],
    )
    yield Result(
        "5,000 commits: open_zarr",
        "s",
        {"zagged": opens[1], "small": opens[0]},
        [within("small", 2)],
    )


def run(work: Path) -> Iterator[Result]:
    for title, function, count in (
        ("1,000,000 samples", large_samples, 1_000_000),
        ("20,000,000 tiny rows", tiny_rows, 20_000_000),
        ("2,000 tensors", many_tensors, 2000),
    ):
        small, large = (
            in_subprocess(function, work / f"{title}{n}", n) for n in (count // 10, count)
        )
        for name, figure in large.items():
            targets = (
                [] if name == "memory" else [within("small", 2 if name == "open_zarr" else 1.5)]
            )
            figures = {"zagged": figure, "small": small[name]}
            yield Result(f"{title}: {name}", "B" if name == "memory" else "s", figures, targets)
    yield from commits(work / "commits")
