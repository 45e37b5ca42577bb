"""On a dask cluster: write a made-up field as daily maps, and rechunk it into time series."""

import tempfile

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client
from matplotlib.figure import Figure

import zagged


def field(days: int = 365) -> xr.Dataset:
    time = xr.DataArray(pd.date_range("2025-01-01", periods=days), dims="time")
    lat = xr.DataArray(np.arange(-59, 60, 2), dims="lat")
    noise = dask.array.random.default_rng(0).normal(size=(days, 60, 120), chunks=(30, -1, -1))
    season = np.cos(2 * np.pi * (time.dt.dayofyear - 200) / 365)
    sst = 25 - abs(lat) / 3 + season * lat / 8 + xr.DataArray(noise, dims=("time", "lat", "lon"))
    sst = sst.transpose("time", "lat", "lon").astype("f4")
    return xr.Dataset({"sst": sst}, {"time": time, "lat": lat})


def main(folder: str) -> None:
    repo = zagged.create(folder)
    with repo.transaction("Daily maps") as tx:
        zagged.write(field(), tx, encoding={"sst": {"chunks": (1, 60, 120)}})
    with repo.transaction("Time series") as tx:
        tx.rechunk("", {"time": -1, "lat": 10, "lon": 10}, max_mem="64MB")

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    maps, series = (xr.open_dataset(folder, ref=ref, chunks={}).sst for ref in ("main~1", "main"))
    maps.isel(time=200).plot(ax=left)
    series.isel(lat=[5, 30, 55], lon=0).plot.line(ax=right, x="time")
    left.set_title(f"main~1, chunks {maps.encoding['chunks']}")
    right.set_title(f"main, chunks {series.encoding['chunks']}")
    figure.savefig("rechunk_cluster.png")
    print("Equal values in both versions:", maps.equals(series))
    print("Wrote rechunk_cluster.png")


if __name__ == "__main__":
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(n_workers=2, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet),
    ):
        main(folder)
