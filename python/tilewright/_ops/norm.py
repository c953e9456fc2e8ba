"""Softmax and the norms. They take float32, float16 and bfloat16, and can work in place."""

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, Precision
from tilewright._ops.declaration import operator
from tilewright._ops.results import for_each_row, like, like_x


@operator(like_x)
def softmax(
    x: Array, axis: int = -1, *, precision: Precision = "strict", out: Array | None = None
) -> Array:
    """Compute ``exp(x) / sum(exp(x))`` along an axis, without overflow.

    Args:
        x: The result has its shape and dtype. A row with NaN or +inf, or of only -inf, gives NaN.
        axis: The axis whose results add up to 1.
        precision: "fast" lets a GPU use its approximate exponential.
        out: Where to write the result. It may be `x`.
    """
    return _core.softmax(x, axis, precision, out)


@operator(like_x)
def log_softmax(
    x: Array, axis: int = -1, *, precision: Precision = "strict", out: Array | None = None
) -> Array:
    """Compute ``x - log(sum(exp(x)))`` along an axis. The arguments are those of `softmax`."""
    return _core.log_softmax(x, axis, precision, out)


@operator(like_x)
def rms_norm(
    x: Array, weight: Array | None = None, *, eps: float = 1e-6, out: Array | None = None
) -> Array:
    """Compute ``x / sqrt(mean(x**2) + eps) * weight`` over the last axis.

    Args:
        x: [..., H]. The result has its shape and dtype.
        weight: [H], of any float dtype.
        eps: Keeps a row of zeros from giving NaN.
        out: Where to write the result. It may be `x`.
    """
    return _core.rms_norm(x, weight, eps, out)


@operator(lambda x, **_: [like(x), for_each_row(x)])
def rms_norm_with_rstd(
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Return `rms_norm`, and each row's ``1 / sqrt(mean(x**2) + eps)`` as float32 [..., 1]."""
    return _core.rms_norm_with_rstd(x, weight, eps, out)


@operator(like_x)
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """Compute ``(x - mean) / sqrt(var + eps) * weight + bias`` over the last axes.

    Args:
        x: The result has its shape and dtype.
        weight: Has the shape of the last axes of `x`, and so says how many are normalized. With
            neither it nor `bias`, one is.
        bias: Has the same shape.
        eps: Keeps a constant row from giving NaN.
        out: Where to write the result. It may be `x`.
    """
    return _core.layer_norm(x, weight, bias, eps, out)


@operator(like_x)
def batch_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array | None = None,
    var: Array | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """Compute ``(x - mean) / sqrt(var + eps) * weight + bias`` for each channel.

    Args:
        x: [N, C, ...]. The result has its shape and dtype.
        weight: [C], like `bias`, `mean` and `var`.
        mean: Given together with `var`. By default, both are the batch's own, with no correction.
        eps: Keeps a constant channel from giving NaN.
        out: Where to write the result. It may be `x`.
    """
    return _core.batch_norm(x, weight, bias, mean, var, eps, out)


@operator(lambda x, **_: [like(x), like(x)])
def add_rms_norm(
    x: Array,
    residual: Array,
    weight: Array,
    *,
    eps: float = 1e-6,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Round ``total = x + residual`` to the dtype of `x`, and apply `rms_norm` to it, in one pass.

    Args:
        x: [..., H].
        residual: Has the shape and dtype of `x`.
        weight: As for `rms_norm`, like `eps`.
        out: ``(y, total)``. Each may be `x` or `residual`.

    Returns:
        ``(y, total)``, of the shape and dtype of `x`.
    """
    return _core.add_rms_norm(x, residual, weight, eps, out)


@operator(lambda x, **_: [like(x), like(x), for_each_row(x)])
def add_rms_norm_with_rstd(
    x: Array,
    residual: Array,
    weight: Array,
    *,
    eps: float = 1e-6,
    out: tuple[Array, Array, Array] | None = None,
) -> tuple[Array, Array, Array]:
    """Return ``(y, total)`` of `add_rms_norm`, and ``rstd`` of `rms_norm_with_rstd`."""
    return _core.add_rms_norm_with_rstd(x, residual, weight, eps, out)


@operator(lambda x, dtype, **_: [like(x, dtype=dtype), for_each_row(x), like(x)])
def add_rms_norm_quant(
    x: Array,
    residual: Array,
    weight: Array,
    *,
    eps: float = 1e-6,
    bias: Array | None = None,
    smooth_scale: Array | None = None,
    dtype: DTypeLike = "int8",
    rotate: bool = False,
    out: tuple[Array, Array, Array] | None = None,
) -> tuple[Array, Array, Array]:
    """Apply `add_rms_norm`, then `dynamic_quant` to its float32 result, in one pass.

    Args:
        x: As for `add_rms_norm`, like `residual`, `weight` and `eps`.
        bias: [H]. Added to the normalized values.
        smooth_scale: [H]. Multiplies them next, before they are quantized.
        dtype: "int8" or "float8_e4m3fn".
        rotate: As for `dynamic_quant`.
        out: ``(y, scale, total)``. `total` may be `x` or `residual`.

    Returns:
        The codes ``y``, their float32 scales [..., 1], and ``total``.
    """
    return _core.add_rms_norm_quant(
        x, residual, weight, eps, bias, smooth_scale, dtype, rotate, out
    )
