"""Holds data and takes times on the CPU or a GPU, with no framework."""

import copy
import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np

import tilewright as tw
from tilewright import _core
from tilewright._arrays import Array
from tilewright._memory import allocate_bytes, fetched, placed

Calls: TypeAlias = Sequence[Callable[[], object]]
"""The same call on each set of inputs."""

COPY_BYTES = 512 << 20
_GRAPH_CALLS = 32
_GRAPH_REPLAYS = 11
# Products draw so much power that a GPU soon slows its clock, so they are timed in short bursts.
_BURST_SECONDS = 0.005
_BURSTS = 5
_GPU_REST_SECONDS = 0.1
# Other libraries' threads spin for a while after their last product.
_CPU_REST_SECONDS = 0.5


class Device(Protocol):
    """Where a benchmark or the demo runs."""

    name: str

    @property
    def description(self) -> str:
        """The hardware, in a few words."""

    @property
    def copy_speed(self) -> float:
        """Bytes read and written in a second by a streaming copy."""

    def put(self, array: Array) -> Array:
        """Copy a NumPy array or a Weight to the device."""

    def empty(self, shape: tuple[int, ...]) -> Array:
        """Return bytes on the device, for a cache."""

    def get(self, array: Array) -> Array:
        """Return an array of the device as a NumPy array."""

    def time(self, calls: Calls, *, rested: bool = False) -> float:
        """Return the median seconds of a call, taking the calls in turn, perhaps after a rest."""


def time_graphs(
    replay: Callable[[Callable[[], None], int], list[float]], calls: Calls, *, rested: bool
) -> float:
    """Return a call's median seconds. `replay(enqueue, count)` captures a graph and times it."""

    def seconds(count: int, replays: int) -> float:
        def enqueue() -> None:
            for index in range(count):
                calls[index % len(calls)]()

        time.sleep(_GPU_REST_SECONDS * rested)
        return statistics.median(replay(enqueue, replays)) / count

    calls[0]()
    if not rested:
        return seconds(_GRAPH_CALLS, _GRAPH_REPLAYS)
    count = min(max(round(_BURST_SECONDS / seconds(len(calls), 1)), len(calls)), _GRAPH_CALLS)
    return statistics.median(seconds(count, 1) for _ in range(_BURSTS))


class Cpu:
    """Times by the clock."""

    name = "cpu"
    _SECONDS = 0.5
    _LEAST_CALLS = 7

    @property
    def description(self) -> str:
        return f"{tw.get_num_threads()} threads, {tw.get_instruction_set()}"

    @cached_property
    def copy_speed(self) -> float:
        source, target = np.ones(COPY_BYTES, np.uint8), np.empty(COPY_BYTES, np.uint8)
        return 2 * COPY_BYTES / self.time([lambda: _core.stream_copy(target, source)])

    def put(self, array: Array) -> Array:
        return copy.copy(array) if isinstance(array, tw.Weight) else array.copy()

    def empty(self, shape: tuple[int, ...]) -> Array:
        return allocate_bytes(shape, self.name, by_torch=False)

    def get(self, array: Array) -> Array:
        return array

    def time(self, calls: Calls, *, rested: bool = False) -> float:
        time.sleep(_CPU_REST_SECONDS * rested)
        for call in calls:
            call()
        seconds: list[float] = []
        deadline = time.perf_counter() + self._SECONDS
        while len(seconds) < self._LEAST_CALLS or time.perf_counter() < deadline:
            call = calls[len(seconds) % len(calls)]
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)


def keep_freed_memory_warm() -> None:
    """Make glibc reuse large blocks, so that a peer that allocates isn't timed on page faults."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)


class Cuda:
    """Times replays of a CUDA graph, on the first GPU."""

    name = "cuda"

    def __init__(self) -> None:
        self.description = tw.plan(tw.swiglu, tw.Spec((2,), "float32"), target="cuda").target

    @cached_property
    def copy_speed(self) -> float:
        source = self.put(np.random.default_rng(0).integers(0, 2**63, COPY_BYTES // 8))
        target = _core.DeviceArray(source.spec)
        return 2 * COPY_BYTES / self.time([lambda: _core.stream_copy(target, source)])

    def put(self, array: Array) -> Array:
        return array.to("cuda") if isinstance(array, tw.Weight) else placed(array, self.name)

    def empty(self, shape: tuple[int, ...]) -> Array:
        return allocate_bytes(shape, self.name, by_torch=False)

    def get(self, array: Array) -> Array:
        return fetched(array)

    def time(self, calls: Calls, *, rested: bool = False) -> float:
        return time_graphs(_core.time_graph, calls, rested=rested)


def devices_present() -> list[Device]:
    """Return the CPU, and a GPU if there is one."""
    return [Cpu(), Cuda()] if tw.cuda_device_count() else [Cpu()]
