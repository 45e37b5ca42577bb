"""Made-up images of every size: labels are fixed on two branches while main grows, then merged."""

import tempfile

import numpy as np
from matplotlib.figure import Figure

import zagged

rng = np.random.default_rng(0)


def picture(shape: str) -> np.ndarray:
    height, width = rng.integers(40, 90, 2)
    y, x = np.abs(np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j])
    distance = {"disc": np.hypot(y, x), "square": np.maximum(y, x), "diamond": y + x}[shape]
    return np.where(distance[..., None] < 0.75, rng.integers(0, 200, 3), 240).astype("u1")


truth = ["disc", "square", "diamond", "square", "disc", "diamond"]
given = ["disc", "disc", "square", "square", "disc", "square"]

with tempfile.TemporaryDirectory() as folder:
    repo = zagged.create(folder)
    with repo.transaction("First images") as tx:
        ds = tx.create_dataset()
        ds.create_tensor("image", kind="image.rgb", compression="png")
        ds.create_tensor("label", kind="label")
        ds.extend({"image": map(picture, truth), "label": given})
    repo.create_tag("v1")

    for branch, rows in (("squares", [1]), ("diamonds", [2, 5])):
        repo.create_branch(branch)
        with repo.transaction(f"Relabel the {branch}", branch=branch) as tx:
            tx.dataset()["label"][rows] = [truth[row] for row in rows]
    with repo.transaction("More images") as tx:
        tx.dataset().extend({"image": map(picture, truth[:2]), "label": truth[:2]})
    repo.merge("squares")
    repo.merge("diamonds")
    print(repo.log(), repo.diff("v1", "main"), sep="\n\n")

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for panel, ref in zip(figure.subfigures(2), ("v1", "main"), strict=True):
        ds = repo.snapshot(ref).dataset()
        panel.suptitle(ref)
        for i, axes in enumerate(panel.subplots(1, 8)):
            axes.set_axis_off()
            if i < len(ds):
                axes.imshow(ds["image"][i])
                axes.set_title(ds["label"].class_names[ds["label"][i]], fontsize=9)
figure.savefig("image_branches.png")
print("Wrote image_branches.png")
