"""Sizes that overflow and memory that can't be had are errors, after which calls still work."""

import collections
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from support import FLOATS, ROOT, as_tuple, ones, refused
from valid_calls import Calls

import tilewright as tw
from tilewright._ops import OPERATORS, family_of

TARGETS = ["cpu", "h100", "ascend910b", "ascend950"]
# The elementwise functions share one planner.
PLANNED = [op for op in OPERATORS if family_of(op) != "elementwise"]
PLANNED += ["add", "clip", "ldexp", "isnan", "sin", "cast", "take"]
HUGE_SIZES = [
    0,
    2,
    3,
    17,
    1000,
    2**17 - 1,
    2**31 - 1,
    2**31,
    2**32 + 1,
    2**40,
    2**47 + 1,
    2**55 - 1,
]
# Attention counts in an int, up to a stated limit.
TOKEN_SIZES = [0, 2, 3, 17, 1000, 2**17 - 1, 2**28 - 1, 2**28, 2**28 + 1]
PAST_THE_LIMIT = f"must have at most {2**28}"
# More than a process can map, whatever the system's policy on overcommitting.
UNMAPPABLE = 2**50


def repeated(*shape, dtype="float32"):
    return np.broadcast_to(np.ones((), dtype), shape)


class BroadcastCalls(Calls):
    """Each tensor has one element of memory."""

    def tensor(self, shape, dtype=None, *_, **__):
        return repeated(*shape, dtype=dtype or self.pick(*FLOATS))

    def places(self, shape, dtype, _end):
        return np.broadcast_to(np.zeros((), dtype), shape)

    def group_sizes(self, count, _rows):
        return np.zeros(count, np.int64)


class SpecCalls(Calls):
    def tensor(self, shape, dtype=None, *_, **__):
        return tw.Spec(shape, "int8" if dtype == "float8_e5m2" else dtype or self.pick(*FLOATS))

    def group_sizes(self, count, _rows):
        return tw.Spec((count,), "int64")


def drawn(kind, op, sizes, elements, count):
    """Leaves out the calls whose own inputs are too large to describe."""
    for seed in range(count):
        try:
            arguments = kind(op, seed, sizes, elements).draw()
        except ValueError as error:
            if not re.search("too (large|big)", str(error)):
                raise
        else:
            yield arguments


def assert_the_next_call_works():
    assert tw.sum(ones(300, 1000)) == 300_000


@pytest.mark.parametrize("op", PLANNED)
def test_huge_shapes_get_a_sound_plan_or_an_error(op):
    plans, errors = [], []
    sizes = (TOKEN_SIZES, 2**36) if family_of(op) == "attention" else (HUGE_SIZES, 2**60)
    for arguments in drawn(SpecCalls, op, *sizes, 100):
        has_work = all(0 not in one.shape for one in arguments.values() if isinstance(one, tw.Spec))
        for target in TARGETS:
            try:
                plans.append((tw.plan(op, target=target, **arguments), has_work))
            except tw.ArgumentError as error:
                errors.append(str(error))
    assert len(plans) >= 100
    for plan, has_work in plans:
        assert min(plan.workspace, *plan.shape, *plan.buffers.values(), *plan.tiling.values()) >= 0
        assert plan.cores >= has_work, plan
    uncopied = "^a product's (first|second) factor, .* is too large to be copied"
    for error in errors:
        assert re.search(
            f"^{op}: .*(too large|there is no plan|{PAST_THE_LIMIT})|{uncopied}", error
        )


@pytest.mark.parametrize("op", PLANNED)
def test_huge_views_give_a_result_or_an_error_at_once(op):
    """An empty input takes no time, however long its other axes, and a huge result is refused."""
    outcomes = collections.Counter()
    for arguments in drawn(BroadcastCalls, op, [0, 2, UNMAPPABLE], 2**58, 100):
        first = arguments["index"] if op == "take" else next(iter(arguments.values()))
        if first.size >= UNMAPPABLE and family_of(op) in ("reduce", "matmul", "tokens", "experts"):
            continue  # A small result may rightly take years.
        try:
            results = as_tuple(OPERATORS[op](**arguments))
        except MemoryError:
            outcomes["refused"] += 1
        except tw.ArgumentError as error:
            if PAST_THE_LIMIT in str(error):
                outcomes["refused"] += 1
            elif "too large to address" not in str(error):
                raise
        else:
            assert results[0].size < UNMAPPABLE
            outcomes["done"] += 1
    assert outcomes["done"] > 0
    # These can't reduce an empty axis, or their results are no larger than their inputs.
    assert outcomes["refused"] > 0 or re.search("max|min|sample|topk|moe", op)
    assert_the_next_call_works()


def int8(*shape):
    return repeated(*shape, dtype="int8")


