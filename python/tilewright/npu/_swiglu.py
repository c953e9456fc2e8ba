"""torch_npu's SwiGLU, alone and between a dequantization and a quantization."""

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import (
    CODES,
    DType,
    check_choice,
    check_shape,
    read_axis,
    read_dtype,
    refuse_given,
)


def npu_swiglu(
    input: Tensor | None = None,  # noqa: A002
    dim: int = -1,
    *,
    self: Tensor | None = None,
) -> Tensor:
    """Compute ``silu(first half) * second half``, by `tilewright.swiglu`.

    Args:
        input: float32, float16 or bfloat16. The result has its dtype.
        dim: The axis to halve.
        self: What torch_npu's schema calls `input`, which is the name in its manual.
    """
    x = self if input is None else input
    if x is None or (input is not None and self is not None):
        raise TypeError("npu_swiglu() takes one tensor, as input or as self")
    axis = read_axis("npu_swiglu", "dim", dim, x)
    shape = list(x.shape)
    if shape[axis] % 2:
        raise tw.ArgumentError(f"npu_swiglu: input must have an even length on dim={dim}: {shape}")
    shape[axis] //= 2
    # An axis and those after it make one row, whose halves are that axis's halves.
    y: Tensor = ops.swiglu(x.flatten(axis))
    return y.view(shape)


def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DType | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Dequantize, apply SwiGLU and quantize, by `tilewright.dequant_swiglu_quant`.

    Args:
        x: [..., 2H], int32 or float.
        weight_scale: [2H], [1, 2H] or [G, 2H].
        activation_scale: One value for each row.
        bias: [2H]. An int32 one is added before the scales, and a float one after. Not with groups.
        quant_scale: [H], [1, H] or [G, H]. It multiplies before a dynamic quantization. In a static
            one it divides, and may be a single value or one for each group.
        quant_offset: Added after a static quantization's division. Not with groups.
        group_index: [G] counts of consecutive rows.
        activate_left: Makes the first half the gate, and not the second.
        quant_mode: 0 is static, and 1 dynamic.
        dst_type: int8, the default, or float8_e4m3fn.
        round_mode: Only 0, half to even.
        activate_dim: Only the last axis.
        swiglu_mode: 0 is ``silu(g) * l``. 1 and 2 clamp both, then compute
            ``g * sigmoid(glu_alpha * g) * (l + glu_bias)``. In mode 1 the gate is the even columns.
        clamp_limit: For modes 1 and 2, like `glu_alpha` and `glu_bias`.

    Returns:
        The codes [..., H], and a float32 scale for each row [...], which is 0 if static.
    """
    function = "npu_dequant_swiglu_quant"
    check_choice(function, "quant_mode", quant_mode, (0, 1))
    check_choice(function, "round_mode", round_mode, (None, 0))
    check_choice(function, "activate_dim", activate_dim, (None, -1, x.ndim - 1))
    check_choice(function, "swiglu_mode", swiglu_mode, (0, 1, 2))
    dtype = read_dtype(function, "dst_type", dst_type, *CODES)
    is_dynamic, is_clamped = quant_mode == 1, swiglu_mode != 0
    if is_dynamic:
        refuse_given(function, "with quant_mode=1", quant_offset=quant_offset)
        groups, half = 1 if group_index is None else group_index.numel(), x.size(-1) // 2
        check_shape(function, "quant_scale", quant_scale, [half], [1, half], [groups, half])
    if group_index is not None:
        refuse_given(function, "with group_index", bias=bias, quant_offset=quant_offset)
    if is_clamped and not clamp_limit > 0:
        raise tw.ArgumentError(f"{function}: clamp_limit must be positive, got {clamp_limit}")

    divisor = 1.0 if quant_scale is None else quant_scale
    y, scale = ops.dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=activation_scale,
        bias=bias,
        smooth_scale=quant_scale if is_dynamic else None,
        group_sizes=group_index,
        gate="even" if swiglu_mode == 1 else "first" if activate_left else "second",
        clamp=clamp_limit if is_clamped else None,
        alpha=glu_alpha if is_clamped else 1.0,
        linear_bias=glu_bias if is_clamped else 0.0,
        scale=None if is_dynamic else divisor,
        offset=quant_offset,
        dtype=dtype,
    )
    return y, scale.squeeze(-1) if is_dynamic else x.new_zeros(x.shape[:-1], dtype=torch.float32)
