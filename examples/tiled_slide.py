"""A 40,000 x 40,000 slide beside small crops: write a part, edit a region, compare versions."""

import tempfile

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import zagged


def tissue(height: int, width: int) -> np.ndarray:
    y, x = np.ogrid[:height, :width]
    cells = np.sin(y / 17 + np.cos(x / 41)) * np.sin(x / 19 + np.cos(y / 37))
    return (np.array([235, 200, 225]) - cells[..., None].clip(0) * [130, 160, 70]).astype("u1")


with tempfile.TemporaryDirectory() as folder:
    repo = zagged.create(folder)
    with repo.transaction("Scan") as tx:
        ds = tx.create_dataset()
        slides = ds.create_tensor("slide", "u1", kind="image.rgb", tile=(512, 512))
        ds.extend({"slide": [tissue(200, 200), tissue(150, 240), None]})
        slides.allocate(2, (40_000, 40_000, 3))  # takes no space until it is written
        slides[2, 20_000:22_000, 10_000:12_000] = tissue(2000, 2000)

    with repo.transaction("Blank out a fold") as tx:
        tx.dataset()["slide"][2, 20_300:20_500, 10_250:10_700] = 255
    print(repo.snapshot().dataset(), repo.diff("main~1", "main"), sep="\n\n")

    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, ref in zip(figure.subplots(1, 2), ("main~1", "main"), strict=True):
        row = xr.open_zarr(repo.snapshot(ref).store("samples"), group="2")
        crop = row.slide[19_900:20_900, 9_900:10_900]  # reads only the tiles under it
        axes.imshow(crop, extent=(9_900, 10_900, 20_900, 19_900))
        axes.set_title(f"{ref}: {row.attrs['zagged_message']}")
figure.savefig("tiled_slide.png")
print("Wrote tiled_slide.png")
