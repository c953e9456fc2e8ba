"""Whatever an operator is given, it returns the right answer or a clear error.

A call that keeps to the contract is drawn, and may then have one argument spoiled. Its tensors and
outputs lie in one buffer, in any layout, and no byte of that may change but the results'.
"""

import collections
import dataclasses
import inspect
import math
import os
import re

import ml_dtypes
import numpy as np
import pytest
from arena import Arena, View
from support import FLOATS, as_tuple, assert_same_bits, to_numpy
from valid_calls import DTYPES, INDICES, OPERANDS, Calls, parameters_of

import tilewright as tw
from tilewright import _reference
from tilewright._ops import CACHE_OPERATORS, OPERATORS, family_of
from tilewright._reference import typed

# A longer search multiplies the number of calls by this.
EFFORT = int(os.environ.get("TILEWRIGHT_HOSTILE_EFFORT", "1"))
SIZES = [0, 1, 2, 2, 3, 3, 5, 7, 8, 16, 17, 33, 64, 129, 1025]
ELEMENTS = 6000
# Every so often, enough for several threads and for inputs to be transposed first.
LARGE_SIZES, LARGE_ELEMENTS, LARGE_EVERY = [3, 64, 129, 257, 1025, 4099], 150_000, 15

NUMBERS = [0, -1, 3, 9, -9, 0.5, True, math.nan, math.inf, -math.inf]
EXTREMES = [2**31, 2**63 - 1, -(2**63), 2**64, 10**400, 1e38, -1e300, 1e-45]
SEQUENCES = [(), (0,), (0, 0), (-1, 2), (1, 1, 1), [1.5, 2], (2**62, 2**62), tuple(range(9))]
OTHERS = [None, "", "int4", "float64", "fast", b"int8", 1j, {}, object, np.zeros((2, 2), "float32")]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tensors_in(arguments):
    return [name for name, value in arguments.items() if isinstance(value, np.ndarray)]


def other_shape(calls, shape):
    axis = int(calls.random.integers(len(shape) + 1))
    before, after = shape[:axis], shape[axis + 1 :]
    return calls.pick(
        (*before, calls.pick(0, 1, 2, sum(shape[axis : axis + 1]) + 1), *after),
        (*before, calls.pick(0, 1, 2), *shape[axis:]),
        (*before, *after),
        shape[::-1],
        (),
        (1,) * (8 - len(shape)) + shape,
        (1,) * (9 - len(shape)) + shape,
    )


def spoil_an_argument(calls, arguments):
    """Returns whether float32 arithmetic can still follow the float64 reference."""
    if calls.pick(0, 1):
        name = calls.pick(*tensors_in(arguments))
        shape, dtype = arguments[name].shape, arguments[name].dtype.name
        shape, dtype = calls.pick((other_shape(calls, shape), dtype), (shape, calls.pick(*DTYPES)))
        arguments[name] = calls.tensor(shape, dtype, -1, 4, 0.5)
        return (calls.op, dtype) != ("quant_mlp", "float8_e4m3fn")  # Its reference is for int8.
    name = calls.pick(*(name for name in parameters_of(calls.op) if name != "out"))
    values = calls.pick(NUMBERS, NUMBERS, EXTREMES, SEQUENCES, OTHERS)
    arguments[name] = calls.pick(*values)
    return values is not EXTREMES


def add_special_values(calls, arguments):
    """Returns the same as `spoil_an_argument`."""
    name, is_extreme = calls.pick(*tensors_in(arguments)), calls.pick(False, True)
    array = arguments[name] = arguments[name].copy()
    if array.dtype.name in FLOATS:
        info = ml_dtypes.finfo(array.dtype)
        extremes = [info.max, info.min, info.smallest_subnormal, -info.smallest_normal]
        values = extremes if is_extreme else [np.nan, np.inf, -np.inf, -0.0]
    elif array.dtype.kind in "iu" and name not in INDICES:
        values, is_extreme = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max], True
    else:
        return True
    for index in calls.random.integers(array.size, size=3) if array.size else []:
        array.flat[index] = calls.pick(*values)
    return not is_extreme or family_of(calls.op) == "elementwise"


def broadcast_some(calls, arguments):
    for name in tensors_in(arguments):
        array = arguments[name]
        if name != "group_sizes" and array.ndim and calls.pick(0, 0, 0, 0, 1):
            first = tuple(slice(calls.pick(1, None)) for _ in array.shape)
            arguments[name] = np.broadcast_to(array[first], array.shape)


