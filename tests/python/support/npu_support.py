"""Inputs and float64 formulas for the tests of `tilewright.npu`."""

import torch

import tilewright as tw

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
SIZES = [3, 0, 7, 2]
ENDS = [3, 3, 10, 12]


class Maker:
    """Makes the same values on every device."""

    def __init__(self, device):
        self.device = device
        self.random = torch.Generator().manual_seed(7)

    def tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def normal(self, *shape, dtype=torch.float32):
        return (torch.randn(shape, generator=self.random) * 2).to(self.device, dtype)

    def positive(self, *shape, size=1.0, dtype=torch.float32):
        return ((torch.rand(shape, generator=self.random) + 0.5) * size).to(self.device, dtype)

    def integers(self, *shape, limit, dtype=torch.int32):
        return torch.randint(-limit, limit, shape, generator=self.random).to(self.device, dtype)

    def codes(self, *shape):
        return self.integers(*shape, limit=128, dtype=torch.int8)


def wide(tensor, default=None):
    return default if tensor is None else tensor.cpu().double()


def rows_of(parameter):
    """Repeats each group's parameter for the rows that SIZES gives it."""
    return wide(parameter).repeat_interleave(torch.tensor(SIZES), 0)


def silu(values):
    return values / (1 + torch.exp(-values))


def rounded(values, dtype=torch.int8):
    if dtype.is_floating_point:
        return values.clamp(-448, 448).to(dtype)
    return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def dynamic(values, dtype=torch.int8):
    scale = values.abs().amax(-1) / (448 if dtype.is_floating_point else 127)
    return rounded(values / scale[..., None], dtype), scale


def assert_matches(actual, expected, dtype, atol=0.0):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    verdict = tw.compare(actual, expected, atol=atol)
    assert verdict.passed, verdict


def as_int4(codes):
    """Packs eight codes into each int32 of the last axis, with the first in the lowest bits."""
    digits = (codes.long() % 16).unflatten(-1, (-1, 8))
    return (digits * 16 ** torch.arange(8, device=codes.device)).sum(-1).int()
