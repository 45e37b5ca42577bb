"""History

**One chunk.** An array of 20,000 chunks of 16 by 16 random float32 values, on local disk. Each
round opens a transaction, changes one chunk through zarr-python and commits; zagged and Icechunk
take turns. The figures are medians, and the bytes are the growth of the folder.

**Scaling.** A dataset of ragged float32 rows, 40 to 80 values each. A branch replaces 100 rows
drawn from the whole dataset, and `main` appends one. Diff, merge, and open plus the read of one
sample each start from `zagged.open`, with no cache but the operating system's. Each is measured at
100,000 and 1,000,000 rows, and at 100,000 rows after 50 and 5,000 commits that each append a row.
The figure is the larger case's median time divided by the smaller one's.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import zagged
from benchmarks.harness import Result, at_most, faster, timed, within

ROUNDS = 11
SIDE = 16


def run(work: Path) -> Iterator[Result]:
    yield from one_chunk(work)
    cases = {
        "1,000,000 rows against 100,000": [(100_000, 0), (1_000_000, 0)],
        "after 5,000 commits against 50": [(100_000, 50), (100_000, 5000)],
    }
    for title, sizes in cases.items():
        urls = [built(work / f"{rows}-{commits}", rows, commits) for rows, commits in sizes]
        rounds = [[measured(url, n) for url in urls] for n in range(ROUNDS)]
        for name in rounds[0][0]:
            small, large = (statistics.median(r[i][name] for r in rounds) for i in (0, 1))
            yield Result(f"{name}, {title}", "", {"zagged": large / small}, [at_most(2)])
            yield Result(f"{name}, {title.partition(' against')[0]}", "s", {"zagged": large})


def one_chunk(work: Path) -> Iterator[Result]:
    import icechunk
    import zarr

    icechunk.set_logs_filter("error")
    rng = np.random.default_rng(0)
    values = rng.random((200 * SIDE, 100 * SIDE), "f4")
    ours = zagged.create(work / "zagged")
    peer = icechunk.Repository.create(icechunk.local_filesystem_storage(str(work / "Icechunk")))

    def in_zagged(change: Callable) -> None:
        with ours.transaction("Change") as tx:
            change(tx.store())

    def in_icechunk(change: Callable) -> None:
        session = peer.writable_session("main")
        change(session.store)
        session.commit("Change")

    def size(name: str) -> int:
        return sum(file.stat().st_size for file in (work / name).rglob("*") if file.is_file())

    committers = {"zagged": in_zagged, "Icechunk": in_icechunk}
    for commit in committers.values():
        commit(lambda store: zarr.create_array(store, name="a", data=values, chunks=(SIDE, SIDE)))
    seconds, growth = ({name: [] for name in committers} for _ in range(2))
    for _ in range(ROUNDS):
        key = tuple(slice(n * SIDE, (n + 1) * SIDE) for n in rng.integers(100, size=2))
        values[key] = rng.random((SIDE, SIDE), "f4")

        def change(store, key=key):
            zarr.open_array(store, path="a")[key] = values[key]

        for name, commit in committers.items():
            before = size(name)
            seconds[name].append(timed(lambda commit=commit: commit(change))[0])
            growth[name].append(size(name) - before)
        near = tuple(slice(part.start, part.stop + SIDE) for part in key)
        for store in (ours.snapshot().store(), peer.readonly_session("main").store):
            assert np.array_equal(zarr.open_array(store, path="a", mode="r")[near], values[near])
    title = "Change one chunk of 20,000 and commit"
    for name, unit, figures, target in (
        (title, "s", seconds, faster("Icechunk", 1.5)),
        ("Bytes that this commit adds", "B", growth, within("Icechunk", 0.2)),
    ):
        yield Result(name, unit, {k: statistics.median(v) for k, v in figures.items()}, [target])


def built(url: Path, rows: int, commits: int) -> Path:
    rng, repo = np.random.default_rng(rows), zagged.create(url)
    with repo.transaction("Fill") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("x", dtype="f4", dims={"level": None}, compression=None)
        for _ in range(rows // 50_000):
            block, lengths = rng.random((50_000, 80), "f4"), rng.integers(40, 81, 50_000)
            ds.extend({"x": [row[:n] for row, n in zip(block, lengths, strict=True)]})
    for _ in range(commits):
        append(repo)
    return url


def append(repo: zagged.Repository) -> None:
    with repo.transaction("Append") as tx:
        tx.dataset().append({"x": np.ones(60, "f4")})


def measured(url: Path, seed: int) -> dict[str, float]:
    rng, repo, branch = np.random.default_rng(seed), zagged.open(url), f"fix-{seed}"
    start = repo.create_branch(branch)
    with repo.transaction("Fix", branch) as tx:
        ds = tx.dataset()
        rows, new = np.sort(rng.choice(len(ds), 100, replace=False)), rng.random((100, 60), "f4")
        ds["x"][rows] = list(new)
        ids = ds.ids[rows]
    append(repo)
    diffing, diff = timed(lambda: zagged.open(url).diff(start, branch))
    merging, _ = timed(lambda: zagged.open(url).merge(branch))
    opening, sample = timed(lambda: zagged.open(url).snapshot().dataset()["x"][int(rows[50])])
    assert diff["x"].updated == ids and np.array_equal(sample, new[50])
    assert np.array_equal(repo.snapshot().dataset()["x"][rows].stack(), new)
    return {"Diff of 100 rows": diffing, "Merge of 100 rows": merging, "Open and read": opening}
