"""Matrix products."""

from typing import Any, Literal, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, DTypeLike
from tilewright._ops.declaration import operator
from tilewright._ops.quant import Activation, Gate
from tilewright._ops.results import Result, broadcast_shapes, like
from tilewright._weight import Weight

ProductPrecision: TypeAlias = Literal["strict", "fast", "hopper"]
Activations: TypeAlias = Literal["auto", "int8", "float8_e4m3fn"]


def _product(a: Array, b: Array, out_dtype: str | None, **_: Any) -> Result:
    batches = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return like(a, (*batches, *a.shape[-2:-1], *columns), out_dtype)


def floats_like(x: Array, shape: tuple[int, ...], out_dtype: str | None) -> Result:
    """The result of a product, which is bfloat16 for codes."""
    return like(x, shape, out_dtype or ("bfloat16" if x.itemsize == 1 else None))


@operator(_product)
def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    add: Array | None = None,
    out_dtype: DTypeLike | None = None,
    precision: ProductPrecision = "strict",
    out: Array | None = None,
) -> Array:
    """Compute ``a @ b + bias + add``, with float32 sums.

    Args:
        a: [..., M, K], of float32, float16 or bfloat16. Batches and vectors follow NumPy's rules.
        b: [..., K, N], of the same dtype. ``weight.T`` of an [N, K] weight is the fastest.
        bias: [N].
        add: A tensor that broadcasts to the result, such as a residual.
        out_dtype: A float dtype. By default, that of `a`.
        precision: With "strict", a row's bits don't depend on M or the thread count. "fast" lifts
            that, and lets Hopper multiply float32 as TF32. "hopper" is strict, and gives 16-bit
            floats the bits of an H100 on every device.
        out: Where to write the result.
    """
    return _core.matmul(a, b, bias, add, out_dtype, precision, out)


@operator(_product)
def quant_matmul(
    a: Array,
    b: Array,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    *,
    bias: Array | None = None,
    out_dtype: DTypeLike = "bfloat16",
    out_scale: Array | float | None = None,
    out_offset: Array | float | None = None,
    precision: ProductPrecision = "strict",
    out: Array | None = None,
) -> Array:
    """Compute ``float(a @ b + int32 bias) * b_scale * a_scale + float bias``, for int8 or float8.

    Args:
        a: [..., M, K] of float8_e4m3fn, or of int8 with K below 131,072, whose sums are exact.
        b: [..., K, N], of the same dtype. ``weight.T`` of an [N, K] weight is the fastest.
        a_scale: One value for each row, as [M] or [M, 1], or only one.
        b_scale: One value for each column, as [N] or [N, 1], or only one.
        bias: [N], of a float dtype or, for int8, of int32.
        out_dtype: A float dtype or, for int8, "int8" or "int32". The last takes no scales.
        out_scale: For int8 results, which are quantized as by `quantize`, like `out_offset`.
        precision: "hopper" gives float8 the bits of an H100 on every device.
        out: Where to write the result.
    """
    out_dtype = "bfloat16" if out_dtype is None else out_dtype
    return _core.quant_matmul(
        a, b, a_scale, b_scale, bias, out_dtype, out_scale, out_offset, precision, out
    )


@operator(lambda a, b, out_dtype, **_: floats_like(a, (a.shape[0], b.shape[-1]), out_dtype))
def grouped_matmul(
    a: Array,
    b: Array,
    group_sizes: Array,
    *,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    bias: Array | None = None,
    out_dtype: DTypeLike | None = None,
    precision: ProductPrecision = "strict",
    out: Array | None = None,
) -> Array:
    """Multiply each group of the rows of `a` by its own matrix, as `matmul` or `quant_matmul` does.

    Args:
        a: [M, K], of a float dtype, int8 or float8_e4m3fn.
        b: [G, K, N], of the same dtype.
        group_sizes: [G] counts of consecutive rows, int32 or int64. Later rows come out as zeros.
        a_scale: For codes: one value for each row, or only one.
        b_scale: For codes: [G, N], [G, N, 1], [N], or one value.
        bias: [G, N] or [N].
        out_dtype: A float dtype, or "int32" for int8. By default as `a`, or bfloat16 for codes.
        precision: As for `matmul`.
        out: Where to write the result.
    """
    return _core.grouped_matmul(
        a, b, group_sizes, a_scale, b_scale, bias, out_dtype, precision, out
    )


