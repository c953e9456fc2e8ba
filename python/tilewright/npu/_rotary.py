"""torch_npu's rotary embedding."""

import torch
from torch import Tensor

import tilewright as tw
from tilewright.npu import _operators as ops
from tilewright.npu._arguments import FLOATS, check_choice, check_dtype, refuse_given


def npu_rotary_mul(
    input: Tensor,  # noqa: A002
    r1: Tensor,
    r2: Tensor,
    rotary_mode: str = "half",
    rotate: Tensor | None = None,
) -> Tensor:
    """Compute ``input * r1 + turned * r2`` in float32, where a pair (a, b) is turned to (-b, a).

    Args:
        input: [..., D], of a float dtype. The result has its shape and dtype.
        r1: The cosines, which broadcast to `input`.
        r2: The sines, likewise.
        rotary_mode: "half" pairs a channel of each half, and "interleave" pairs neighbours.
        rotate: Not supported.
    """
    function = "npu_rotary_mul"
    check_choice(function, "rotary_mode", rotary_mode, ("half", "interleave"))
    refuse_given(function, rotate=rotate)
    check_dtype(function, "input", input, *FLOATS)
    shape = list(input.shape)
    if not shape or shape[-1] % 2:
        raise tw.ArgumentError(f"{function}: input must have an even last axis, got {shape}")
    for name, factor in (("r1", r1), ("r2", r2)):
        lengths = zip(factor.shape[::-1], shape[::-1], strict=False)
        if factor.ndim > input.ndim or any(own not in (1, full) for own, full in lengths):
            raise tw.ArgumentError(
                f"{function}: {name} must broadcast to {shape}, got {list(factor.shape)}"
            )

    # `tilewright.rope` has one angle for a pair, whereas here each channel has its own factors.
    if rotary_mode == "half":
        half = shape[-1] // 2
        turned = torch.cat((-input[..., half:], input[..., :half]), -1)
    else:
        turned = torch.stack((-input[..., 1::2], input[..., ::2]), -1).flatten(-2)
    total = ops.add(ops.multiply(input, r1.float()), ops.multiply(turned, r2.float()))
    y: Tensor = ops.cast(total, input.dtype)
    return y
