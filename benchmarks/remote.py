"""An object store.

The ragged workload and the field in small chunks, on MinIO over loopback, directly and behind a
proxy that holds each request for 20 ms. Every round opens the store anew, so no data is cached.
The first batch of 256 reads also fetches each library's index. Zarr reads through obstore.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import icechunk
import numpy as np
import xarray as xr
import zarr
from obstore.store import S3Store

import zagged
from benchmarks import grids
from benchmarks.harness import Result, faster, race, timed
from benchmarks.ragged import COUNT, medians
from benchmarks.ragged_stores import Lance, Zagged, check_equal, check_scan, make_samples
from tests.storage.loopback import Minio
from tests.storage.proxy import delayed


class Clients:
    """Each library's way to one endpoint of the server."""

    def __init__(self, minio: Minio, endpoint: str):
        self.bucket, self.options = minio.bucket, minio.options(endpoint)
        self.keys = {"access_key_id": minio.key, "secret_access_key": minio.secret}
        self.keys["region"], self.endpoint = "us-east-1", endpoint
        self.grid = f"s3://{minio.bucket}/grid"
        lance = self.keys | {"endpoint": endpoint, "allow_http": "true"}
        self.ragged = {
            "zagged": Zagged(f"s3://{minio.bucket}/zagged", self.options),
            "Lance": Lance(f"s3://{minio.bucket}/lance", lance),
        }

    def zarr(self, read_only: bool):
        options = {"endpoint": self.endpoint, "client_options": {"allow_http": True}}
        store = S3Store(self.bucket, prefix="zarr", **self.keys, **options)
        return zarr.storage.ObjectStore(store, read_only=read_only)

    def icechunk(self):
        options = {"endpoint_url": self.endpoint, "allow_http": True, "force_path_style": True}
        storage = icechunk.s3_storage(bucket=self.bucket, prefix="ice", **self.keys, **options)
        return icechunk.Repository.open_or_create(storage)


def run(work: Path) -> Iterator[Result]:
    icechunk.set_logs_filter("error")
    samples, field = list(make_samples(COUNT)), grids.make_field()
    encoding = {"t": {"chunks": grids.SMALL}}
    with Minio() as minio, delayed(minio.port, 0.02) as slow:
        direct = Clients(minio, minio.endpoint)
        for store in direct.ragged.values():
            store.ingest(samples)
            store.open()
            check_scan(store, np.concatenate(samples))
        with zagged.create(direct.grid, direct.options).transaction("Write") as tx:
            zagged.write(field, tx, encoding=encoding)
        field.to_zarr(direct.zarr(False), encoding=encoding, consolidated=False)
        session = direct.icechunk().writable_session("main")
        field.to_zarr(session.store, encoding=encoding, consolidated=False)
        session.commit("Write")
        yield from compare("MinIO", direct, samples, field)
        yield from compare("MinIO + 20 ms", Clients(minio, slow), samples, field)


def compare(where: str, clients: Clients, samples: list, field: xr.Dataset) -> Iterator[Result]:
    rng = np.random.default_rng(1)

    def many(_, store, batches):
        store.open()
        for positions in rng.integers(0, COUNT, (batches, 256)).tolist():
            seconds, found = timed(lambda: store.many(positions))  # noqa: B023
            check_equal(found, [samples[i] for i in positions])
        return seconds

    def scan(_, store):
        seconds, length = timed(lambda: store.open() or sum(map(len, store.scan())))
        check_equal([length], [sum(map(len, samples))])
        return seconds

    for name, measure, rounds in (
        ("256 random reads, first batch", partial(many, batches=1), 15),
        ("256 random reads, second batch", partial(many, batches=2), 15),
        ("Scan", scan, 5),
    ):
        yield Result(
            f"{name}, {where}", "s", medians(clients.ragged, measure, rounds), [faster("Lance")]
        )
    openers = {
        "zagged": lambda: xr.open_dataset(
            clients.grid, engine="zagged", storage_options=clients.options, chunks={}
        ),
        "Zarr": lambda: xr.open_zarr(clients.zarr(True), consolidated=False),
        "Icechunk": lambda: xr.open_zarr(clients.icechunk().readonly_session("main").store),
    }
    readers = {
        name: lambda opener=opener: grids.mean_of(opener()) for name, opener in openers.items()
    }
    readers["zagged"]()  # imports
    times = race(readers, grids.mean_checker(field), 1, warm_up=False)
    targets = [faster("Zarr", 10), faster("Icechunk", 10)]
    yield Result(f"Mean of small chunks through the engine, {where}", "s", times, targets)
