import pickle
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

import zagged
from tests.history.helpers import Hooked, add, both, column, drop, edit, numbered, put
from zagged.errors import StorageError


def test_every_spelling_of_a_version_finds_it():
    repo = numbered(0)
    ids = [edit(repo, "main", add(x=[n])) for n in range(3)]
    repo.create_tag("v1.0", "main~1")
    for ref in (ids[0], ids[0][:6], "main~2", "main~~", "v1.0~1", f"{ids[2]}~1~1", "main~2~0"):
        assert repo.snapshot(ref).commit_id == ids[0]
    for ref in ("nowhere", "0" * 24, ids[0][:5], "main~5", "../root"):
        with pytest.raises(KeyError, match="There is no"):
            repo.snapshot(ref)
    for ref in ("", "main~-1", "main~x", "~1"):
        with pytest.raises(ValueError, match="names no version"):
            repo.snapshot(ref)


def test_a_prefix_needs_no_listing_and_must_be_unambiguous(monkeypatch):
    storage = Hooked()
    repo = numbered(repo=zagged.create(storage))
    old = repo.log()[1].id
    storage.create(f"commits/{old[:8]}{'0' * 16}", b"")
    with pytest.raises(ValueError, match="several commits"):
        repo.snapshot(old[:8])

    def refuse(prefix):
        raise StorageError("cannot list")

    monkeypatch.setattr(storage, "list", refuse)
    assert repo.snapshot(old[:8]).commit_id == old


def test_as_of_gives_what_the_branch_held_then():
    repo = numbered(1)
    edit(repo, "side", add(x=[5]))
    then = datetime.now(UTC)
    repo.merge("side")
    zoned = then.astimezone(timezone(timedelta(hours=-7)))
    naive = then.replace(tzinfo=None)
    for when in (then, zoned, zoned.isoformat(), naive, np.datetime64(naive, "ns")):
        assert len(repo.snapshot(as_of=when).dataset()) == 1
    assert len(repo.snapshot(as_of=repo.log()[0].time).dataset()) == 2
    with pytest.raises(KeyError, match="no commit as of"):
        repo.snapshot(as_of="2001-01-01")
    with pytest.raises(ValueError, match="is no time"):
        repo.snapshot(as_of="yesterday")


def test_the_log_lists_each_commit_once_and_before_its_parents():
    repo = numbered()
    both(repo, drop(0), drop(1))
    repo.merge("side", message="Join <b>\x1b[2J")
    log = repo.log()
    places = {entry.id: n for n, entry in enumerate(log)}
    assert len(log) == len(places) == 5
    assert all(places[parent] > places[entry.id] for entry in log for parent in entry.parents)
    assert repo.log(limit=2) == log[:2]
    for shown in (log, repo):
        assert "Join <b>\\x1b[2J" in repr(shown)
        assert "Join &lt;b&gt;" in shown._repr_html_()


@pytest.mark.parametrize(
    "name", ["", "a~1", "a@b", "a b", "-a", "a/../b", "a\n", "x" * 201, "decade", "side", "v1"]
)
def test_a_name_that_could_mean_something_else_is_refused(name):
    repo = numbered()
    repo.create_tag("v1")
    for create in (repo.create_branch, repo.create_tag):
        with pytest.raises(ValueError, match=r"cannot name|already"):
            create(name)
    assert (list(repo.branches), list(repo.tags)) == (["main", "side"], ["v1"])


def test_work_on_a_branch_changes_no_other_version_and_no_stored_byte():
    storage = Hooked()
    repo = numbered(3, zagged.create(storage))
    repo.create_tag("team/é-1")
    before = {name: stored for name, stored in storage._objects.items() if name != "root"}
    edit(repo, "side", put("x", 0, 9), drop(1), add(x=[4]))
    assert column(repo) == column(repo, ref="team/é-1") == [0, 1, 2]
    assert before.items() <= storage._objects.items()
    with pytest.raises(KeyError, match="only a tag"):
        repo.transaction(branch="team/é-1")


def test_deleting_and_resetting():
    repo = numbered(1)
    head = edit(repo, "main", add(x=[1]))
    assert repo.reset("main", "main~1") == repo.branches["side"]
    assert (column(repo), column(repo, ref=head)) == ([0], [0, 1])
    repo.create_tag("v1", head)
    repo.delete_tag("v1"), repo.delete_branch("side")
    assert (list(repo.branches), repo.tags) == (["main"], {})
    for delete in (repo.delete_tag, repo.delete_branch):
        with pytest.raises(KeyError, match="There is no"):
            delete("side")
    with pytest.raises(ValueError, match="cannot be deleted"):
        repo.delete_branch("main")


def test_a_reset_does_not_drop_a_commit_that_came_meanwhile():
    storage = Hooked()
    repo = numbered(1, zagged.create(storage))
    storage.on_swap = lambda swap: (edit(zagged.open(storage), "main", add(x=[1])), swap())[1]
    with pytest.raises(zagged.ConflictError):
        repo.reset("main", "main~1")
    assert column(repo) == [0, 1]


def test_an_expired_commit_is_in_the_log_but_cannot_be_used():
    repo = numbered()
    old = edit(repo, "main", drop(0))
    edit(repo, "main", drop(0))
    repo.expire(datetime.now(UTC))
    assert [entry.expired for entry in repo.log()[:2]] == [False, True]
    for use in (repo.snapshot, repo.revert, lambda ref: repo.diff(ref, "main")):
        with pytest.raises(zagged.ExpiredError):
            use(old)
    with pytest.raises(zagged.ExpiredError):
        repo.create_tag("late", old)


def test_the_first_snapshot_reads_the_root_once_and_is_never_stale():
    storage = Hooked()
    writer = numbered(1, zagged.create(storage))
    storage.requests.clear()
    reader = zagged.open(storage)
    assert not storage.requests
    head = edit(writer, "main", add(x=[1]))
    storage.requests.clear()
    assert reader.snapshot().commit_id == head
    assert storage.requests.count(("get", "root")) == 1


def test_a_repository_pickles(repo):
    data = pickle.dumps(numbered(2, repo))
    assert len(data) < 1000
    edit(pickle.loads(data), "main", drop(0))
    assert column(repo) == [1]


def test_a_missing_repository_raises_and_is_not_made(tmp_path):
    with pytest.raises(FileNotFoundError, match="no zagged repository"):
        zagged.open(tmp_path / "nothing")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damaged", ["root", "commit"])
def test_damage_is_never_taken_for_an_empty_repository(tmp_path, damaged):
    head = numbered(repo=zagged.create(tmp_path)).branches["main"]
    file = tmp_path / ("root" if damaged == "root" else f"commits/{head}")
    file.write_bytes(b"")
    for use in ("snapshot", "transaction", "log"):
        with pytest.raises(zagged.CorruptionError):
            getattr(zagged.open(tmp_path), use)()
    with pytest.raises(FileExistsError):
        zagged.create(tmp_path)
    assert file.read_bytes() == b""
