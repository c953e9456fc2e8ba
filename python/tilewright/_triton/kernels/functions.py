"""The elementwise functions, on float32 or int32. Each is named after its operator, or its form.

Those that have an exact formula use it. The others come from Triton-Ascend's libdevice, but for
those whose version there fails `verify`, such as expm1.
"""

import triton
import triton.language as tl
from triton.language.extra.ascend import libdevice

from tilewright._triton.kernels.arithmetic import exponential, larger, reciprocal, smaller


@triton.jit
def add_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def subtract_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a - b


@triton.jit
def multiply_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def divide_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.div_rn(a, b)


@triton.jit
def maximum_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return larger(a, b)


@triton.jit
def minimum_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return smaller(a, b)


@triton.jit
def clip_of(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return smaller(larger(x, low), high)


@triton.jit
def relu_of(x: tl.tensor) -> tl.tensor:
    return larger(x, 0)


@triton.jit
def abs_of(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def negative_of(x: tl.tensor) -> tl.tensor:
    return x * -1


@triton.jit
def cast_of(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def floor_of(x: tl.tensor) -> tl.tensor:
    return tl.floor(x)


@triton.jit
def ceil_of(x: tl.tensor) -> tl.tensor:
    return tl.ceil(x)


@triton.jit
def sqrt_of(x: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(x)


@triton.jit
def reciprocal_of(x: tl.tensor) -> tl.tensor:
    return reciprocal(x)


@triton.jit
def rsqrt_of(x: tl.tensor) -> tl.tensor:
    return reciprocal(tl.sqrt_rn(x))


@triton.jit
def isnan_of(x: tl.tensor) -> tl.tensor:
    return libdevice.isnan(x)


@triton.jit
def exp_of(x: tl.tensor) -> tl.tensor:
    return exponential(x)


@triton.jit
def log_of(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def erf_of(x: tl.tensor) -> tl.tensor:
    return tl.erf(x)


@triton.jit
def sin_of(x: tl.tensor) -> tl.tensor:
    return tl.sin(x)


@triton.jit
def cos_of(x: tl.tensor) -> tl.tensor:
    return tl.cos(x)


@triton.jit
def sigmoid_of(x: tl.tensor) -> tl.tensor:
    return reciprocal(1.0 + exponential(x * -1.0))


@triton.jit
def silu_of(x: tl.tensor) -> tl.tensor:
    return x * sigmoid_of(x)


@triton.jit
def gelu_of(x: tl.tensor) -> tl.tensor:
    """As in src/numeric, by the normal distribution's tail. 1 + erf would cancel."""
    a = smaller(tl.abs(x), 14.85)
    ratio = tl.div_rn(a, a + 2.5)
    factor = (ratio * -0.0362987891 + 0.1051213) * ratio - 0.0633211732
    factor = (factor * ratio - 0.0142460512) * ratio - 0.109874718
    factor = (factor * ratio + 0.0508951657) * ratio + 0.565075338
    factor = (factor * ratio - 0.997354209) * ratio + 0.5
    return larger(x, 0.0) - a * factor * exponential(a * a * -0.5)


@triton.jit
def gelu_tanh_of(x: tl.tensor) -> tl.tensor:
    return x * sigmoid_of(x * (1.5957691216057308 + 0.07135481627260025 * x * x))


@triton.jit
def isinf_of(x: tl.tensor) -> tl.tensor:
    return libdevice.isinf(x)


@triton.jit
def trunc_of(x: tl.tensor) -> tl.tensor:
    return libdevice.trunc(x)


@triton.jit
def tanh_of(x: tl.tensor) -> tl.tensor:
    return libdevice.tanh(x)


@triton.jit
def tan_of(x: tl.tensor) -> tl.tensor:
    return libdevice.tan(x)


@triton.jit
def atan_of(x: tl.tensor) -> tl.tensor:
    return libdevice.atan(x)


@triton.jit
def cosh_of(x: tl.tensor) -> tl.tensor:
    return libdevice.cosh(x)


@triton.jit
def acosh_of(x: tl.tensor) -> tl.tensor:
    return libdevice.acosh(x)


@triton.jit
def log1p_of(x: tl.tensor) -> tl.tensor:
    return libdevice.log1p(x)


@triton.jit
def log10_of(x: tl.tensor) -> tl.tensor:
    return libdevice.log10(x)


@triton.jit
def round_of(x: tl.tensor) -> tl.tensor:
    return libdevice.nearbyint(x)


@triton.jit
def round_away_of(x: tl.tensor) -> tl.tensor:
    return libdevice.round(x)


@triton.jit
def copysign_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.copysign(a, b)


@triton.jit
def pow_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.pow(a, b)


@triton.jit
def hypot_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.hypot(a, b)
