"""Copying objects between storages."""

import pytest

from tests.memory import peak_of
from tests.storage.helpers import names, noise
from zagged.errors import ConflictError, CorruptionError, StorageError
from zagged.storage import copy, open_storage
from zagged.storage.copy import copy_repository

OBJECTS = {f"packs/{i}": noise(100_000 + i, i) for i in range(20)} | {"commits/c": b"commit"}
SIZES = {name: len(data) for name, data in OBJECTS.items()}


@pytest.fixture
def source():
    storage = open_storage("memory://")
    for name, data in OBJECTS.items():
        storage.create(name, data)
    return storage


def test_a_second_run_sends_only_what_is_new(source, location):
    target = open_storage(*location)
    assert copy_repository(source, target, SIZES, b"one", None) == (21, sum(SIZES.values()), 0)
    source.create("packs/new", b"new")
    more = SIZES | {"packs/new": 3}
    assert copy_repository(source, target, more, b"two", target.read_root()[1]) == (1, 3, 21)
    found = {name: target.get(name) for name in names(target)}
    assert found == OBJECTS | {"packs/new": b"new", "root": b"two"}


def test_a_published_copy_is_copied_back_without_listing_or_sizes(source, http):
    copy_repository(source, open_storage(f"local://{http.folder}/repo"), SIZES, b"root", None)
    target = open_storage("memory://")
    copy_repository(open_storage(f"{http.url}/repo"), target, dict.fromkeys(SIZES), b"root", None)
    assert {name: target.get(name) for name in OBJECTS} == OBJECTS


def test_a_broken_copy_has_no_root_and_resumes(source, tmp_path):
    target = open_storage(tmp_path)
    create = target.create

    def fail_once(name, data):
        if name == "packs/7":
            target.create = create
            raise StorageError("lost")
        return create(name, data)

    target.create = fail_once
    with pytest.raises(StorageError, match="lost"):
        copy_repository(source, target, SIZES, b"root", None)
    assert target.read_root() is None
    there = len(names(target))
    assert copy_repository(source, target, SIZES, b"root", None).skipped == there >= 7
    assert {name: target.get(name) for name in OBJECTS} == OBJECTS


def test_a_target_that_moved_keeps_its_root(source):
    target = open_storage("memory://")
    target.swap_root(None, b"theirs")
    with pytest.raises(ConflictError, match="changed during the copy"):
        copy_repository(source, target, SIZES, b"ours", None)
    assert target.read_root()[0] == b"theirs"


def test_damage_on_either_side_publishes_nothing(source):
    target = open_storage("memory://")
    with pytest.raises(CorruptionError, match="packs/none is missing"):
        copy_repository(source, target, {"packs/none": None}, b"root", None)
    target.create("packs/3", b"cut")
    with pytest.raises(CorruptionError, match="packs/3 has 3 bytes"):
        copy_repository(source, target, SIZES, b"root", None)
    assert target.read_root() is None


def test_memory_is_bounded(source, tmp_path, monkeypatch):
    monkeypatch.setattr(copy, "MEMORY", 250_000)
    _, peak = peak_of(lambda: copy_repository(source, open_storage(tmp_path), SIZES, b"root", None))
    assert peak < 700_000
