"""Links as samples of a repository."""

import io
import pickle
import random

import numpy as np
import pytest
import xarray as xr

import zagged
from tests.links.sites import members_of, minio_site, real_tars, tar_of

tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")


def linked(path, site, links, **schema):
    repo = zagged.create(path, **site.access)
    with repo.transaction("Link") as tx:
        tx.create_dataset().create_tensor("x", **schema)
        tx.dataset().extend({"x": links})
    return repo


def before_and_after_materialize(path, site, links, **schema):
    """The tensor with its links, then with its own bytes and no permission to follow any."""
    repo = linked(path, site, links, **schema)
    yield pickle.loads(pickle.dumps(zagged.open(path, **site.access).snapshot().dataset()["x"]))
    with repo.transaction("Copy in") as tx:
        assert tx.dataset()["x"].materialize() == {}
    yield zagged.open(path).snapshot().dataset()["x"]


def test_members_equal_what_tarfile_reads(site, data, tmp_path):
    expected = {}
    for path in real_tars(data):
        site.put(path.name, path.read_bytes())
        expected |= {site.link(path.name, name): got for name, got in members_of(path).items()}
    values = list(expected.values())
    for tensor in before_and_after_materialize(tmp_path / "r", site, list(expected), kind="bytes"):
        assert list(tensor[::-1]) == values[::-1]
        assert tensor[5] == tensor.raw(5) == tensor.open(5).read() == values[5]


def test_frames_equal_what_tifffile_reads(site, data, tmp_path):
    for name, count in (("stuck.tif", 5), ("multipage_rgb.tif", 2)):
        path = data / "tiff" / name
        site.put(name, path.read_bytes())
        links = [site.link(name, frame=i) for i in range(count)]
        expected = tifffile.imread(path, key=range(count))
        for tensor in before_and_after_materialize(tmp_path / name, site, links):
            np.testing.assert_array_equal(tensor[:].stack(), expected, strict=True)
            np.testing.assert_array_equal(tensor[1, 1:3], expected[1, 1:3], strict=True)


def test_linked_images_through_the_zarr_views(local, data, tmp_path):
    path = data / "tar/sample.tgz"
    local.put("a.tgz", path.read_bytes())
    pngs = {name: png for name, png in members_of(path).items() if name.endswith(".png")}
    expected = np.stack([Image.open(io.BytesIO(png)).convert("RGB") for png in pngs.values()])
    links = [local.link("a.tgz", name) for name in pngs]
    snapshot = linked(tmp_path / "r", local, links, kind="image.rgb").snapshot()
    np.testing.assert_array_equal(xr.open_zarr(snapshot.store())["x"], expected)
    np.testing.assert_array_equal(xr.open_zarr(snapshot.store("samples"), "7")["x"], expected[7])
    with pytest.raises(zagged.LinkError, match="allow_links"):
        xr.open_zarr(zagged.open(tmp_path / "r").snapshot().store())["x"].load()


def test_a_file_rewritten_at_the_same_size_raises_and_spoils_no_other_row(site, tmp_path):
    site.put("a.tar", tar_of({"a": b"old", "b": b"same"}))
    site.put("whole", b"old")
    links = [site.link("a.tar", "a"), site.link("a.tar", "b"), site.link("whole")]
    repo = linked(tmp_path / "r", site, links, kind="bytes")
    tensor = repo.snapshot().dataset()["x"]
    assert list(tensor[:]) == [b"old", b"same", b"old"]
    urls = {0: site.put("a.tar", tar_of({"a": b"new", "b": b"same"})), 2: site.put("whole", b"new")}
    for row, url in urls.items():
        for key in (row, [1, row]):
            with pytest.raises(zagged.LinkError, match=f"{url} has changed"):
                tensor[key]
    with repo.transaction("Copy in") as tx:
        errors = tx.dataset()["x"].materialize()
    assert list(errors) == [0, 2] and all(urls[row] in str(errors[row]) for row in errors)
    assert zagged.open(tmp_path / "r").snapshot().dataset()["x"][1] == b"same"


def test_verify_checks_links_on_request(local, tmp_path):
    local.put("a", b"old")
    repo = linked(tmp_path / "r", local, [local.link("a")], kind="bytes")
    assert repo.verify(links=True).ok
    url = local.put("a", b"new")
    assert repo.verify().ok and url in str(repo.verify(links=True).problems)


def test_a_bad_link_adds_no_row(local, tmp_path):
    local.put("a", b"a")
    repo = linked(tmp_path / "r", local, [local.link("a")], kind="bytes")
    with repo.transaction("More") as tx:
        with pytest.raises(zagged.LinkError, match="gone"):
            tx.dataset().extend({"x": [local.link("a"), local.link("gone")]})
        tx.dataset().append({"x": b"stored"})
    assert list(repo.snapshot().dataset()["x"][:]) == [b"a", b"stored"]


def test_links_as_items_and_updates_and_materializing_is_no_change(local, data, tmp_path):
    local.put("a.tif", (data / "tiff/stuck.tif").read_bytes())
    frames = [local.link("a.tif", frame=i) for i in range(5)]
    repo = linked(tmp_path / "r", local, [frames[:2], frames[:1]], sequence="frame")
    with repo.transaction("Update") as tx:
        tx.dataset()["x"][1] = frames[2:]
    with repo.transaction("Copy in") as tx:
        tx.dataset()["x"].materialize()
    found = zagged.open(tmp_path / "r").snapshot().dataset()["x"][:].flat()
    np.testing.assert_array_equal(found, tifffile.imread(data / "tiff/stuck.tif", key=range(5)))
    assert not repo.diff("main~1", "main")


def test_requests_for_a_thousand_members_on_minio(minio, proxy, tmp_path):
    site = minio_site(minio, proxy.endpoint)
    members = {str(i): random.Random(i).randbytes(3000) for i in range(1000)}
    packed = tar_of(members)
    site.put("a.tar", packed)
    path = tmp_path / "r"
    repo = linked(path, site, [site.link("a.tar", name) for name in members], kind="bytes")
    assert len(proxy.requests) <= 5 and proxy.received < 1.1 * len(packed)
    stored = b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())
    assert minio.secret.encode() not in stored and len(stored) < 200_000

    proxy.reset()
    refusing = zagged.open(path, credentials=site.access["credentials"]).snapshot().dataset()["x"]
    assert refusing.shapes.tolist() == [[3000]] * 1000
    with pytest.raises(zagged.LinkError, match="allow_links"):
        refusing[:]
    assert proxy.requests == []

    assert list(repo.snapshot().dataset()["x"][:]) == list(members.values())
    with repo.transaction("Copy in") as tx:
        tx.dataset()["x"].materialize()
    assert len(proxy.requests) == 2
