import warnings

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import zagged
import zagged.xarray

pytestmark = pytest.mark.parametrize("view", ["padded", "ragged"])

LOOPS = {
    "count": lambda x: np.isfinite(x).sum(),
    "sum": np.nansum,
    "mean": np.nanmean,
    "std": np.nanstd,
    "min": lambda x: np.nanmin([*x, np.nan]),
    "max": lambda x: np.nanmax([*x, np.nan]),
}


def opened(repo, view, **options):
    return xr.open_zarr(repo.snapshot().store(view, chunks={"sample": 3, "level": 4}), **options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("chunks", [None, {}])
def test_reductions_equal_a_loop_over_rows(repo, profiles, view, chunks):
    ds = opened(repo, view, chunks=chunks)
    for how, loop in LOOPS.items():
        result = getattr(ds.zagged, how)()
        assert dask.is_dask_collection(result.temp) == (chunks is not None)
        assert_allclose(result.temp, [loop(temp.astype("f8")) for temp in profiles], atol=1e-12)
        assert_array_equal(result.lat, range(8))
    assert_array_equal(ds.zagged.count("flag"), [3, 0, 7, 1, 0, 2, 9, 4])


@pytest.mark.parametrize("rows", [[5, 0, 5], slice(3, 6), np.arange(8) < 2, []])
def test_selected_rows_bring_their_observations(repo, profiles, view, rows):
    picked = opened(repo, view).zagged.select(rows)
    expected = [profiles[i] for i in np.arange(8)[rows]]
    lengths = [len(temp) for temp in expected]
    assert picked.sizes["level"] == (sum(lengths) if view == "ragged" else max(lengths, default=0))
    assert dask.is_dask_collection(picked.temp)
    for i, temp in enumerate(expected):
        assert_array_equal(picked.zagged.row(i).temp, temp, strict=True)


def test_a_row_variable_is_spread_over_observations(repo, profiles, view):
    spread = opened(repo, view).zagged.broadcast("lat")
    assert dask.is_dask_collection(spread)
    values = spread.values[np.isfinite(spread.values)]
    assert_array_equal(values, np.repeat(np.arange(8), [len(temp) for temp in profiles]))


@pytest.mark.parametrize(
    ("file", "name", "options"),
    [
        ("cyclone_tracks_contiguous.nc", "latitude", {}),
        ("argo_2901623_prof.nc", "TEMP", {"rows": "N_PROF", "ragged": "N_LEVELS"}),
    ],
)
def test_means_of_real_files_equal_a_loop(repo, data, view, file, name, options):
    with repo.transaction() as tx:
        zagged.ingest(data / "ragged" / file, tx, **options)
    with (
        warnings.catch_warnings(action="ignore"),
        xr.open_dataset(data / "ragged" / file) as source,
    ):
        values = source[name].values.astype("f8")
        rows = values if options else np.split(values, np.cumsum(source.NUM_PTS.values)[:-1])
    ds = xr.open_dataset(repo.url, view=view, chunks={})
    assert_allclose(ds.zagged.mean(name), [np.nanmean(row) for row in rows], rtol=1e-12)
