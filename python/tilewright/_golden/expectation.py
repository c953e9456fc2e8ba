"""What a call should give, from the float64 references and the derived bounds."""

import dataclasses
import inspect
from typing import Any

import numpy as np

from tilewright import _reference
from tilewright._arrays import Array
from tilewright._golden.calls import Call
from tilewright._plan import find_operator
from tilewright._reference import elementwise, typed

# float64 takes 8 bytes an element several times over, so large calls go a slab at a time.
_SLAB_ELEMENTS = 1 << 22
_OPERANDS = ("x", "a", "b", "lo", "hi", "exponent")
_NAMES = {
    "dequant_swiglu_quant": ("y", "scale"),
    "dynamic_quant": ("y", "scale"),
    "var_mean": ("var", "mean"),
    "max_with_index": ("values", "indices"),
    "min_with_index": ("values", "indices"),
    "rms_norm_with_rstd": ("y", "rstd"),
    "add_rms_norm": ("y", "total"),
    "add_rms_norm_with_rstd": ("y", "total", "rstd"),
    "add_rms_norm_quant": ("y", "scale", "total"),
}


@dataclasses.dataclass(frozen=True)
class Expectation:
    """One of a call's results."""

    dtype: str
    """What a kernel writes."""
    values: Array
    """float64, unless `dtype` holds them exactly by definition, as for codes and copies."""
    bound: Array | None
    """The absolute error that each element may have, if the result can cancel."""


def output_names(call: Call) -> tuple[str, ...]:
    """Return the results that a kernel writes, which a static scale is not among."""
    is_static = call.arguments.get("scale") is not None
    return ("y",) if is_static else _NAMES.get(call.op, ("y",))


def expect(call: Call) -> dict[str, Expectation]:
    """Return each result of a call that has its data."""
    axis, slabs = _slabs(call)
    parts = [_expect_whole(slab) for slab in slabs]
    if len(parts) == 1:
        return parts[0]
    joined = {}
    for name, first in parts[0].items():
        values = np.concatenate([part[name].values for part in parts], axis)
        bounds: list[Array] = [part[name].bound for part in parts]
        bound = None if first.bound is None else np.concatenate(bounds, axis)
        joined[name] = Expectation(first.dtype, values, bound)
    return joined


def _slabs(call: Call) -> tuple[int, list[Call]]:
    """Cut the operators whose listed cases are huge. Also return the results' axis that is cut."""
    x, reduced = call.arguments.get("x", np.empty(0)), call.arguments.get("axis")
    if np.ndim(x) < 2 or x.size <= _SLAB_ELEMENTS:
        return 0, [call]
    if call.op == "sum" and isinstance(reduced, int):
        axis = int(reduced % x.ndim == 0)
    elif call.op == "dynamic_quant" and "group_sizes" not in call.tensors:
        axis = 0
    else:
        return 0, [call]
    parts = np.array_split(x, min(-(-x.size // _SLAB_ELEMENTS), x.shape[axis]), axis)
    slabs = [Call(call.op, call.arguments | {"x": part}) for part in parts]
    return axis if call.arguments.get("keepdims") else 0, slabs


def _expect_whole(call: Call) -> dict[str, Expectation]:
    # The operator checks the data, and tells dtypes and shapes. None of its values is used.
    results = _reference.as_tuple(find_operator(call.op)(**call.arguments))
    arguments = {name: _as_taken(name, value) for name, value in call.arguments.items()}
    references = _references(call.op, arguments, results[0].dtype)
    bounds = _reference.error_bounds(call.op, **arguments)
    found = {}
    for index, name in enumerate(output_names(call)):
        result, values = results[index], np.asarray(references[index])
        is_integer = result.dtype.kind in "biu"
        found[name] = Expectation(
            result.dtype.name,
            np.broadcast_to(values.astype(result.dtype) if is_integer else values, result.shape),
            np.broadcast_to(bounds[index], result.shape) if bounds and not is_integer else None,
        )
    return found


def _as_taken(name: str, value: Any) -> Any:
    """A number that is a term of a sum is an input like any other, and so is a float32."""
    if isinstance(value, float) and name in (*_OPERANDS, "offset", "linear_bias"):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    return value


def _references(op: str, arguments: dict[str, Any], dtype: np.dtype[Any]) -> tuple[Array, ...]:
    if op == "cast":
        return (typed.cast(**arguments),)
    if op not in elementwise.FUNCTIONS and op != "nextafter":
        return _reference.expected(op, **arguments)
    wraps = op in typed.WRAPPING and dtype.kind in "iu"
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if wraps else (-np.inf, np.inf)
    given = dict(zip(("lo", "hi"), ends, strict=True))
    given |= {name: value for name, value in arguments.items() if value is not None}
    names = [name for name in inspect.signature(find_operator(op)).parameters if name in _OPERANDS]
    operands = [given[name] for name in names]
    with np.errstate(all="ignore"):
        if wraps or op == "nextafter":
            function = typed.WRAPPING.get(op, np.nextafter)
            return (function(*(np.asarray(operand, dtype) for operand in operands)),)
    options = {name: value for name, value in arguments.items() if name not in names}
    return _reference.expected(op, *operands, **options)
