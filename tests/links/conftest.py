import pytest

from tests.links.sites import make_site


@pytest.fixture(params=["local", "http", "http without ranges", "minio", "fsspec"])
def site(request):
    return make_site(request, request.param)


@pytest.fixture(params=["local", "minio", "fsspec"])
def writable(request):
    return make_site(request, request.param)


@pytest.fixture
def local(request):
    return make_site(request, "local")


@pytest.fixture
def web(request):
    return make_site(request, "http")
