"""torch_npu's int4, which is eight codes in each int32, with the first in the lowest bits."""

import torch
from torch import Tensor

import tilewright as tw

INT4 = torch.quint4x2
"""What asks a quantizer for int4. The codes are signed in spite of the name."""

PACKED = torch.int32


def pack(function: str, name: str, codes: Tensor) -> Tensor:
    """Saturate int8 codes [..., H] to int4, and pack them as [..., H / 8]. `name` is the input."""
    if codes.ndim == 0 or codes.shape[-1] % 8:
        raise tw.ArgumentError(
            f"{function}: for int4, {name} must have a multiple of 8 columns: {list(codes.shape)}"
        )
    pairs = codes.clamp(-8, 7).reshape(*codes.shape[:-1], codes.shape[-1] // 8, 4, 2)
    return ((pairs[..., 0] & 15) | (pairs[..., 1] << 4)).contiguous().view(PACKED).squeeze(-1)


def unpack(x: Tensor) -> Tensor:
    """Return int8 codes [..., 8W] for packed ones [..., W], and any other tensor as it is."""
    if x.dtype != PACKED:
        return x
    pairs = x.unsqueeze(-1).view(torch.int8)
    return torch.stack(((pairs << 4) >> 4, pairs >> 4), -1).flatten(-3)


def unpack_weight(weight: Tensor, depth: int) -> Tensor:
    """Unpack [..., K, N / 8], or [..., K / 8, N] as a transposed view is. K is `depth`."""
    if weight.dtype == PACKED and weight.ndim > 1 and weight.shape[-2] * 8 == depth:
        return unpack(weight.mT).mT
    return unpack(weight)