OVERFLOWS = [
    (tw.add, [repeated(2**40, 1), repeated(2**40)]),
    (tw.clip, [repeated(2**22, 1, 1), repeated(2**22, 1), repeated(2**22)]),
    (tw.ldexp, [repeated(2**29, 1, dtype="float16"), repeated(2**30, dtype="int64")]),
    (tw.cast, [int8(2**60), "float64"]),
    (tw.take, [ones(2, dtype="int64"), int8(2**60)]),
    (tw.dequantize, [int8(2**60), 1.0]),
    (tw.dynamic_quant, [repeated(2**59, 1, dtype="float16")]),
    (tw.argmax, [int8(2**60, 1), 1]),
    (tw.sum, [int8(2**30, 0, 2**30), 1]),
    (tw.rms_norm_with_rstd, [repeated(2**59, 1, dtype="float16")]),
    (tw.matmul, [repeated(2**32, 1), repeated(1, 2**32)]),
    (tw.matmul, [repeated(2**40, 1, 1, 1), repeated(2**40, 1, 1)]),
    (tw.quant_matmul, [int8(2**40, 0), int8(0, 2**40)]),
    (tw.grouped_matmul, [repeated(2**40, 1), repeated(1, 1, 2**40), np.array([1])]),
    (tw.quant_mlp, [repeated(2**50, 1), int8(2**16, 1), ones(1), int8(1, 2**15), ones(1)]),
    (tw.to_nz, [int8(2**56, 1, 1)]),
    (tw.batch_to_space, [int8(0, 1, 1, 1), (2**31, 2**31)]),
    (tw.space_to_batch, [int8(1, 0, 0, 1), (2**31, 2**31)]),
]


@pytest.mark.parametrize(("op", "args"), OVERFLOWS)
def test_results_that_overflow(op, args):
    message = f"^{op.__name__}: .* must not be too large to address"
    with pytest.raises(tw.ArgumentError, match=message):
        op(*args)
    for target in TARGETS:
        with pytest.raises(tw.ArgumentError, match=message):
            tw.plan(op, *args, target=target)


@pytest.mark.parametrize("shape", [(2**62,), (2**32, 2**32), (2**8,) * 8, (0, 2**40, 2**40)])
def test_specs_that_overflow(shape):
    with refused("too large to address"):
        tw.Spec(shape, "float32")


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((5,), (2**62,)), ((3,), (-(2**63),)), ((2**20,), (2**44,)), ((2, 2), (2**60, -(2**60)))],
)
def test_strides_that_overflow(shape, strides):
    view = as_strided(ones(1), shape, strides)
    with refused(f"relu: x can't be used: shape {list(shape)} with strides"):
        tw.relu(view)
    with refused("is too large to address"):
        tw.relu(ones(*shape), out=view)


def test_a_stride_that_is_never_taken_may_be_anything(device):
    x = torch.tensor([-1.0, 2.0], device=device).as_strided((1, 2), (2**62, 1))
    assert tw.relu(x).tolist() == [[0, 2]]
    assert tw.softmax(x, 0, out=x).tolist() == [[1, 1]]


@pytest.mark.parametrize("block", [2**31, 2**32 + 1, 2**63 - 1])
def test_a_huge_block_is_the_whole_row(run, block):
    y, scale = run(tw.dynamic_quant, np.array([[-254, 2, 100]], np.float32), block=block)
    assert (y.tolist(), scale.tolist()) == ([[-127, 1, 50]], [[2]])
    assert run(tw.dequantize, y, scale, block=block).tolist() == [[-254, 2, 100]]


@pytest.mark.parametrize("block", [(2**32, 2**32), (2**63 - 1, 2), (2**63, 1)])
@pytest.mark.parametrize("op", [tw.batch_to_space, tw.space_to_batch])
def test_blocks_of_pixels_that_overflow(op, block):
    with pytest.raises(tw.ArgumentError, match=f"^{op.__name__}: (each of )?block must"):
        op(ones(0, 0, 0, 1), block)


def test_a_result_that_pytorch_cannot_allocate(device):
    x = torch.ones(1, device=device)
    with pytest.raises(RuntimeError, match="allocate"):
        tw.exp(x.expand(UNMAPPABLE))
    assert tw.relu(x).item() == 1


def test_a_workspace_that_cannot_be_allocated(device):
    """The candidates from the parts of one fiber take far more than its result."""
    x, out = torch.ones(1, device=device).expand(2**58), torch.tensor(7, device=device)
    assert tw.plan(tw.argmax, x).workspace >= 2**47
    with pytest.raises(MemoryError if device == "cpu" else torch.OutOfMemoryError):
        tw.argmax(x, out=out)
    assert out.item() == 7
    assert tw.argmax(x[:300_000], out=out).item() == 0


@pytest.mark.parametrize("count", [1, 4])
def test_buffers_and_threads_that_cannot_be_had(count):
    # glibc then keeps little freed memory, which would serve a call whatever the limit.
    tuning = {"MALLOC_MMAP_THRESHOLD_": "4096", "MALLOC_TOP_PAD_": "0", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, ROOT / "tests/python/support/starved.py", str(count)]
    report = subprocess.check_output(command, env=os.environ | tuning, text=True, timeout=300)
    endings = [line.split() for line in report.splitlines()]
    assert {outcome for _, outcome in endings} == {"refused", "right"}
    assert set(dict(endings).values()) == {"right"}  # Each operator's last call had room.
