from pathlib import Path

import pytest

import zagged

pytest_plugins = ["tests.servers"]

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