def spoil_an_output(calls, arena, out, inputs):
    """Returns `out`, and whether it must be refused. If not, it may be."""
    index = int(calls.random.integers(len(out)))
    view, source = out[index], calls.pick(*inputs)
    is_empty = 0 in view.shape
    fault = calls.pick(
        "shape", "dtype", "count", "type", "read-only", "itself", "input", "in place"
    )
    if fault == "count":
        return calls.pick(out[1:], (*out, None, None)), True
    if fault == "type":
        spoiled, is_wrong = calls.pick(0, "out", [[1.0]], tw.Spec((1,), "int8")), True
    elif fault == "shape":
        spoiled = arena.reserve(other_shape(calls, view.shape), view.dtype)
        is_wrong = spoiled.shape != view.shape
    elif fault == "dtype":
        spoiled = arena.reserve(view.shape, np.dtype(calls.pick(*DTYPES)))
        is_wrong = spoiled.dtype != view.dtype
    elif fault == "read-only":
        is_wrong = arena.home == "numpy"  # PyTorch has no such tensors.
        spoiled = dataclasses.replace(view, writable=not is_wrong)
    elif fault == "itself":
        stride = calls.pick(0, view.dtype.itemsize)
        spoiled = arena.cover(dataclasses.replace(view, strides=(stride,) * len(view.shape)))
        is_wrong = not is_empty and sum(size > 1 for size in view.shape) > (stride > 0)
    elif fault == "input":
        source = calls.pick(source, source, *out[:index])
        spoiled = arena.cover(
            dataclasses.replace(
                view,
                offset=source.offset - source.offset % view.dtype.itemsize,
                strides=tuple(map(abs, view.strides)),
            )
        )
        may_be_in_place = (source.shape, source.dtype) == (view.shape, view.dtype)
        is_wrong = not (is_empty or 0 in source.shape or may_be_in_place)
    else:
        spoiled = calls.pick(inputs[0], source)
        is_wrong = (spoiled.shape, spoiled.dtype) != (view.shape, view.dtype)
    return (*out[:index], spoiled, *out[index + 1 :]), is_wrong


def attempt(op, arguments, **out):
    """Returns the results, or None after an error that names the operator and an argument."""
    try:
        return tuple(map(to_numpy, as_tuple(OPERATORS[op](**arguments, **out))))
    except (tw.ArgumentError, TypeError) as error:
        message = str(error)
    names = "|".join(parameters_of(op))
    subject = rf"(each (of )?|the \w+ in )?({names})"
    assert re.match(rf"{op}: ({subject}) ", message), message
    return None


def assert_near_float64(op, results, arguments):
    family, dtype = family_of(op), results[0].dtype
    if family == "layout" or op in ("take", "cast", "index_select", "moe_permute"):
        expected = typed.cast(**arguments) if op == "cast" else _reference.expected(op, **arguments)
        for result, reference in zip(results, as_tuple(expected), strict=True):
            assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
            np.testing.assert_array_equal(result.astype(complex), reference.astype(complex))
        return
    operands, arguments = [], dict(arguments)
    if "keepdims" in arguments:  # NumPy takes fewer kinds of truth value.
        arguments["keepdims"] = bool(arguments["keepdims"])
    if family == "elementwise":
        is_integer = dtype.kind in "iu" and op in typed.WRAPPING
        ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer else (-np.inf, np.inf)
        for name in parameters_of(op):
            if name in (*OPERANDS, "exponent"):
                value = arguments.pop(name)
                if name in ("lo", "hi") and not isinstance(value, np.ndarray):
                    value = (
                        ends[name == "hi"] if value is None else min(max(value, ends[0]), ends[1])
                    )
                operands.append(value)
        if is_integer or op == "nextafter":
            function = typed.WRAPPING.get(op, np.nextafter)
            expected = function(*(np.asarray(operand).astype(dtype) for operand in operands))
            np.testing.assert_array_equal(results[0].astype("g"), expected.astype("g"))
            return
    references = _reference.expected(op, *operands, **arguments)
    bounds = _reference.error_bounds(op, *operands, **arguments) or [0] * len(references)
    tier = 2 if arguments.get("precision") == "fast" else 1
    for result, reference, bound in zip(results, references, bounds, strict=False):
        verdict = tw.compare(result, reference, tier=tier, atol=bound)
        assert verdict.passed, verdict


