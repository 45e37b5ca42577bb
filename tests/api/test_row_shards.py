import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zagged
from tests.links.sites import make_site


def fill(repo):
    with repo.transaction("Fill") as tx:
        ds = tx.create_dataset("train")
        ds.create_tensor("n", dtype="i8", dims={})
        ds.create_tensor("text", kind="text")
        ds.extend({"n": np.arange(11), "text": list("abcdefghijk")})
        ds.delete(4)
    return repo.snapshot().dataset("train")


def numbers(shards, options=None):
    return [zagged.shards.open(s.uri, options).load()["n"][:].flat().tolist() for s in shards]


THIRDS = [[0, 1, 2], [3, 5, 6], [7, 8, 9, 10]]


def test_shards_are_pinned_read_only_and_write_nothing(repo, tmp_path):
    ds = fill(repo)
    before = set(tmp_path.rglob("*"))
    shards = ds.shards(3)
    assert set(tmp_path.rglob("*")) == before
    with repo.transaction("Change") as tx:
        tx.dataset("train").delete(0)
    assert numbers(shards) == numbers(zagged.shards.open(shards.uri)) == THIRDS
    assert shards[1].load().ids.tolist() == ds.ids[3:6].tolist()
    with pytest.raises(zagged.ReadOnlyError):
        shards[0].load().append({"n": 1})


def test_a_worker_needs_only_the_uri(repo):
    code = "import sys, zagged.shards as s; print(*s.open(sys.argv[1]).load()['text'])"
    command = [sys.executable, "-c", code, fill(repo).shards(3)[1].uri]
    assert subprocess.check_output(command, text=True, cwd="/") == "d f g\n"


def test_shards_of_a_selection_and_of_a_shard(repo):
    ds = fill(repo)
    shards = ds.select([9, 0, 0, 4, 5], ["n"]).shards(2)
    assert numbers(shards) == [[10, 0], [0, 5, 6]]
    assert list(shards[0].load().tensors) == ["n"]
    assert numbers(shards[0].load().shards(3)) == [[], [10], [0]]


def test_written_shards_move_with_their_repository(tmp_path):
    ds = fill(zagged.create(tmp_path / "my job/repo"))
    ds.shards(3, tmp_path / "my job/shards/train")
    with pytest.raises(FileExistsError):
        ds.shards(2, tmp_path / "my job/shards/train")
    shutil.move(tmp_path / "my job", tmp_path / "moved")
    assert numbers(zagged.shards.open(tmp_path / "moved/shards/train")) == THIRDS


def test_shards_of_a_bucket_hold_no_credential(minio, tmp_path):
    url, options = minio.location()
    ds = fill(zagged.create(url, options))
    inline, local, remote = (ds.shards(3, uri) for uri in (None, tmp_path / "a", f"{url}-shards"))
    for shards in (inline, local, remote):
        assert numbers(zagged.shards.open(shards.uri, options), options) == THIRDS
    texts = (
        base64.b64decode(inline[0].uri.partition(",")[2]).decode(),
        Path(local[0].uri).read_text(),
    )
    assert all(url in text and minio.secret not in text and minio.key not in text for text in texts)


def test_a_shard_grants_no_links(request, tmp_path):
    site = make_site(request, "local")
    site.put("a", b"linked")
    repo = zagged.create(tmp_path / "repo", **site.access)
    with repo.transaction("Link") as tx:
        tx.create_dataset().create_tensor("file", kind="bytes")
        tx.dataset().append({"file": site.link("a")})
    [shard] = repo.snapshot().dataset().shards(1)
    with pytest.raises(zagged.LinkError, match="allow_links"):
        shard.load()["file"][0]
    assert shard.load(**site.access)["file"][0] == b"linked"


def test_wrong_requests_are_explained(repo):
    ds = fill(repo)
    for n in (0, 10**9):
        with pytest.raises(ValueError, match=r"at (least|most)"):
            ds.shards(n)
    with pytest.raises(ValueError, match="own bucket"):
        ds.shards(2, "memory://elsewhere")
    with repo.transaction("Change") as tx:
        tx.dataset("train").delete(0)
        with pytest.raises(ValueError, match="pinned to a commit"):
            tx.dataset("train").shards(2)


@pytest.mark.parametrize("rows", [[[0, 11]], [[-1, 1]], "all"])
def test_a_damaged_descriptor_is_refused(repo, tmp_path, rows):
    path = Path(fill(repo).shards(1, tmp_path / "a")[0].uri)
    descriptor = json.loads(path.read_text())
    descriptor["details"]["rows"] = rows
    path.write_text(json.dumps(descriptor))
    with pytest.raises(zagged.CorruptionError):
        zagged.shards.open(path).load()
