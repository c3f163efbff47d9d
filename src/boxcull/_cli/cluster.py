import logging
from typing import Any

from distributed import LocalCluster


def local_cluster(workers: int, **options: Any) -> LocalCluster:
    """Worker processes of one thread each, which listen only on loopback."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        # A scheduler always serves HTTP, by default on every interface.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        env={"BOXCULL_NUM_THREADS": "1"},
        silence_logs=logging.CRITICAL,
        **options,
    )
