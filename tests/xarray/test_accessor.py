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


def test_rows_picked_with_isel_never_get_another_rows_observations(repo, profiles, view):
    ds = opened(repo, view).isel(sample=[6, 7])
    if view == "padded":
        assert_array_equal(ds.zagged.row(1).temp, profiles[7])
        return
    for call in (lambda: ds.zagged.row(1), lambda: ds.zagged.broadcast("lat"), ds.zagged.mean):
        with pytest.raises(ValueError, match=r"Select rows with \.zagged\.select"):
            call()


def test_times_and_images_are_reduced_without_their_padding(repo, view):
    with repo.transaction() as tx:
        ds = tx.create_dataset()
        ds.create_tensor("when", "M8[s]", {"level": None})
        ds.create_tensor("image", kind="image")
        ds.append({"when": np.array([2, 4], "M8[s]"), "image": np.full((1, 2, 3), 7, "u1")})
        ds.append({"when": np.array([], "M8[s]"), "image": np.full((3, 1, 3), 9, "u1")})
    ds = opened(repo, view)
    assert_array_equal(ds.zagged.mean("when"), np.array([3, "NaT"], "M8[s]"))
    assert_array_equal(ds.zagged.max("when"), np.array([4, "NaT"], "M8[s]"))
    assert np.unique(ds.zagged.min("image")).tolist() == [7, 9]


def test_a_selection_renumbers_the_rows_of_its_observations(view):
    ds = xr.Dataset(
        {
            "n": ("row", [2, 1, 3], {"sample_dimension": "obs"}),
            "owner": ("obs", [0, 0, 1, 2, 2, 2], {"instance_dimension": "row"}),
        }
    )
    rows = [2, 1] if view == "ragged" else slice(None, 0, -1)
    assert ds.zagged.select(rows).owner.values.tolist() == [0, 0, 0, 1]
