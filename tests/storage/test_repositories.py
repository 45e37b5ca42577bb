"""Whole repositories on each storage: races, restarts, and what an operation costs in requests."""

import pickle
import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster

import zagged
from tests.storage.helpers import forked
from zagged.errors import NoRepositoryError, ReadOnlyError, StorageError
from zagged.storage import bucket, open_storage

MB = 1 << 20


def profiles(count, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random((length, 4), "f4") for length in rng.integers(10, 500, count)]


def filled(url, options, samples):
    repo = zagged.create(url, storage_options=options)
    with repo.transaction("Fill") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("x", dtype="f4", dims={"level": None, "part": 4}, compression=None)
        ds.extend({"x": samples})
    return repo


def cold(url, options, tensor="x"):
    return zagged.open(url, storage_options=options).snapshot().dataset()[tensor]


def same(got, expected):
    return all(np.array_equal(a, b) for a, b in zip(got, expected, strict=True))


def test_an_empty_location_holds_no_repository(location):
    with pytest.raises(NoRepositoryError):
        zagged.open(location[0], storage_options=location[1]).snapshot()


def test_samples_come_back_after_a_reopen_a_pickle_and_a_fork(location):
    samples = profiles(300)
    filled(*location, samples)
    tensor = cold(*location)
    assert same(pickle.loads(pickle.dumps(tensor))[:], samples)
    assert same([tensor[7]], [samples[7]])
    assert forked(lambda i: same(tensor[i::2], samples[i::2]), 2) == [True, True]


@pytest.fixture(scope="module")
def cluster():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", scheduler_kwargs=quiet) as running,
        Client(running, set_as_default=False) as client,
    ):
        yield client


def test_a_dask_worker_reads_and_writes(location, cluster):
    samples, storage = profiles(50), open_storage(*location)
    filled(*location, samples)
    assert same(cluster.gather(cluster.map(cold(*location).get, [3, 40])), samples[3::37])
    assert cluster.submit(storage.create, "staging/t/k/0", b"written").result()
    assert storage.get("staging/t/k/0") == b"written"


def test_no_secret_is_stored_or_shown(minio, postgres):
    for server, secret in [(minio, minio.secret), (postgres, postgres.password)]:
        location = server.location()
        repo, storage = filled(*location, profiles(3)), open_storage(*location)
        stored = b"".join(storage.get(item.name) for item in storage.list(""))
        assert secret.encode() not in stored
        assert secret not in repr([repo, repo.snapshot(), repo.snapshot().dataset()])


def test_commits_that_race_on_their_own_branches_all_land_with_distinct_ids(location):
    repo = filled(*location, [])

    def commit(i):
        for n in range(3):
            tx = repo.transaction(f"{i}.{n}", branch=f"b{i}" if n else "main")
            tx.dataset().append({"x": np.full((300, 4), 10 * i + n, "f4")})
            tx.commit(branch=f"b{i}")

    forked(commit, 4)
    datasets = [repo.snapshot(f"b{i}").dataset() for i in range(4)]
    values = [[sample[0, 0] for sample in ds["x"][:]] for ds in datasets]
    assert values == [[10 * i + n for n in range(3)] for i in range(4)]
    assert len({int(row_id) for ds in datasets for row_id in ds.ids}) == 12


def test_racing_commits_all_land(location):
    repo = filled(*location, [])

    def commit(i):
        ids = []
        for n in range(3):
            with repo.transaction(f"{i}.{n}") as tx:
                tx.dataset().append({"x": np.full((300, 4), 10 * i + n, "f4")})
            ids.append(tx.commit_id)
        return ids

    returned = {commit_id for ids in forked(commit, 4) for commit_id in ids}
    values = sorted(int(sample[0, 0]) for sample in cold(*location)[:])
    assert values == [10 * i + n for i in range(4) for n in range(3)]
    assert returned < {commit.id for commit in repo.log()}


@pytest.mark.parametrize("kind", ["minio", "postgres"])
def test_a_server_that_restarts_during_a_commit_loses_nothing(request, monkeypatch, kind):
    server, samples = request.getfixturevalue(kind), profiles(200)
    url, options = server.location()
    storage = open_storage(url, options | {"retries": 1})
    repo = filled(storage, None, samples[:100])
    tx = repo.transaction("Interrupted")
    tx.dataset().extend({"x": samples[100:]})

    def stop_before_the_swap(token, data):
        monkeypatch.undo()
        server.stop()
        return storage.swap_root(token, data)

    monkeypatch.setattr(storage, "swap_root", stop_before_the_swap)
    try:
        with pytest.raises((zagged.CommitUnknownError, StorageError)):
            tx.commit()
    finally:
        server.start()
    assert same(cold(url, options)[:], samples[:100])
    tx.commit()
    assert same(cold(url, options)[:], samples)


