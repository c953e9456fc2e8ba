"""The fused quantizer from the instructions that are exact on an Ascend vector core.

Those are multiplies, adds, casts, shifts, minima and maxima. Each NumPy operation here is one such
instruction, rounded to float32 by itself. No device has been compared with it.
"""

import math

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden.calls import Call
from tilewright._reference.quant import per_column

_SIGMOID_CLAMP = 50
_TAYLOR = [np.float32(1 / math.factorial(power)) for power in range(7, -1, -1)]
_NEWTON_STEPS = 3
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def check(call: Call) -> None:
    """Raise unless the recipe covers this call."""
    if call.op != "dequant_swiglu_quant":
        raise tw.ArgumentError(f"--arithmetic ascend is for dequant_swiglu_quant, got {call.op}")
    recipe = {"activation": "silu", "dtype": "int8", "scale": None, "rotate": False}
    for name, covered in recipe.items():
        if call.arguments.get(name, covered) != covered:
            raise tw.ArgumentError(
                f"--arithmetic ascend is SiLU with dynamic int8 codes, and has no other {name}"
            )


def _power_of_two(exponent: Array) -> Array:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)


def _exp(x: Array) -> Array:
    k = np.rint(x * np.float32(math.log2(math.e)))
    r = x - k * np.float32(math.log(2))
    series: Array = _TAYLOR[0]
    for coefficient in _TAYLOR[1:]:
        series = series * r + coefficient
    return series * _power_of_two(k.astype(np.int32))


def _reciprocal(x: Array) -> Array:
    """Of positive values. The seed is the chord of 1/m over [1, 2), which is within 1/8."""
    bits = x.view(np.int32)
    fraction = bits & ((1 << _MANTISSA_BITS) - 1)
    mantissa = (fraction + (_EXPONENT_BIAS << _MANTISSA_BITS)).view(np.float32)
    y = (1.5 - 0.5 * mantissa) * _power_of_two(_EXPONENT_BIAS - (bits >> _MANTISSA_BITS))
    for _ in range(_NEWTON_STEPS):
        y = y * (2 - x * y)
    return y


def sigmoid(x: Array) -> Array:
    """Return the software sigmoid of float32 values. It is constant beyond 50 either way."""
    return _reciprocal(_exp(-np.clip(x, -_SIGMOID_CLAMP, _SIGMOID_CLAMP)) + 1)


def _quantize(values: Array) -> tuple[Array, Array]:
    """The two divisions are of one number a row, and so are not the vector unit's."""
    peak = np.abs(values).max(axis=-1, keepdims=True, initial=0)
    scale = np.where(np.isfinite(peak), peak / 127, np.nan)
    halves = (values * (1 / scale)).astype(np.float16)
    codes = np.where(scale > 0, np.clip(np.rint(halves), -128, 127), 0)
    return codes.astype(np.int8), scale


@np.errstate(all="ignore")
def dequant_swiglu_quant(call: Call) -> tuple[Array, Array]:
    """Return the int8 codes and the float32 scales of a call that has its data."""
    check(call)
    given = {name: value for name, value in call.arguments.items() if value is not None}
    x, groups = given["x"], given.get("group_sizes")

    def columns(name: str, shape: tuple[int, ...]) -> Array:
        return per_column(given[name], shape, groups)

    has_integer_bias = "bias" in given and given["bias"].dtype == np.int32
    values = (x + columns("bias", x.shape) if has_integer_bias else x).astype(np.float32)
    if "weight_scale" in given:
        values *= columns("weight_scale", x.shape).astype(np.float32)
    if "activation_scale" in given:
        values *= given["activation_scale"].astype(np.float32).reshape(*x.shape[:-1], 1)
    if "bias" in given and not has_integer_bias:
        values += columns("bias", x.shape).astype(np.float32)

    halves = np.split(values, 2, axis=-1)
    splits = {
        "first": halves,
        "second": halves[::-1],
        "even": [values[..., ::2], values[..., 1::2]],
    }
    gate, linear = splits[given.get("gate", "first")]
    if "clamp" in given:
        clamp = np.float32(given["clamp"])
        gate, linear = np.minimum(gate, clamp), np.clip(linear, -clamp, clamp)
    share = sigmoid(gate * np.float32(given.get("alpha", 1)))
    values = gate * share * (linear + np.float32(given.get("linear_bias", 0)))

    if "smooth_scale" in given:
        values *= columns("smooth_scale", values.shape).astype(np.float32)
    if groups is not None:
        rows = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)
        values = np.where(rows < groups.sum(), values, 0)
    return _quantize(values)
