from tests.links.conftest import local, web, writable  # noqa: F401
