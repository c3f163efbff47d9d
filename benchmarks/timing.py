"""Races contenders in turns, so that a noisy machine slows them alike, and prints Markdown."""

import contextlib
import math
import os
import time

_ROUNDS = 7
_ROUND_SECONDS = 0.03


def _seconds(work):
    runs, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _ROUND_SECONDS or not runs:
        work()
        runs += 1
    return elapsed / runs


def race(contenders):
    """The best time of each. A peer three times as slow as the best peer runs only once."""
    best = dict.fromkeys(contenders, math.inf)
    for turn in range(_ROUNDS):
        leader = min(list(best.values())[1:], default=math.inf)
        for place, (name, work) in enumerate(contenders.items()):
            hopeless = place > 0 and (best[name] > 3 * leader or best[name] * turn > 2)
            if turn == 0 or not hopeless:
                best[name] = min(best[name], _seconds(work))
    return best


def best_time(work):
    work()
    return race({"": work})[""]


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


class Table:
    """boxcull beside its peers, and how many times as fast it is as the fastest."""

    def __init__(self, title, peers):
        self.peers = list(peers)
        heading(title, "Work", "boxcull", *self.peers, "Speed-up")

    def add(self, work, ours, peers, calls=1):
        ours()
        times = race({"boxcull": ours, **peers})
        cells = [duration(times[p] / calls) if p in times else "" for p in ["boxcull", *self.peers]]
        row(work, *cells, f"**{min(times[p] for p in peers) / times['boxcull']:.1f}x**")


@contextlib.contextmanager
def threads(count):
    before = os.environ["BOXCULL_NUM_THREADS"]
    os.environ["BOXCULL_NUM_THREADS"] = str(count)
    try:
        yield
    finally:
        os.environ["BOXCULL_NUM_THREADS"] = before
