"""zarr's and xarray's own test suites, run against the store."""

import contextlib
import importlib

import pytest
import zarr
from zarr.core.buffer import cpu
from zarr.testing.store import StoreTests

import zagged
from zagged.store.zarr_store import ZaggedStore

pytestmark = pytest.mark.filterwarnings("ignore")

try:
    xarray_suite = importlib.import_module("xarray.tests.backends.test_zarr")
except ModuleNotFoundError:
    xarray_suite = importlib.import_module("xarray.tests.test_backends")


class TestStore(StoreTests):
    store_cls = ZaggedStore
    buffer_cls = cpu.Buffer

    @pytest.fixture
    def store_kwargs(self, repo):
        tx = repo.transaction()
        yield {"source": tx._session}
        tx.abort()

    async def set(self, store, key, value):
        store._access.keys.set(key, value.to_bytes())

    async def get(self, store, key):
        return cpu.Buffer.from_bytes(store._access.keys.get(key))

    def test_store_repr(self, store):
        assert repr(store).endswith("repo.zagged at a transaction, padded>")

    def test_store_supports_writes(self, store):
        assert store.supports_writes

    def test_store_supports_listing(self, store):
        assert store.supports_listing


@pytest.fixture
def default_zarr_format():
    with zarr.config.set(default_zarr_format=3):
        yield


@pytest.fixture(params=["s", "ns"])
def time_unit(request):
    return request.param


@pytest.fixture(params=[False, True])
def use_dask(request):
    return request.param


@pytest.fixture(autouse=True)
def honour_xarrays_marks(request):
    for mark in request.node.iter_markers("skip_if_param"):
        if mark.kwargs.get("default_zarr_format") == 3 and mark.kwargs.get("condition", True):
            pytest.skip(mark.kwargs["reason"])


class TestXarray(xarray_suite.ZarrBase):
    @contextlib.contextmanager
    def create_zarr_target(self):
        yield zagged.create("memory://").transaction().store()
