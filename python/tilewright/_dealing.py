"""Which core takes each of a plan's tiles, and in what order."""

import heapq
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright import _core
from tilewright._core import ArgumentError, Plan, Schedule

Integers: TypeAlias = NDArray[np.int64]

_MOST_LISTED = 1_000_000


def _cpu_runs(count: int, threads: int) -> tuple[Integers, Integers, Integers]:
    """Deal as the thread pool does, at equal speeds. Return each run's start, thread and turn."""
    runs, first = [], 0
    free = [(0, thread) for thread in range(threads)]
    while first < count:
        length = max((count - first) // (4 * threads), 1)
        turn, thread = free[0]
        heapq.heapreplace(free, (turn + length, thread))
        runs.append((first, thread, turn))
        first += length
    starts, owners, turns = np.array(runs).T
    return starts, owners, turns


def deal(plan: Plan, schedule: Schedule, tiles: Integers) -> tuple[Integers, Integers]:
    """Return each tile's core, and how many tiles that core takes before it."""
    count, workers = schedule.rows * schedule.columns, schedule.workers
    if schedule.dealing == "in_runs":
        cores = np.arange(workers)
        starts = cores * (count // workers) + np.minimum(cores, count % workers)
        runs = starts, cores, np.zeros_like(cores)
    elif plan.target == "cpu":
        runs = _cpu_runs(count, workers)
    else:
        return tiles % workers, tiles // workers
    starts, owners, turns = runs
    run = np.searchsorted(starts, tiles, "right") - 1
    return owners[run], turns[run] + tiles - starts[run]


def core_tiles(plan: Plan) -> list[list[tuple[int, int]]]:
    """Return each core's tiles in its order, by their rows and columns in the plan's grid.

    Raises:
        ArgumentError: There are over a million.
    """
    schedule = _core.schedule_of(plan)
    count = schedule.rows * schedule.columns
    if count > _MOST_LISTED:
        raise ArgumentError(
            f"up to {_MOST_LISTED:,} tiles can be listed, and the plan has {count:,}"
        )
    if count == 0 or schedule.workers == 0:
        return []
    listed: list[list[tuple[int, int]]] = [[] for _ in range(schedule.workers)]
    cores = deal(plan, schedule, np.arange(count))[0].tolist()
    for core, place in zip(cores, schedule.places([*range(count)]), strict=True):
        listed[core].append(divmod(place, schedule.columns))
    return listed
