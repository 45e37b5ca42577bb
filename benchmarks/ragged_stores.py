"""The ragged workload in each store: float32 samples of shape (n, 4), uncompressed."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import zagged
from zagged.support.ranges import boundaries

SCAN_ROWS = 1024


def make_samples(count: int, seed: int = 0) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for length in rng.integers(10, 501, count).tolist():
        yield rng.random((length, 4), np.float32)


def folder_sizes(path: Path) -> list[int]:
    return [file.stat().st_size for file in path.rglob("*") if file.is_file()]


class Zagged:
    def __init__(self, location, options=None):
        self.location, self.options = location, options

    def ingest(self, samples):
        with zagged.create(self.location, self.options).transaction("Ingest") as tx:
            dataset = tx.create_dataset()
            dataset.create_tensor("x", "f4", {"n": None, "c": 4}, compression=None)
            dataset.extend({"x": samples})

    def open(self):
        self.repo = zagged.open(self.location, self.options)
        self.tensor = self.repo.snapshot().dataset()["x"]
        self.one = self.tensor.__getitem__

    def many(self, positions):
        return self.tensor[positions]

    def scan(self):
        for start in range(0, len(self.tensor), SCAN_ROWS):
            yield self.tensor[start : start + SCAN_ROWS].flat()

    def update(self, positions, samples):
        with self.repo.transaction("Update") as tx:
            tx.dataset()["x"][positions] = samples


class Floor:
    """One file and its offsets, read with pread: no index, no checksum, no versions."""

    def __init__(self, location):
        self.location = location

    def ingest(self, samples):
        self.location.mkdir()
        offsets = boundaries(np.array([sample.nbytes for sample in samples]))
        for name, parts in (("data", samples), ("offsets", [offsets])):
            with open(self.location / name, "wb", buffering=1 << 20) as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())

    def open(self):
        self.fd = os.open(self.location / "data", os.O_RDONLY)
        self.offsets = np.fromfile(self.location / "offsets", np.int64).tolist()

    def one(self, i):
        start = self.offsets[i]
        data = os.pread(self.fd, self.offsets[i + 1] - start, start)
        return np.frombuffer(data, np.float32).reshape(-1, 4)

    def many(self, positions):
        return [self.one(i) for i in positions]

    def scan(self):
        ends = [*self.offsets[:-1:SCAN_ROWS], self.offsets[-1]]
        for start, stop in itertools.pairwise(ends):
            yield np.frombuffer(os.pread(self.fd, stop - start, start), np.float32).reshape(-1, 4)


class Lance:
    def __init__(self, location, options=None):
        self.location, self.options = str(location), options

    @staticmethod
    def _table(ids, samples):
        import pyarrow as pa

        offsets = boundaries(np.array([sample.size for sample in samples]))
        values = pa.LargeListArray.from_arrays(offsets, np.concatenate(samples, axis=None))
        return pa.table({"id": ids, "x": values})

    def ingest(self, samples):
        import lance

        table = self._table(np.arange(len(samples)), samples)
        lance.write_dataset(table, self.location, storage_options=self.options)

    def open(self):
        import lance

        self.dataset = lance.dataset(self.location, storage_options=self.options)

    def one(self, i):
        return self.many([i])[0]

    def many(self, positions):
        column = self.dataset.take(positions, columns=["x"])["x"].combine_chunks()
        return _Joined(column.flatten().to_numpy().reshape(-1, 4), column.offsets.to_numpy() // 4)

    def scan(self):
        for batch in self.dataset.to_batches(columns=["x"]):
            yield batch["x"].flatten().to_numpy().reshape(-1, 4)

    def update(self, positions, samples):
        update = self.dataset.merge_insert("id").when_matched_update_all()
        update.execute(self._table(np.array(positions), samples))


class _Joined:
    """Cuts out a sample only when it is asked for, as zagged's Samples does."""

    def __init__(self, values, offsets):
        self.values, self.offsets = values, offsets - offsets[0]

    def __len__(self):
        return len(self.offsets) - 1

    def __getitem__(self, i):
        return self.values[self.offsets[range(len(self))[i]] : self.offsets[i + 1]]


class Zarr:
    """A flat array in chunks of 1 MB, and an array of offsets. It does not sync to disk."""

    def __init__(self, location):
        self.location = location

    def _store(self, writable):
        return self.location

    def _commit(self):
        pass

    def ingest(self, samples):
        import zarr

        group = zarr.create_group(self._store(True))
        offsets = boundaries(np.array([len(sample) for sample in samples]))
        group.create_array("x", data=np.concatenate(samples), chunks=(65536, 4), compressors=None)
        group.create_array("offsets", data=offsets, compressors=None)
        self._commit()

    def open(self):
        import zarr

        group = zarr.open_group(self._store(False), mode="r")
        self.values, self.offsets = group["x"], group["offsets"][:].tolist()

    def one(self, i):
        return self.values[self.offsets[i] : self.offsets[i + 1]]

    def many(self, positions):
        return [self.one(i) for i in positions]

    def scan(self):
        for start in range(0, self.values.shape[0], 16 * 65536):
            yield self.values[start : start + 16 * 65536]


class Icechunk(Zarr):
    def _store(self, writable):
        import icechunk

        icechunk.set_logs_filter("error")
        storage = icechunk.local_filesystem_storage(str(self.location))
        repo = icechunk.Repository.open_or_create(storage)
        self.session = repo.writable_session("main") if writable else repo.readonly_session("main")
        return self.session.store

    def _commit(self):
        self.session.commit("Write")

    def update(self, positions, samples):
        import zarr

        values = zarr.open_array(self._store(True), path="x")
        for i, sample in zip(positions, samples, strict=True):
            values[self.offsets[i] : self.offsets[i + 1]] = sample
        self._commit()


def check_equal(found, expected) -> None:
    if len(found) != len(expected) or not all(map(np.array_equal, found, expected)):
        raise AssertionError("a store returned other samples than it was given")


def check_scan(store, flat: np.ndarray) -> None:
    done = 0
    for part in store.scan():
        check_equal([part], [flat[done : done + len(part)]])
        done += len(part)
    check_equal([done], [len(flat)])