def written(op, arguments, results):
    """A static scale is returned as it was given."""
    is_static = op == "dequant_swiglu_quant" and arguments.get("scale") is not None
    return results[:1] if is_static and results else results


def with_clamped_groups(arguments):
    """The counts that a GPU works with, as it can't refuse them."""
    x, counts = next(iter(arguments.values())), arguments.get("group_sizes")
    if not isinstance(counts, np.ndarray) or counts.ndim != 1 or counts.dtype.kind != "i":
        return arguments
    ends = np.minimum(np.cumsum(np.maximum(counts, 0)), math.prod(np.shape(x)[:-1]))
    return arguments | {"group_sizes": np.diff(ends, prepend=0).astype(counts.dtype)}


def has_bad_tokens(op, arguments):
    """Whether only the values of lengths, positions or experts are wrong. ops/ tests that."""
    try:
        return family_of(op) in ("attention", "experts") and bool(tw.plan(op, **arguments))
    except (tw.ArgumentError, TypeError):
        return False


def try_a_call(op, seed, device):
    """Returns how it ended."""
    is_large = seed % LARGE_EVERY == 0
    calls = Calls(op, seed, *((LARGE_SIZES, LARGE_ELEMENTS) if is_large else (SIZES, ELEMENTS)))
    arguments = calls.draw()
    results = written(op, arguments, as_tuple(OPERATORS[op](**arguments)))
    spoils = calls.pick("nothing", "nothing", "an argument", "an argument", "an output")
    follows_float64 = add_special_values(calls, arguments) if calls.pick(0, 0, 1) else True
    broadcast_some(calls, arguments)
    if spoils == "an argument":
        follows_float64 &= spoil_an_argument(calls, arguments)

    clean = arguments | {name: arguments[name].copy() for name in tensors_in(arguments)}
    if device != "cpu":
        clean = with_clamped_groups(clean)
    expected = written(op, arguments, attempt(op, clean))
    assert expected or spoils == "an argument"
    if device != "cpu" and not expected and has_bad_tokens(op, clean):
        return "unreported"

    arena = Arena(calls.pick("numpy", "numpy", "cpu") if device == "cpu" else device, calls.random)
    inputs = {name: arena.store(arguments[name]) for name in tensors_in(arguments)}
    out = tuple(arena.reserve(one.shape, one.dtype) for one in expected or results)
    must_fail = expected is None
    if spoils == "an output":
        out, must_fail = spoil_an_output(calls, arena, out, list(inputs.values()))
    memory, image = arena.memory(), arena.image()
    placed = arguments | {name: view.of(memory) for name, view in inputs.items()}
    given = tuple(view.of(memory) if isinstance(view, View) else view for view in out)
    actual = written(op, arguments, attempt(op, placed, out=given))

    if actual is None:
        assert must_fail or spoils == "an output"
        assert np.array_equal(to_numpy(memory), image)
        return "refused"
    assert not must_fail
    for view, result in zip(out, actual, strict=True):
        view.of(image)[...] = result
    assert np.array_equal(to_numpy(memory), image)
    if device == "cpu" or tw.plan(op, **placed).tier == 1:
        assert_same_bits(actual, expected)
    if follows_float64:
        assert_near_float64(op, actual, clean)
    return "right" if actual[0].size else "empty"


def test_every_public_operator_is_tried():
    """Those of a cache are tried in ops/attention/test_cache.py."""
    public = {name: getattr(tw, name) for name in tw.__all__}
    assert (OPERATORS | CACHE_OPERATORS).keys() == {
        name
        for name, value in public.items()
        if inspect.isfunction(value) and "out" in inspect.signature(value).parameters
    }


@pytest.mark.parametrize("op", OPERATORS)
def test_a_right_answer_or_a_clear_error(device, op):
    count = EFFORT * (60 if family_of(op) == "elementwise" else 200)
    outcomes = collections.Counter()
    for seed in range(count):
        try:
            outcomes[try_a_call(op, seed, device)] += 1
        except Exception as error:
            error.add_note(f"try_a_call({op!r}, {seed}, {device!r})")
            raise
    assert min(outcomes["right"], outcomes["refused"]) >= count / 5, outcomes
