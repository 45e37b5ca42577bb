"""Reading from a static web server."""

import pytest

from tests.storage.helpers import noise, read_many
from zagged.errors import StorageError
from zagged.storage import open_storage, web

DATA = noise(3_000_000)
RANGES = [("packs/a", start, 100) for start in range(0, len(DATA), 500_000)]
EXPECTED = [DATA[start : start + size] for _, start, size in RANGES]


@pytest.fixture
def storage(http):
    open_storage(http.folder / "repo").create("packs/a", DATA)
    return open_storage(f"{http.url}/repo?signature=abc")


def test_a_folder_without_a_root_holds_no_repository(storage):
    assert storage.read_root() is None
    with pytest.raises(StorageError, match="no listing"):
        storage.list("")


def test_a_range_is_one_request_that_keeps_the_urls_query(storage, http):
    assert storage.read("packs/a", 10, 5) == DATA[10:15]
    assert http.requests == [("GET", "/repo/packs/a?signature=abc", "bytes=10-14")]


def test_a_server_that_ignores_ranges_sends_each_pack_once(storage, http):
    http.ranges = False
    assert read_many(storage, RANGES) == EXPECTED
    assert [wanted for *_, wanted in http.requests].count(None) == 1
    http.requests.clear()
    assert storage.read("packs/a", 77, 5) == DATA[77:82]
    assert http.requests == []


def test_a_pack_too_large_to_keep_is_read_from_such_a_server_too(storage, http, monkeypatch):
    monkeypatch.setattr(web, "LARGEST_WHOLE", 1_000_050)
    http.ranges = False
    assert read_many(storage, RANGES) == EXPECTED
