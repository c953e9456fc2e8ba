"""torch_npu's RMS norms."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import (
    CODES,
    DType,
    check_choice,
    check_dtype,
    check_shape,
    read_dtype,
    refuse_given,
)
from tilewright.npu._quant import npu_quantize


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Compute ``self * rstd * gamma``, by `tilewright.rms_norm_with_rstd`.

    Args:
        self: float32, float16 or bfloat16.
        gamma: Has the shape of the last axes of `self`, and so says how many are normalized.
        epsilon: Added to the mean of the squares.

    Returns:
        ``(y, rstd)``. ``rstd`` is float32, with a length of 1 on the normalized axes.
    """
    first = _first_normalized_axis("npu_rms_norm", self, gamma)
    y, rstd = ops.rms_norm_with_rstd(self.flatten(first), gamma.flatten(), eps=epsilon)
    return y.view(self.shape), rstd.view([*self.shape[:first]] + [1] * gamma.ndim)


def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """Apply `npu_rms_norm` to ``x1 + x2``, by `tilewright.add_rms_norm_with_rstd`.

    Returns:
        ``(y, rstd, x1 + x2)``.
    """
    function = "npu_add_rms_norm"
    _check_addends(function, x1, x2)
    first = _first_normalized_axis(function, x1, gamma)
    y, total, rstd = ops.add_rms_norm_with_rstd(
        x1.flatten(first), x2.flatten(first), gamma.flatten(), eps=epsilon
    )
    return y.view(x1.shape), rstd.view([*x1.shape[:first]] + [1] * gamma.ndim), total.view(x1.shape)


def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None = None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: DType | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize ``x1 + x2`` to float32, and quantize it once or twice as `npu_quantize` does.

    Args:
        x1: Of a float dtype.
        x2: Has the shape and dtype of `x1`.
        gamma: Has the shape of the last axes of `x1`, and so says how many are normalized.
        scales1: Has the shape of `gamma`, or is [1].
        zero_points1: Likewise, of a float or an integer dtype.
        beta: Likewise. It is added after `gamma` is applied.
        scales2: For a second quantization, like `zero_points2`.
        axis: Only the last.
        epsilon: Added to the mean of the squares.
        div_mode: False multiplies by the scales.
        dst_type: int8, the default, or float8_e4m3fn.

    Returns:
        ``(y1, y2, x1 + x2)``, of the shape of `x1`. Without `scales2`, ``y2`` is uninitialized.
    """
    function = "npu_add_rms_norm_quant"
    check_choice(function, "axis", axis, (-1, x1.ndim - 1))
    dtype = read_dtype(function, "dst_type", dst_type, *CODES)
    _check_addends(function, x1, x2)
    first = _first_normalized_axis(function, x1, gamma)
    for name, vector in (
        ("scales1", scales1),
        ("zero_points1", zero_points1),
        ("beta", beta),
        ("scales2", scales2),
        ("zero_points2", zero_points2),
    ):
        check_shape(function, name, vector, gamma.shape, [1])
    if scales2 is None:
        refuse_given(function, "without scales2", zero_points2=zero_points2)

    # `add_rms_norm` would round to the dtype of `x1`, which in bfloat16 moves many codes by one.
    total = ops.add(x1, x2)
    values = ops.rms_norm(total.flatten(first).float(), gamma.flatten(), eps=epsilon)
    if beta is not None:
        values = ops.add(values, beta.flatten())

    def quantized(scales: Tensor, zero_points: Tensor | None) -> Tensor:
        offsets = None if zero_points is None else zero_points.flatten()
        return npu_quantize(values, scales.flatten(), offsets, dtype, -1, div_mode).view(x1.shape)

    y2 = (
        x1.new_empty(x1.shape, dtype=dtype) if scales2 is None else quantized(scales2, zero_points2)
    )
    return quantized(scales1, zero_points1), y2, total


def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: DType | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Normalize ``x1 + x2`` and quantize it once or twice, each by `tilewright.add_rms_norm_quant`.

    Args:
        x1: [..., H], of a float dtype.
        x2: Has the shape and dtype of `x1`.
        gamma: [H].
        smooth_scale1: [H]. It multiplies the normalized values before the first quantization.
        smooth_scale2: Likewise for the second.
        beta: [H], added after `gamma` is applied.
        epsilon: Added to the mean of the squares.
        output_mask: Whether to do each quantization. By default the first is done, and the second
            if there are two smoothing scales.
        y_dtype: int8, the default, or float8_e4m3fn.

    Returns:
        ``(y1, y2, x1 + x2, scale1, scale2)``, with a float32 scale for each row [...]. The codes
        and scale of a quantization that isn't done have no axes, and are uninitialized.
    """
    function = "npu_add_rms_norm_dynamic_quant"
    dtype = read_dtype(function, "y_dtype", y_dtype, *CODES)
    _check_addends(function, x1, x2)
    smooth_scales = {"smooth_scale1": smooth_scale1, "smooth_scale2": smooth_scale2}
    for name, vector in {"gamma": gamma, "beta": beta, **smooth_scales}.items():
        check_shape(function, name, vector, x1.shape[-1:])
    mask = output_mask or (True, smooth_scale1 is not None and smooth_scale2 is not None)
    if len(mask) != 2 or not any(mask):
        raise tw.ArgumentError(f"{function}: output_mask must be two flags, one set, got {mask}")
    for is_wanted, (name, smooth_scale) in zip(mask, smooth_scales.items(), strict=True):
        if smooth_scale is not None and not is_wanted:
            raise tw.ArgumentError(f"{function}: {name} needs its flag set in output_mask")

    codes, scales = [], []
    for is_wanted, smooth_scale in zip(mask, smooth_scales.values(), strict=True):
        if is_wanted:
            y, scale, total = ops.add_rms_norm_quant(
                x1, x2, gamma, eps=epsilon, bias=beta, smooth_scale=smooth_scale, dtype=dtype
            )
        else:
            y, scale = x1.new_empty((), dtype=dtype), x1.new_empty(1, dtype=torch.float32)
        codes.append(y)
        scales.append(scale.squeeze(-1))
    return codes[0], codes[1], total, scales[0], scales[1]


def _check_addends(function: str, x1: Tensor, x2: Tensor) -> None:
    check_shape(function, "x2", x2, x1.shape)
    check_dtype(function, "x2", x2, x1.dtype)


def _first_normalized_axis(function: str, x: Tensor, gamma: Tensor) -> int:
    first = max(x.ndim - max(gamma.ndim, 1), 0)
    check_shape(function, "gamma", gamma, x.shape[first:])
    return first
