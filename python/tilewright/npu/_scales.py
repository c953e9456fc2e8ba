"""The int64 in which torch_npu packs a product's scale and offset.

Its low half is a float32, bits 37 to 45 are a signed offset, and bit 46 is set.
"""

import torch
from torch import Tensor

from tilewright.npu._arguments import FLOATS, check_choice, check_dtype, check_shape

_DROPPED_BITS = 13


def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    """Pack the high 19 bits of each float32 scale, and its offset, into an int64.

    Args:
        scale: Of a float dtype.
        offset: Rounded to an integer from -256 to 255. It has the shape of `scale`, unless one of
            the two is [1].
        round_mode: 0 cuts the scale's other bits off, and 1 rounds half to even.
    """
    function = "npu_trans_quant_param"
    check_choice(function, "round_mode", round_mode, (None, 0, 1))
    check_dtype(function, "scale", scale, *FLOATS)
    if scale.shape != (1,):
        check_shape(function, "offset", offset, scale.shape, [1])
    bits = scale.float().view(torch.int32).long()
    if round_mode == 1:  # A NaN's bits could carry into the sign.
        carry = (1 << _DROPPED_BITS - 1) - 1 + ((bits >> _DROPPED_BITS) & 1)
        bits = torch.where(scale.isnan(), bits, bits + carry)
    packed = (bits & (1 << 32) - (1 << _DROPPED_BITS)) | (1 << 46)
    return packed if offset is None else packed | ((_nine_bits(offset).long() & 0x1FF) << 37)


def read_scale(scale: Tensor) -> Tensor:
    """Return a product's scale as floats, whether or not it is packed."""
    if scale.dtype not in (torch.int64, torch.uint64):
        return scale
    return scale.unsqueeze(-1).view(torch.float32)[..., 0]


def read_code_offset(offset: Tensor | None, scale: Tensor | None) -> Tensor | None:
    """Return what a product adds to an int8 result: `offset`, or else one packed with `scale`."""
    if offset is not None:
        return _nine_bits(offset)
    if scale is None or scale.dtype not in (torch.int64, torch.uint64):
        return None
    return ((scale.view(torch.int64) << 18) >> 55).float()


def _nine_bits(offset: Tensor) -> Tensor:
    return offset.float().round().clamp(-256, 255)
