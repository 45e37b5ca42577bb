"""A real dask cluster of two worker processes, on loopback."""

import pytest


@pytest.fixture(scope="session")
def cluster():
    """A client that is nobody's default. `on_cluster` makes it the scheduler."""
    import distributed

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(cluster):
    """The cluster as dask's scheduler for one test, with both workers up."""
    cluster.wait_for_workers(2, timeout=60)
    # A client in dask's configuration would be pickled for a worker that restarts, and stop it.
    with cluster.as_current():
        yield cluster
