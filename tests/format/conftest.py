import pytest

from zagged.format.packs import Packs
from zagged.storage.memory import MemoryStorage


@pytest.fixture
def packs():
    return Packs(MemoryStorage("memory://packs"))
