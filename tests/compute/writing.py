"""What the tests of tasks that write have in common."""

import functools
import os
import signal

import pytest

from zagged.compute.tasks import Outlet


@pytest.fixture
def tx(repo):
    transaction = repo.transaction("Test")
    yield transaction
    transaction.abort()


def pack_bytes(repo):
    return sum(info.size for info in repo._context.storage.list("packs/"))


def first_time(marker):
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def _twice(outlet, function, *args):
    outlet.run(function, *args)
    return outlet.run(function, *args)


def _killed_once(marker, outlet, function, *args):
    """The worker dies when it has stored a task's packs, before it can say so."""
    result = outlet.run(function, *args)
    if first_time(marker):
        os.kill(os.getpid(), signal.SIGKILL)
    return result


@pytest.fixture(params=["twice", "killed"])
def troubled_cluster(request, on_cluster, monkeypatch, tmp_path):
    """Every task runs twice, or one worker is killed.

    Only the client is patched, so on a worker `outlet.run` is the real one.
    """
    marker = tmp_path / "killed"
    wrapper = [_twice] if request.param == "twice" else [_killed_once, str(marker)]
    monkeypatch.setattr(Outlet, "run", property(lambda outlet: functools.partial(*wrapper, outlet)))
    yield
    assert marker.exists() == (request.param == "killed")
