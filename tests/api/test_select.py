import pickle

import numpy as np
import pytest

import zagged

PROFILES = [None if i == 3 else np.arange(i, dtype="f4") + i for i in range(12)]
KEYS = [
    slice(2, 7),
    slice(None, None, -3),
    [11, 0, 0, -2, 3],
    np.arange(12) % 4 == 1,
    [],
    slice(0),
]


def lists(samples):
    return [None if sample is None else sample.tolist() for sample in samples]


@pytest.fixture
def ds(repo):
    with repo.transaction("Fill") as tx:
        ds = tx.create_dataset(attrs={"title": "floats"})
        ds.create_tensor("n", dtype="i8", dims={})
        ds.create_tensor("temp", dtype="f4", dims={"level": None})
        ds.extend({"n": np.arange(12), "temp": PROFILES})
    return repo.snapshot().dataset()


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_selection_has_the_rows_that_numpy_picks(ds, key):
    rows = np.arange(12)[key]
    expected = lists(PROFILES[i] for i in rows)
    for part in (ds.select(key), pickle.loads(pickle.dumps(ds.select(key)))):
        assert len(part) == len(rows) and part.attrs["title"] == "floats"
        assert part.ids.tolist() == ds.ids[rows].tolist()
        assert part["n"][:].stack().tolist() == rows.tolist()
        assert lists(part["temp"][:]) == expected
        assert lists(part["temp"][i] for i in range(len(part))) == expected
        assert lists(row["temp"] for row in part) == expected


def test_bounds_are_the_selections_own(ds):
    assert ds.select([5, 3, 2])["temp"].bounds == ((2,), (5,))
    assert ds.select([4, 4])["temp"].shape == (2, None)


def test_selections_nest(ds):
    part = ds.select(slice(None, None, -1)).select([1, 5], tensors=["n"])
    assert [row["n"] for row in part] == [10, 6] and list(part.tensors) == ["n"]
    with pytest.raises(KeyError, match="temp"):
        part["temp"]


def test_wrong_rows_and_tensors_raise(ds):
    for rows in ([12], [True, False], [0.5]):
        with pytest.raises(IndexError):
            ds.select(rows)
    with pytest.raises(KeyError, match="salt"):
        ds.select([0], tensors=["salt"])


def test_a_selection_is_read_only_and_copies_nothing(ds, tmp_path):
    before = {path: path.stat().st_size for path in tmp_path.rglob("*")}
    part = pickle.loads(pickle.dumps(ds.select([7, 1])))
    with pytest.raises(zagged.ReadOnlyError):
        part["n"][0] = 1
    with pytest.raises(zagged.ReadOnlyError):
        part.append({"n": 1})
    assert {path: path.stat().st_size for path in tmp_path.rglob("*")} == before


def test_a_selection_in_a_transaction_stays_as_it_was_and_can_be_copied(ds, repo):
    with repo.transaction("Repeat two rows") as tx:
        live = tx.dataset()
        part = live.select([7, 1])
        live["n"][7] = -1
        live.extend(part)
    assert repo.snapshot().dataset()["n"][-2:].stack().tolist() == [7, 1]


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_selection_in_xarray(ds, chunks):
    padded = ds.select([4, 3, 2]).to_xarray(chunks=chunks)
    nan = np.nan
    np.testing.assert_array_equal(padded["temp"], [[4, 5, 6, 7], [nan] * 4, [2, 3, nan, nan]])
    ragged = ds.select([4, 3, 2], ["temp"]).to_xarray("ragged", chunks=chunks)
    assert ragged["temp"].values.tolist() == [4, 5, 6, 7, 2, 3] and "n" not in ragged


def test_selections_in_one_dask_graph_stay_apart(ds):
    first, second = (ds.select(rows)["n"].to_dask() for rows in ([1, 2], [9, 5]))
    assert (second - first).compute().tolist() == [8, 3]