@operator(
    lambda x, weight, out_dtype, **_: floats_like(x, (*x.shape[:-1], weight.shape[-2]), out_dtype)
)
def linear(
    x: Array,
    weight: Array | Weight,
    bias: Array | None = None,
    *,
    x_scale: Array | float | None = None,
    activations: Activations | None = "auto",
    precision: ProductPrecision = "strict",
    out_dtype: DTypeLike | None = None,
    group_sizes: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Compute ``x @ weight.T + bias``, from [..., K] to [..., N].

    Args:
        x: A float dtype, or codes of int8 or float8_e4m3fn with `x_scale`. Codes for a rotated
            weight must come from a quantizer that had ``rotate=True``.
        weight: A `Weight` of [N, K], or a plain tensor, which has no scales.
        bias: [N].
        x_scale: For codes: one value for each row, or only one, or float32 [..., blocks] with one
            for each of the weight's blocks along K.
        activations: What floats are quantized to, or None to keep them. "auto" is float8 for a
            float8 weight, None for a float one, and otherwise "int8".
        precision: As for `matmul`. With int8 activations, every device has the same bits anyway.
        out_dtype: A float dtype. By default that of `x`, or bfloat16 for codes.
        group_sizes: [G] counts of the rows of a 2-D `x`, for a weight of [G, N, K].
        out: Where to write the result.
    """
    return _core.linear(
        x, weight, bias, x_scale, activations, precision, out_dtype, group_sizes, out
    )


@operator(
    lambda x, out_dtype, **_: floats_like(x, x.shape, out_dtype),
    inputs="in, x, gate_up, gate_up_scale, down, down_scale",
)
def quant_mlp(
    x: Array,
    gate_up: Array | Weight,
    gate_up_scale: Array | float | Weight | None = None,
    down: Array | Weight | None = None,
    down_scale: Array | float | None = None,
    *,
    x_scale: Array | float | None = None,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    out_dtype: DTypeLike | None = None,
    gate: Gate = "first",
    activation: Activation = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
    activations: Activations | None = "auto",
    precision: ProductPrecision = "strict",
    rotate: bool = False,
    out: Array | None = None,
) -> Array:
    """Run a feed-forward block, from [..., H] to [..., H].

    It has the bits of `linear` to float32, `swiglu` and `linear`. With two Weights, call it as
    ``quant_mlp(x, gate_up, down)``.

    Args:
        x: A float dtype, or codes with `x_scale`, as `add_rms_norm_quant` gives them.
        gate_up: [2I, H]: a `Weight`, or a tensor of int8 or float8_e4m3fn.
        gate_up_scale: For a tensor: [2I] or [2I, 1], as `dynamic_quant` gives it.
        down: [H, I], likewise.
        down_scale: For a tensor: [H] or [H, 1].
        x_scale: As for `linear`, like `activations` and `precision`.
        gate_up_bias: [2I], of a float dtype or, for int8 by rows, of int32.
        down_bias: [H], likewise.
        smooth_scale: [I]. It multiplies the values between the products.
        group_sizes: [G] counts of the rows of a 2-D `x`. Weights then have a first axis of G, and
            their scales and biases and `smooth_scale` may.
        out_dtype: A float dtype. By default that of `x`, or bfloat16 for codes.
        gate: As for `swiglu`, like `activation`, `clamp`, `alpha` and `linear_bias`.
        rotate: Says that two tensors of codes are of rotated weights. A `Weight` knows that itself.
        out: Where to write the result.
    """
    if down is None and isinstance(gate_up_scale, Weight):
        gate_up_scale, down = None, gate_up_scale
    return _core.quant_mlp(
        x,
        gate_up,
        gate_up_scale,
        down,
        down_scale,
        x_scale,
        gate_up_bias,
        down_bias,
        smooth_scale,
        group_sizes,
        out_dtype,
        gate,
        activation,
        clamp,
        alpha,
        linear_bias,
        activations,
        precision,
        rotate,
        out,
    )
