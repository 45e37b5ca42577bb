from tests.engine.helpers import ds_fixture, tx_fixture  # noqa: F401
