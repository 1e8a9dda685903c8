"""Timing in turns, and Markdown tables.

A speed-up is the median, over the turns, of the other's median time divided by Kiln's in the same turn, so that it
holds even while the machine's speed drifts.
"""

import statistics
import time
from collections.abc import Callable, Sequence


def median_ms(run: Callable[[], object], seconds: float) -> float:
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def take_turns(
    runs: Sequence[Callable[[], object]], turns: int = 15, seconds: float = 0.1
) -> list[tuple[float, float]]:
    """Each one's milliseconds, and how many times as long as the first it takes."""
    times = [[median_ms(run, seconds) for run in runs] for _ in range(turns)]
    return [
        (statistics.median(turn[i] for turn in times), statistics.median(turn[i] / turn[0] for turn in times))
        for i in range(len(runs))
    ]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")
