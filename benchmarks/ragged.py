"""Ragged samples.

100,000 float32 samples of shape (10..500, 4), 408 MB, uncompressed, on local disk. The floor is
one file read with `pread`. Lance holds a list column. Zarr and Icechunk hold a flat array in chunks
of 1 MB, and offsets; Zarr does not sync to disk. Times are medians of rounds taken in turn. A scan
opens the store anew and yields batches; their values are checked in a pass of their own.
"""

from __future__ import annotations

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import zagged
from benchmarks import ragged_stores as stores
from benchmarks.harness import Result, at_most, faster, in_subprocess, peak_memory, timed, within
from benchmarks.ragged_stores import check_equal, check_scan, folder_sizes, make_samples
from zagged.storage.base import Storage
from zagged.storage.local import LocalStorage

COUNT = 100_000
KINDS = {
    "zagged": stores.Zagged,
    "floor": stores.Floor,
    "Lance": stores.Lance,
    "Zarr": stores.Zarr,
    "Icechunk": stores.Icechunk,
}


class CountingStorage(LocalStorage):
    reads = 0
    read = Storage.read  # goes through `read_into`

    def read_into(self, requests):
        self.reads += len(requests)
        super().read_into(requests)

    def get(self, name):
        self.reads += 1
        return super().get(name)

    def size(self, name):
        self.reads += 1
        return super().size(name)


def medians(opened: dict, measure, rounds: int) -> dict[str, float]:
    """`measure(name, store)` gives seconds. The first round only warms up."""
    times = [{name: measure(name, s) for name, s in opened.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(taken[name] for taken in times[1:]) for name in opened}


def run(work: Path) -> Iterator[Result]:
    samples, rng = list(make_samples(COUNT)), np.random.default_rng(1)
    flat = np.concatenate(samples)
    opened = {name: kind(work / name) for name, kind in KINDS.items()}

    def ingest(name, store):
        shutil.rmtree(work / name, ignore_errors=True)
        return timed(lambda: store.ingest(samples))[0]

    def one(name, store):
        positions = rng.integers(0, COUNT, 20_000 if name in ("zagged", "floor") else 200).tolist()
        read = store.one
        seconds, _ = timed(lambda: [read(i) is None for i in positions])
        check_equal([read(i) for i in positions], [samples[i] for i in positions])
        return seconds / len(positions)

    def many(name, store):
        batches = rng.integers(0, COUNT, (1 if name in ("Zarr", "Icechunk") else 20, 256)).tolist()
        seconds, _ = timed(lambda: [len(store.many(positions)) for positions in batches])
        for positions in batches:
            check_equal(store.many(positions), [samples[i] for i in positions])
        return seconds / len(batches)

    def scan(name, store):
        seconds, length = timed(lambda: store.open() or sum(map(len, store.scan())))
        check_equal([length], [len(flat)])
        return seconds

    yield Result("Ingest", "s", medians(opened, ingest, 3), [faster("Lance", 1.3)])
    files = {name: len(folder_sizes(work / name)) for name in opened}
    yield Result("Files", "files", files, [at_most(30)])
    for store in opened.values():
        store.open()
        check_scan(store, flat)
    yield Result("One random read", "s", medians(opened, one, 5), [within("floor", 2.5)])
    yield Result("256 random reads", "s", medians(opened, many, 5), [faster("Lance", 3.5)])
    yield Result("Scan", "s", medians(opened, scan, 5), [faster("Lance", 2)])
    yield updates(work, opened, samples, rng)
    yield appends(work, samples)
    yield cold_read(work)
    growth = in_subprocess(ingest_memory, work / "generated")
    yield Result("Memory to ingest from a generator", "B", {"zagged": growth}, [at_most(300e6)])


def updates(work: Path, opened: dict, samples: list, rng: np.random.Generator) -> Result:
    positions = rng.choice(COUNT, 100, replace=False).tolist()
    new = [samples[i] + 1 for i in positions]
    added = {}
    for name in ("zagged", "Lance", "Icechunk"):
        store, before = opened[name], sum(folder_sizes(work / name))
        store.update(positions, new)
        added[name] = (sum(folder_sizes(work / name)) - before) / sum(x.nbytes for x in new)
        store.open()
        # Lance moves updated rows to the end.
        at = sorted(range(COUNT - 100, COUNT)) if name == "Lance" else positions
        check_equal(sorted(x.tobytes() for x in store.many(at)), sorted(x.tobytes() for x in new))
    return Result(
        "Bytes added by 100 scattered updates, per byte of payload", "", added, [at_most(1.7)]
    )


def appends(work: Path, samples: list) -> Result:
    """The time includes storing the rows, and the commit."""

    def append_all(name, _):
        shutil.rmtree(work / "appended", ignore_errors=True)
        repo = zagged.create(work / "appended")

        def append():
            with repo.transaction("Append") as tx:
                dataset = tx.create_dataset()
                dataset.create_tensor("x", "f4", {"n": None, "c": 4}, compression=None)
                for sample in samples:
                    dataset.append({"x": sample})

        seconds, _ = timed(append)
        check_equal(repo.snapshot().dataset()["x"][:], samples)
        return seconds / COUNT

    figures = medians({"zagged": None}, append_all, 3)
    return Result("One append, with its share of the commit", "s", figures, [at_most(20e-6)])


def cold_read(work: Path) -> Result:
    million = np.random.default_rng(2).random((1_000_000, 10, 4), np.float32)
    stores.Zagged(work / "million").ingest(million)
    storage = CountingStorage(work / "million")
    check_equal(zagged.open(storage).snapshot().dataset()["x"][765_432], million[765_432])
    name = "Storage reads for a cold open and one sample of a million"
    return Result(name, "reads", {"zagged": storage.reads}, [at_most(8)])


def ingest_memory(location: str) -> int:
    stores.Zagged(location + "-warm").ingest(make_samples(1))
    before = peak_memory()
    store = stores.Zagged(location)
    store.ingest(make_samples(COUNT))
    growth = peak_memory() - before
    store.open()
    check_equal(store.tensor[:], list(make_samples(COUNT)))
    return growth
