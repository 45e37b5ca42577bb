import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture
def tx(repo):
    transaction = repo.transaction("Write")
    yield transaction
    transaction.abort()


@pytest.fixture
def grid():
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "sst": (
                ("time", "lat", "lon"),
                rng.normal(size=(12, 6, 8)).astype("f4"),
                {"units": "K"},
            ),
            "count": ("time", np.arange(12, dtype="u1")),
            "ship": ("time", np.array(list("abcdefghijkl"))),
            "land": (("lat", "lon"), rng.random((6, 8)) > 0.5),
        },
        {
            "time": pd.date_range("2020-01-01", periods=12),
            "lat": np.arange(6.0),
            "lon": np.arange(8.0),
        },
        {"title": "A grid"},
    )


@pytest.fixture
def profiles(repo):
    """A committed dataset, and its temperatures as a list."""
    rng = np.random.default_rng(1)
    temps = [rng.normal(size=n).astype("f4") for n in (3, 0, 7, 1, 5, 2, 9, 4)]
    temps[2][1] = np.nan
    with repo.transaction("Profiles") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("temp", "f4", {"level": None}, attrs={"coordinates": "lat"})
        ds.create_tensor("flag", "i1", {"level": None})
        ds.create_tensor("lat", "f8", {})
        flags = [None if i == 4 else np.arange(len(t)) for i, t in enumerate(temps)]
        ds.extend({"temp": temps, "flag": flags, "lat": np.arange(8.0)})
    return temps
