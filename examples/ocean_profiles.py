"""Made-up ocean profiles: a mean per profile, stored beside its inputs, and a section plot."""

import tempfile

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import zagged
import zagged.xarray  # adds the .zagged accessor


def profiles(count: int):
    rng = np.random.default_rng(0)
    for latitude in np.sort(rng.uniform(-65, 65, count)):
        depth = np.arange(0, rng.uniform(300, 1500), 10)
        surface = 27 * np.cos(np.radians(latitude)) ** 2
        temp = 2 + surface * np.exp(-depth / 400) + rng.normal(0, 0.2, len(depth))
        yield {"temp": temp, "depth": depth, "latitude": latitude}


with tempfile.TemporaryDirectory() as folder:
    repo = zagged.create(folder)
    with repo.transaction("Add profiles") as tx:
        ds = tx.create_dataset(row_dim="profile")
        ds.create_tensor("temp", "f4", {"level": None}, attrs={"units": "degC"})
        ds.create_tensor("depth", "f4", {"level": None}, attrs={"units": "m"})
        ds.create_tensor("latitude", "f8", {})
        ds.extend(profiles(400))

    with repo.transaction("Add each profile's mean") as tx:
        ragged = tx.dataset().to_xarray("ragged", chunks={})
        zagged.write(ragged.zagged.mean("temp").rename("mean_temp"), tx)

    print(repo.snapshot().dataset())
    data = xr.open_zarr(repo.snapshot().store("ragged")).load()

figure = Figure(figsize=(9, 6), layout="constrained")
top, section = figure.subplots(2, sharex=True, height_ratios=(1, 3))
top.plot(data.latitude, data.mean_temp, ".")
top.set_ylabel("profile mean (°C)")
points = section.scatter(data.zagged.broadcast("latitude"), data.depth, 4, data.temp, cmap="magma")
section.set(xlabel="latitude", ylabel="depth (m)", ylim=(1500, 0))
figure.colorbar(points, label="temperature (°C)")
figure.savefig("ocean_profiles.png")
print("Wrote ocean_profiles.png")
