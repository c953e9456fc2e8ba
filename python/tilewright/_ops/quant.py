"""The quantization family."""

from typing import Any, Literal, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, Precision
from tilewright._ops.declaration import operator
from tilewright._ops.results import Result, ceil_div, for_each_row, like, like_x

Gate: TypeAlias = Literal["first", "second", "even"]
Activation: TypeAlias = Literal["silu", "gelu", "gelu_tanh"]


NO_SCALE = Result((0,), "float32")
"""Stands for a static call's scale in a graph, where an operator may not return its input."""


def _gated(x: Array, dtype: str | None = None, **_: Any) -> Result:
    return like(x, (*x.shape[:-1], x.shape[-1] // 2), dtype)


def _gated_codes(x: Array, scale: object, dtype: str, **_: Any) -> list[Result]:
    return [_gated(x, dtype), for_each_row(x) if scale is None else NO_SCALE]


def _codes_and_scales(x: Array, block: int | None, dtype: str, **_: Any) -> list[Result]:
    blocks = 1 if block is None else ceil_div(x.shape[-1], block)
    return [like(x, dtype=dtype), for_each_row(x, blocks)]


@operator(_gated)
def swiglu(
    x: Array,
    *,
    gate: Gate = "first",
    activation: Activation = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
    out: Array | None = None,
) -> Array:
    """Compute ``g * sigmoid(alpha * g) * (l + linear_bias)``, from [..., 2H] to [..., H].

    Args:
        x: float32, float16 or bfloat16. The result has its dtype.
        gate: Where the gate ``g`` is: in the first half of a row, the second half, or the even
            columns. The linear term ``l`` is the rest.
        activation: "gelu" or "gelu_tanh" puts that function of ``g`` in place of
            ``g * sigmoid(alpha * g)``.
        clamp: First limits ``g`` to at most this, and ``l`` to within plus or minus this.
        alpha: The slope inside SiLU's sigmoid. The GELUs have none.
        linear_bias: Added to ``l``.
        out: Where to write the result.
    """
    return _core.swiglu(x, gate, activation, clamp, alpha, linear_bias, out)


@operator(_gated_codes)
def dequant_swiglu_quant(
    x: Array,
    *,
    weight_scale: Array | None = None,
    activation_scale: Array | None = None,
    bias: Array | None = None,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    gate: Gate = "first",
    activation: Activation = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
    scale: Array | float | None = None,
    offset: Array | float | None = None,
    dtype: DTypeLike = "int8",
    precision: Precision = "strict",
    rotate: bool = False,
    out: tuple[Array, Array] | Array | None = None,
) -> tuple[Array, Array]:
    """Dequantize, apply SwiGLU and quantize, in one pass from [..., 2H] to [..., H].

    The input to `swiglu` is ``float(x + int32 bias) * weight_scale * activation_scale + float
    bias``. Its result is multiplied by `smooth_scale`, then quantized as by `dynamic_quant` or, if
    `scale` is given, as by `quantize`.

    Args:
        x: int32, float32, float16 or bfloat16.
        weight_scale: [2H], or [G, 2H] with groups.
        activation_scale: One value for each row, as [T] or [T, 1].
        bias: [2H] or [G, 2H]. It may be int32 if `x` is; that sum wraps.
        smooth_scale: [H] or [G, H].
        group_sizes: [G] counts of consecutive rows, int32 or int64. Later rows come out as zeros.
        gate: As for `swiglu`, like `activation`, `clamp`, `alpha` and `linear_bias`.
        scale: Makes the quantization static. As for `quantize`, like `offset`.
        dtype: "int8" or "float8_e4m3fn".
        precision: "fast" lets a GPU use its approximate exponential and reciprocal.
        rotate: As for `dynamic_quant`. Not with a static `scale`.
        out: ``(y, scale)``, or only ``y`` if the quantization is static.

    Returns:
        The codes ``y``, and the float32 scales [..., 1] or else the static `scale` as it was given.
    """
    if scale is not None:
        out = _without_static_scale(out, scale)
    result = _core.dequant_swiglu_quant(
        x,
        weight_scale,
        activation_scale,
        bias,
        smooth_scale,
        group_sizes,
        gate,
        activation,
        clamp,
        alpha,
        linear_bias,
        scale,
        offset,
        dtype,
        precision,
        rotate,
        out,
    )
    return result if scale is None or isinstance(out, _core.PlanRequest) else (result, scale)


def _without_static_scale(out: Any, scale: Array) -> Any:
    """Let a static call's ``(y, scale)`` be passed back as `out`, as a dynamic call's can."""
    if isinstance(out, _core.PlanRequest):
        return out.with_out(_without_static_scale(out.out, scale))
    match out:
        case (y, second) if second is None or second is scale:
            return y
    return out


@operator(_codes_and_scales)
def dynamic_quant(
    x: Array,
    *,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    block: int | None = None,
    dtype: DTypeLike = "int8",
    rotate: bool = False,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Quantize each row by its own largest magnitude.

    With ``v = x * smooth_scale``: ``scale = max|v| / 127`` (448 for float8), and ``y`` is
    ``v * (1 / scale)`` rounded half to even. A row whose maximum is under 2^-100 gives zeros and
    scale 0. A row with NaN or infinity gives zeros and scale NaN.

    Args:
        x: [..., H], float32, float16 or bfloat16.
        smooth_scale: [H], or [G, H] with groups.
        group_sizes: [G] counts of consecutive rows, int32 or int64. Later rows come out as zeros.
        block: Gives each run of this many columns a scale of its own.
        dtype: "int8" or "float8_e4m3fn".
        rotate: Multiplies `v` by the Hadamard matrix that a rotated `Weight` was multiplied by.
        out: ``(y, scale)``.

    Returns:
        The codes ``y``, and float32 scales of shape [..., 1] or [..., ceil(H / block)].
    """
    return _core.dynamic_quant(x, smooth_scale, group_sizes, block, dtype, rotate, out)


@operator(like_x)
def quantize(
    x: Array,
    scale: Array | float,
    offset: Array | float | None = None,
    *,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    block: int | None = None,
    dtype: DTypeLike = "int8",
    out: Array | None = None,
) -> Array:
    """Round ``x * smooth_scale / scale + offset`` half to even, and saturate. NaN gives 0 in int8.

    Args:
        x: float32, float16 or bfloat16.
        scale: A number, or a float tensor that broadcasts to `x`; with groups, after a first axis
            of G.
        offset: Like `scale`.
        smooth_scale: [H], or [G, H] with groups.
        group_sizes: [G] counts of consecutive rows, int32 or int64. Later rows come out as zeros.
        block: The last axis of `scale` and `offset` has a value for each run of this many columns.
        dtype: "int8" or "float8_e4m3fn".
        out: Where to write the codes.
    """
    return _core.quantize(x, scale, offset, smooth_scale, group_sizes, block, dtype, out)


@operator(lambda q, dtype, **_: like(q, dtype=dtype))
def dequantize(
    q: Array,
    scale: Array | float,
    offset: Array | float | None = None,
    *,
    block: int | None = None,
    dtype: DTypeLike = "float32",
    out: Array | None = None,
) -> Array:
    """Compute ``(q - offset) * scale``.

    Args:
        q: int8, float8_e4m3fn or int32.
        scale: A number, or a float tensor that broadcasts to `q`.
        offset: Like `scale`.
        block: The last axis of `scale` and `offset` has a value for each run of this many columns.
        dtype: "float32", "float16" or "bfloat16".
        out: Where to write the result.
    """
    return _core.dequantize(q, scale, offset, block, dtype, out)
