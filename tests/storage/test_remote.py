"""What planned reads cost, counted in front of MinIO."""

import random
import threading
import tracemalloc

import pytest

from tests.storage.helpers import noise, read_many
from zagged.errors import StorageError
from zagged.storage import open_storage
from zagged.storage.ranges import merge, split
from zagged.storage.remote import RemoteStorage

MB = 1 << 20
SIZE = 32 * MB


@pytest.fixture(scope="module")
def stored(minio):
    url, options = minio.location()
    data = noise(SIZE)
    for name in ("packs/a", "packs/b"):
        open_storage(url, options).create(name, data)
    return url, data


@pytest.fixture
def pack(stored):
    return stored[1]


@pytest.fixture
def storage(stored, minio, proxy):
    return open_storage(stored[0], minio.options(proxy.endpoint))


def asked(proxy):
    """The bytes of the packs that were requested."""
    return sum(max(min(r.range[1], SIZE) - r.range[0], 0) for r in proxy.requests)


def test_a_cold_read_fetches_its_range_and_a_warm_one_nothing(storage, proxy, pack):
    for _ in range(2):
        assert storage.read("packs/a", 5000, 4000) == pack[5000:9000]
    assert [request.range for request in proxy.requests] == [(5000, 9000)]
    storage.forget()
    storage.read("packs/a", 5000, 4000)
    assert len(proxy.requests) == 2


def test_only_packs_are_cached(bucket, proxy):
    bucket.create("staging/t/k/0", b"pointer")
    proxy.reset()
    assert [bucket.read("staging/t/k/0", 0, 5) for _ in range(2)] == [b"point"] * 2
    assert len(proxy.requests) == 2


def test_near_ranges_share_a_request_and_far_ones_do_not(storage, proxy, pack):
    starts = [9 * MB, 30_000, 0, 9 * MB + 2000, 10_000, 20 * MB]
    got = read_many(storage, [("packs/a", start, 1000) for start in starts])
    assert got == [pack[start : start + 1000] for start in starts]
    assert sorted(request.range for request in proxy.requests) == [
        (0, 31_000),
        (9 * MB, 9 * MB + 3000),
        (20 * MB, 20 * MB + 1000),
    ]


def test_gaps_that_were_fetched_for_one_batch_serve_the_next(storage, proxy, pack):
    for first, stop in ((20_000, MB), (2000, MB + 20_000)):
        sizes = dict.fromkeys(range(first, stop, 10_000), 2000) | {first: 9000}
        found = read_many(storage, [("packs/a", start, size) for start, size in sizes.items()])
        assert found == [pack[start : start + size] for start, size in sizes.items()]
    # A margin past the second batch is fetched ahead, and may or may not have been asked for yet.
    assert sum(request.range[0] < MB + 22_000 for request in proxy.requests) == 1


def test_a_huge_range_is_split(storage, proxy, pack):
    assert storage.read("packs/a", 0, SIZE) == pack
    assert (len(proxy.requests), asked(proxy)) == (4, SIZE)


@pytest.mark.parametrize("step", [4096, 300_000, 3 * MB])
def test_a_scan_among_small_reads_costs_a_request_per_several_megabytes(storage, proxy, pack, step):
    rng, pages = random.Random(0), 0
    for name in ("packs/a", "packs/b"):
        for start in range(0, SIZE, step):
            assert storage.read(name, start, min(step, SIZE - start)) == pack[start : start + step]
            if start % (2 * MB) < step:
                storage.read(name, rng.randrange(SIZE - 99), 99)
                pages += 1
    scanning = [r for r in proxy.requests if r.range[1] - r.range[0] != 99]
    assert len(scanning) <= 2 * SIZE / (3 * MB)
    assert asked(proxy) <= 2 * SIZE + 99 * pages


def test_two_scans_of_one_pack_are_both_read_ahead(storage, proxy, pack):
    for offset in range(0, 8 * MB, 8192):
        for start in (offset, 20 * MB + offset):
            assert storage.read("packs/a", start, 8192) == pack[start : start + 8192]
    assert len(proxy.requests) <= 24


def test_announced_ranges_are_fetched_once_and_within_the_cache(stored, minio, proxy, pack):
    storage = open_storage(stored[0], minio.options(proxy.endpoint) | {"cache_size": 32 * MB})
    coming = [("packs/b", MB, 2 * MB), ("packs/b", 2 * MB + 9, 3 * MB), ("packs/a", 0, SIZE)]
    storage.prefetch(coming)
    storage.prefetch(coming)
    assert storage.read("packs/b", MB + 5, 2 * MB - 5) == pack[MB + 5 : 3 * MB]
    assert storage.read("packs/a", 0, 10 * MB) == pack[: 10 * MB]
    assert (len(proxy.requests), asked(proxy)) == (6, 12 * MB)


def test_random_reads_start_no_read_ahead(storage, proxy):
    for block in random.Random(0).sample(range(SIZE // 4096), 100):
        storage.read("packs/a", block * 4096, 4096)
    assert (len(proxy.requests), asked(proxy)) == (100, 100 * 4096)


def test_a_failed_read_ahead_fails_no_later_read(stored, minio, proxy, pack):
    storage = open_storage(stored[0], minio.options(proxy.endpoint) | {"retries": 0})
    proxy.fault = lambda request: "refuse" if request.range[1] - request.range[0] > 1000 else None
    assert b"".join(storage.read("packs/a", i * 1000, 1000) for i in range(8)) == pack[:8000]
    assert any(proxy.fault(request) for request in proxy.requests)


def test_retries_are_bounded(storage, proxy, pack, no_pauses):
    proxy.fault = lambda request: {1: "refuse", 2: "drop"}.get(len(proxy.requests))
    assert storage.read("packs/a", 0, 10) == pack[:10]
    proxy.reset()
    proxy.fault = lambda request: "refuse"
    with pytest.raises(StorageError, match=r"keeps failing \(HTTP 503\)"):
        storage.read("packs/a", 10, 10)
    assert len(proxy.requests) == 7


class Zeros(RemoteStorage):
    """Endless objects, whose requests all call `visit`."""

    get = create = list = delete = read_root = swap_root = None
    visit = staticmethod(lambda: None)

    def _fetch(self, name, start, stop):
        self.visit()
        return bytes(stop - start), None

    def _explain(self, error):
        return error


def test_a_hundred_requests_are_in_flight_at_once():
    storage = Zeros("zeros://", {})
    storage.visit = threading.Barrier(100, timeout=20).wait
    ranges = [("packs/a", i * MB, 10) for i in range(100)]
    assert read_many(storage, ranges) == [bytes(10)] * 100


@pytest.mark.parametrize("step", [20_000, 2 * MB], ids=["scan", "random"])
def test_the_cache_keeps_to_its_size(step):
    storage = Zeros("zeros://", {"cache_size": 4 * MB})
    tracemalloc.start()
    try:
        for i in range(1500):
            storage.read("packs/a", i * step, 20_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert MB < peak < 5 * MB


def test_any_plan_fills_every_buffer():
    rng, data = random.Random(0), noise(300)
    for _ in range(300):
        starts = [rng.randrange(200) for _ in range(rng.randint(1, 8))]
        requests = [("a", a, memoryview(bytearray(rng.randint(1, 100)))) for a in starts]
        most = rng.randint(1, 80)
        for span in merge(requests, gap=rng.randrange(20)):
            for start, stop in split(span.start, span.stop, most):
                assert 0 < stop - start <= most
                span.fill(start, memoryview(data)[start:stop])
        assert all(buffer == data[a : a + len(buffer)] for _, a, buffer in requests)
