"""What a call should give, from the float64 references and the derived bounds."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright import _reference
from tilewright._arrays import Array
from tilewright._golden import rounding
from tilewright._golden.calls import Call
from tilewright._plan import find_operator
from tilewright._reference import elementwise, quant, typed

_OPERANDS = ("x", "a", "b", "lo", "hi", "exponent")
# The argument that gives each quantizer's dtype.
_QUANTIZERS = {
    **dict.fromkeys(["quantize", "dynamic_quant", "dequant_swiglu_quant"], "dtype"),
    "add_rms_norm_quant": "dtype",
    "quant_matmul": "out_dtype",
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
    ties: Array | None = None
    """For a quantizer's int8 codes: the other code that each may be, or else its own."""

    @property
    def parts(self) -> dict[str, Array]:
        """The tensors that it has, by their keys in a manifest."""
        parts = {"expected": self.values, "bound": self.bound, "ties": self.ties}
        return {key: part for key, part in parts.items() if part is not None}

    def mapped(self, function: Callable[[Array], Array]) -> "Expectation":
        """Return it with a function applied to each of its tensors."""
        parts = self.values, self.bound, self.ties
        return Expectation(self.dtype, *(None if one is None else function(one) for one in parts))


def packed(dtype: str, values: Array, bound: Array | None) -> Expectation:
    """Return a reference's result as it is stored. Integers keep their dtype, and have no bound."""
    if np.dtype(dtype).kind in "biu":
        return Expectation(dtype, np.asarray(values).astype(dtype), None)
    return Expectation(dtype, np.asarray(values), bound)


def expect(call: Call, whole: Call | None = None) -> dict[str, Expectation]:
    """Return each result of a call that has its data, and may be a piece of the call `whole`."""
    # The operator checks the data, and tells dtypes and shapes. None of its values is used.
    results = _reference.as_tuple(find_operator(call.op)(**call.arguments))
    arguments = {name: _as_taken(name, value) for name, value in call.arguments.items()}
    is_quantized = call.op in _QUANTIZERS and results[0].dtype == np.int8
    unrounded = {_QUANTIZERS[call.op]: quant.UNROUNDED} if is_quantized else {}
    references = _references(call.op, arguments | unrounded, results[0].dtype)
    if whole and call.op in ("matmul", "grouped_matmul") and call.arguments["b"].ndim > 1:
        arguments["columns"] = whole.arguments["b"].shape[-1]
    bounds = _reference.error_bounds(call.op, **arguments) or [None] * len(results)
    found = {}
    for name, result, values, bound in zip(
        call.output_names, results, references, bounds, strict=False
    ):
        if is_quantized and name == "y":
            one = Expectation(
                "int8", np.rint(values).astype("i1"), None, rounding.other_codes(values)
            )
        else:
            one = packed(result.dtype.name, values, bound)
        found[name] = one.mapped(functools.partial(np.broadcast_to, shape=result.shape))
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
