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


def run_every_task_twice(monkeypatch):
    _wrap(monkeypatch, _twice)


def kill_a_worker(monkeypatch, marker):
    _wrap(monkeypatch, _killed_once, str(marker))


def _wrap(monkeypatch, wrapper, *first):
    """Only the client is patched, so on a worker `outlet.run` is the real one."""
    wrapped = property(lambda outlet: functools.partial(wrapper, *first, outlet))
    monkeypatch.setattr(Outlet, "run", wrapped)
