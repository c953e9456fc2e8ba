"""Checks and times one workload."""

import inspect
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._bench.attention import Attention
from tilewright._bench.devices import Calls, Device
from tilewright._bench.experts import Experts
from tilewright._bench.products import Product, groups_of_sample, spread
from tilewright._bench.workloads import AnyWorkload, Workload

# Inputs rotate through enough sets that no cache holds them.
_ROTATED_BYTES = 300e6
_MOST_SETS = 16
# float64 is slow, so rows from the whole range are checked, up to this many elements.
_CHECKED_ELEMENTS = 4_000_000


@dataclass(frozen=True)
class Measurement:
    """Our side of a benchmark row."""

    comparisons: list[tw.Comparison]
    seconds: float
    copy_seconds: float
    calls: Calls


def _spread(size: int, elements_each: int) -> Array:
    return spread(size, max(_CHECKED_ELEMENTS // elements_each, 2))


def _sample_rows(
    workload: Workload, tensors: dict[str, Array], results: list[Array]
) -> tuple[dict[str, Array], list[Array]]:
    rows = math.prod(workload.shape[:-1])
    chosen = _spread(rows, workload.shape[-1])
    per_row = workload.streamed | {"activation_scale"} | ({"scale"} if "q" in tensors else set())
    sample = {
        name: array.reshape(rows, -1)[chosen] if name in per_row else array
        for name, array in tensors.items()
    }
    if workload.groups:
        sample["group_sizes"] = groups_of_sample(tensors["group_sizes"], chosen)
    return sample, [result.reshape(rows, -1)[chosen] for result in results]


def _sample_kept_axis(
    kept: list[int], tensors: dict[str, Array], results: list[Array]
) -> tuple[dict[str, Array], list[Array]]:
    if not kept:
        return tensors, results
    x = tensors["x"]
    axis = max(kept, key=lambda axis: x.shape[axis])
    chosen = _spread(x.shape[axis], x.size // x.shape[axis])

    def take(array: Array) -> Array:
        return array.take(chosen, axis if array.ndim == x.ndim else kept.index(axis))

    return {name: take(array) for name, array in tensors.items()}, list(map(take, results))


def _check(
    workload: AnyWorkload, tensors: dict[str, Array], results: list[Array]
) -> list[tw.Comparison]:
    if not isinstance(workload, Workload):
        return workload.check(tensors, results)
    axis = inspect.signature(workload.operator).parameters.get("axis")
    if workload.op == "rope":
        heads = _spread(workload.shape[-2], tensors["x"].size // workload.shape[-2])
        sample, results = (
            tensors | {"x": tensors["x"].take(heads, -2)},
            [results[0].take(heads, -2)],
        )
    elif workload.op == "batch_norm":
        sample, results = _sample_kept_axis([1], tensors, results)
    elif axis is None:
        sample, results = _sample_rows(workload, tensors, results)
    else:
        axes = np.arange(len(workload.shape))
        reduced = workload.options.get("axis", axis.default)
        kept = [] if reduced is None else np.delete(axes, np.array(reduced, int)).tolist()
        sample, results = _sample_kept_axis(kept, tensors, results)
    return _reference.judge(workload.op, tuple(results), **sample, **workload.options)


def measure(workload: AnyWorkload, tensors: dict[str, Array], device: Device) -> Measurement:
    """Run a workload on `tensors`, compare its results with float64, and time it."""

    def place(arrays: dict[str, Array]) -> dict[str, Array]:
        if isinstance(workload, Attention):
            return workload.place(arrays, device)
        return {name: device.put(array) for name, array in arrays.items()}

    shared = place(tensors)
    run = partial(workload.operator, **shared, **workload.options)
    results = [device.get(result) for result in _reference.as_tuple(run())]
    read = {"q": tensors["q"], "cache": shared["cache"]} if "cache" in shared else tensors
    moved = sum(array.nbytes for array in [*read.values(), *results])
    streamed = {name: tensors[name] for name in workload.streamed & tensors.keys()}
    if isinstance(workload, Experts):
        moved -= workload.unread_bytes(tensors, results)
    calls = [
        partial(
            run,
            **place(workload.turned(streamed, turn) if isinstance(workload, Experts) else streamed),
            out=tuple(map(device.put, results)),
        )
        for turn in range(min(math.ceil(_ROTATED_BYTES / moved), _MOST_SETS))
    ]
    return Measurement(
        comparisons=_check(workload, tensors, results),
        seconds=device.time(calls, rested=isinstance(workload, Product | Attention)),
        copy_seconds=moved / device.copy_speed,
        calls=calls,
    )