@pytest.mark.parametrize("kind", ["minio", "postgres"])
def test_retries_carry_a_commit_over_a_restart(request, kind):
    server, samples = request.getfixturevalue(kind), profiles(200)
    url, options = server.location()
    tx = filled(url, options | {"retries": 12}, samples[:100]).transaction("Patient")
    tx.dataset().extend({"x": samples[100:]})
    server.stop()
    restart = threading.Thread(target=server.start)
    restart.start()
    try:
        tx.commit()
    finally:
        restart.join()
    assert same(cold(url, options)[:], samples)


def test_a_commit_happens_once_whichever_answer_is_lost(minio, proxy):
    location, samples = minio.location(proxy.endpoint), profiles(6)
    repo = filled(*location, [])
    for lost, sample in enumerate(samples, 1):
        proxy.reset()
        proxy.fault = lambda request, lost=lost: "drop" if len(proxy.requests) == lost else None
        with repo.transaction(f"Lose answer {lost}") as tx:
            tx.dataset().append({"x": sample})
    assert same(cold(*location)[:], samples)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_served_folder_is_read_and_refuses_commits(http, ranges):
    samples, http.ranges = profiles(300), ranges
    filled(http.folder / "repo", None, samples)
    tensor = cold(f"{http.url}/repo", None)
    assert same(tensor[[250, 3]], [samples[250], samples[3]])
    assert same(tensor[:], samples)
    with pytest.raises(ReadOnlyError):
        zagged.open(f"{http.url}/repo").transaction("Change")
    with pytest.raises(NoRepositoryError):
        zagged.open(f"{http.url}/elsewhere").snapshot()


@pytest.fixture(scope="module")
def million(minio):
    location = minio.location()
    values = np.random.default_rng(0).random((1_000_000, 20), "f4")
    with zagged.create(location[0], storage_options=location[1]).transaction("Fill") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("x", dtype="f4", dims={"level": None}, compression=None)
        ds.extend({"x": values})
    return location[0], values


def test_one_sample_of_a_million_takes_8_requests_cold_and_3_after(million, minio, proxy):
    url, values = million
    tensor = cold(url, minio.options(proxy.endpoint))
    assert np.array_equal(tensor[654_321], values[654_321])
    assert len(proxy.requests) <= 8
    assert proxy.received < MB
    for row in np.random.default_rng(0).integers(len(values), size=10):
        proxy.reset()
        assert np.array_equal(tensor[row], values[row])
        assert len(proxy.requests) <= 3
    assert {request.method for request in proxy.requests} == {"GET"}


def test_a_small_commit_takes_6_requests(minio, proxy, monkeypatch):
    repo = filled(*minio.location(proxy.endpoint), profiles(100))
    monkeypatch.setattr(bucket, "_trusted", set())  # as in a process that has not written yet
    for sample in profiles(2):
        proxy.reset()
        with repo.transaction("One more") as tx:
            tx.dataset().append({"x": sample})
        assert len(proxy.requests) <= 6, proxy.requests


def test_a_scan_takes_a_request_per_several_megabytes(minio, proxy):
    (url, options), samples = minio.location(), profiles(20_000)
    size = sum(sample.nbytes for sample in samples)
    filled(url, options, samples)
    for scan in (
        lambda tensor: tensor[:],
        lambda tensor: (s for i in range(0, len(tensor), 1000) for s in tensor[i : i + 1000]),
        iter,
    ):
        tensor = cold(url, minio.options(proxy.endpoint))
        proxy.reset()
        assert same(scan(tensor), samples)
        assert len(proxy.requests) <= size / (2 * MB), proxy.requests
        assert proxy.received < 1.1 * size


def test_a_crop_fetches_only_its_tiles(minio, proxy):
    url, options = minio.location()
    image = np.random.default_rng(0).integers(256, size=(4096, 4096), dtype="u1")
    with zagged.create(url, storage_options=options).transaction("Slide") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("x", "u1", {"y": None, "x": None}, tile=(256, 256), compression=None)
        ds.append({"x": image})
    tensor = cold(url, minio.options(proxy.endpoint))
    tensor[0, :1, :1]
    proxy.reset()
    assert np.array_equal(tensor[0, 1000:1100, 2000:2100], image[1000:1100, 2000:2100])
    assert 4 * 256 * 256 <= proxy.received < 4.5 * 256 * 256
