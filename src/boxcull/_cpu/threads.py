"""Threads that last for one call, so that nothing is left running to trouble a `fork`."""

import collections
import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from boxcull._errors import InputError


def map_on_threads(function: Callable[[Any], Any], items: list[Any], threads: int) -> list[Any]:
    """This thread works too. If it is interrupted, the others stop after their current item."""
    results: list[Any] = [None] * len(items)
    waiting = collections.deque(enumerate(items))

    def work() -> None:
        while True:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            results[place] = function(item)

    helpers = min(threads, len(items)) - 1
    futures: list[Future[None]] = []
    with ThreadPoolExecutor(max(helpers, 1), "boxcull") as pool:
        try:
            # Where no thread can start, as at a container's limit, this one does it all.
            with contextlib.suppress(RuntimeError):
                futures.extend(pool.submit(work) for _ in range(helpers))
            work()
        finally:
            waiting.clear()
    for future in futures:
        future.result()
    return results


def thread_limit() -> int:
    """Read on every large call, so that a program or a forked worker can change it."""
    setting = os.environ.get("BOXCULL_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"BOXCULL_NUM_THREADS must be 1 or more, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
