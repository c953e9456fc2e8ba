"""Each function of one float32, over all bit patterns, against float64 and between the devices.

By default it takes a sample. TILEWRIGHT_EXHAUSTIVE=1 takes every input for the strict functions,
and `pytest -s` prints the worst errors.
"""

import math
import os

import declarations
import pytest
import torch

import tilewright as tw
from tilewright import _reference

STEP = 1 if os.environ.get("TILEWRIGHT_EXHAUSTIVE") else 1021
CHUNK = 2**26
HAS_GPU = tw.cuda_device_count() > 0 and torch.cuda.is_available()
JUDGE = "cuda" if HAS_GPU else "cpu"


def gated(x, share):
    return torch.where(x == -math.inf, -0.0, x * share)


def gamma(x):
    sign = torch.where((x < 0) & (x.floor() % 2 == 1), -1, 1)
    value = torch.where(x == 0, 1 / x, sign * x.lgamma().exp())
    return torch.where((x < 0) & (x == x.floor()), math.nan, value)


EXACT = {
    "relu": lambda x: torch.where(x <= 0, 0.0, x),
    "round": torch.round,
    "round_away": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "trunc": torch.trunc,
    "floor": torch.floor,
    "ceil": torch.ceil,
    "sqrt": torch.sqrt,
    "reciprocal": torch.reciprocal,
}
STRICT = {
    "exp": torch.exp,
    "log": torch.log,
    "sigmoid": torch.sigmoid,
    "silu": lambda x: gated(x, x.sigmoid()),
    "tanh": torch.tanh,
    "erf": torch.erf,
    "gelu": lambda x: gated(x, torch.erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x: gated(x, (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()),
    "rsqrt": lambda x: 1 / x.sqrt(),
}
# The bounds that glibc's vector library and CUDA document, on the CPU and the GPU. A function that
# isn't named has 4 on both.
LIBRARY = {
    **{
        each.name: (4, 4)
        for each in declarations.declarations()
        if each.settings.get("lanes") == "library" and len(each.parameters) == 1
    },
    **dict.fromkeys(["sin", "cos", "asin", "acos", "atan", "cosh", "log10"], (4, 2)),
    **dict.fromkeys(["sinh", "asinh", "atanh"], (4, 3)),
    **dict.fromkeys(["expm1", "log1p"], (4, 1)),
    "erfinv": (1, 2),
    "gamma": (8, 5),
    "lgamma": (7, 6),
    "i0": (1, 6),
}


def exact_value(name, x):
    """By PyTorch where it can, as that runs on a GPU."""
    if name == "gamma":
        return gamma(x)
    if hasattr(torch, name):
        return getattr(torch, name)(x)
    return torch.from_numpy(*_reference.expected(name, x.cpu().numpy())).to(x.device)


def apply(name, x, **options):
    if name == "gelu_tanh":
        return tw.gelu(x, approximate="tanh", **options)
    return getattr(tw, name)(x, **options)


def sweep(name, step):
    """Yields float64 inputs, and the results of the CPU and of the GPU if there is one."""
    count = min(CHUNK, 2**32 // step + 1)
    start = (torch.arange(count) * step).int()
    bits, y = (
        torch.empty(count, dtype=t, pin_memory=HAS_GPU) for t in (torch.int32, torch.float32)
    )
    for first in range(-(2**31), 2**31, count * step):
        x = tw.add(start, first, out=bits).view(torch.float32)
        results = [apply(name, x, out=y).to(JUDGE)]
        x = x.to(JUDGE)
        yield x.double(), [*results, apply(name, x)] if HAS_GPU else results


def ulp_errors(actual, expected, scale=None):
    """In steps of float32 at `scale`. Infinite where a NaN or the sign of a zero is wrong."""
    beyond = 2.0**128
    size = (expected if scale is None else scale).abs().clamp(2.0**-126, 2.0**127)
    step = (size.view(torch.int64) & (0x7FF << 52)).view(torch.float64) * 2.0**-23
    errors = (actual.double().clamp(-beyond, beyond) - expected.clamp(-beyond, beyond)).abs() / step
    wrong_sign = (actual == 0) & (actual.signbit() != expected.signbit())
    errors = torch.where(wrong_sign | errors.isnan(), math.inf, errors)
    return torch.where((actual.view(torch.int32) == 0x7FFFFFFF) & expected.isnan(), 0.0, errors)


@pytest.mark.parametrize("name", [*EXACT, *STRICT])
def test_strict_function(name):
    worst = 0
    for x, (result, *others) in sweep(name, STEP):
        for other in others:
            assert torch.equal(other.view(torch.int32), result.view(torch.int32))
        expected = EXACT[name](x).float().double() if name in EXACT else STRICT[name](x)
        scale = torch.where(x < -1, x, expected) if name.startswith("gelu") else None
        worst = max(worst, ulp_errors(result, expected, scale).max().item())
    print(f"{name}: {worst:.2f} ULP")
    assert worst <= (0 if name in EXACT else 4)


@pytest.mark.parametrize("name", LIBRARY)
def test_library_function(name):
    worst = [0, 0]
    for x, results in sweep(name, 16 * STEP + 1):
        expected = exact_value(name, x)
        if name == "i0":
            expected = torch.where(x.isinf(), math.inf, expected)
        # Near its zeros below -2, only the absolute error of lgamma is small.
        scale = (
            torch.where(x < -2, expected.abs().clamp(min=1), expected) if name == "lgamma" else None
        )
        for device, result in enumerate(results):
            worst[device] = max(worst[device], ulp_errors(result, expected, scale).max().item())
    print(f"{name}: {worst[0]:.2f} ULP on the CPU" + f", {worst[1]:.2f} on the GPU" * HAS_GPU)
    # The libraries count from the correctly rounded result.
    assert all(error <= bound + 0.5 for error, bound in zip(worst, LIBRARY[name], strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu", "gelu_tanh"])
def test_fast_form_is_near_the_strict_one(name):
    for first in range(-(2**31), 2**31, CHUNK * STEP):
        bits = torch.arange(first, min(first + CHUNK * STEP, 2**31), STEP, device="cuda")
        x = bits.int().view(torch.float32)
        fast, strict = apply(name, x, precision="fast"), apply(name, x)
        assert torch.isclose(fast, strict, rtol=2**-15, atol=2**-118, equal_nan=True).all()
