from pathlib import Path

import pytest

import zagged

pytest_plugins = ["tests.cluster", "tests.servers"]

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real sample files, which lies beside the checkout."""
    if not DATA.is_dir():
        pytest.skip(f"the real sample files are not in {DATA}")
    return DATA


@pytest.fixture
def repo(tmp_path):
    return zagged.create(tmp_path / "repo.zagged")


@pytest.fixture
def small_pages(monkeypatch):
    """Pages and packs so small that a few dozen rows make an index several levels deep."""
    monkeypatch.setattr("zagged.format.index_edit.LEAF_BYTES", 300)
    monkeypatch.setattr("zagged.format.index_edit.FANOUT", 3)
    monkeypatch.setattr("zagged.format.pack_writer.PACK_BYTES", 20_000)
