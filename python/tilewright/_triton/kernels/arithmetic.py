"""Formulas from the instructions that are exact on an Ascend vector core."""

import triton
import triton.language as tl


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Keeps a NaN, as the hardware does. Dropping it would take more instructions."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Keeps a NaN."""
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def nearest(x: tl.tensor) -> tl.tensor:
    """Round half to even, for magnitudes below 2^22."""
    return (x + 12582912.0) - 12582912.0


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """The compiler's exact division takes only vectors."""
    if len(x.shape) == 0:
        inverse = newton_reciprocal(tl.abs(x)) * tl.where(x < 0, -1.0, 1.0)
    else:
        inverse = tl.div_rn(1.0, x)
    return inverse


@triton.jit
def power_of_two(exponent: tl.tensor) -> tl.tensor:
    """An exponent of -127 gives 0."""
    return ((exponent + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def exp_near_zero(r: tl.tensor) -> tl.tensor:
    """The Taylor polynomial of degree 7."""
    series = r * (1 / 5040) + 1 / 720
    series = series * r + 1 / 120
    series = series * r + 1 / 24
    series = series * r + 1 / 6
    series = series * r + 0.5
    series = series * r + 1.0
    return series * r + 1.0


@triton.jit
def exponential(x: tl.tensor) -> tl.tensor:
    """Results below 2^-125 may become 0. ln 2 is in two parts, and the first times k is exact."""
    x = smaller(larger(x, -87.5), 89.0)
    k = nearest(x * 1.4426950408889634)
    r = (x - k * 0.693359375) + k * 2.1219444005469057e-4
    return exp_near_zero(r) * 2.0 * power_of_two(k.to(tl.int32) - 1)


@triton.jit
def newton_reciprocal(x: tl.tensor) -> tl.tensor:
    """Of positive values below 2^126. The seed is the chord of 1 / m over [1, 2)."""
    # No instruction takes a vector from a number, or masks by one: the compiler would fill a buffer
    # with the number. So this refines the reciprocal's negative, and shifts the exponent out.
    bits = x.to(tl.int32, bitcast=True)
    exponent = (bits >> 23) - 127
    mantissa = (bits - (exponent << 23)).to(tl.float32, bitcast=True)
    negative = (mantissa * 0.5 - 1.5) * power_of_two(exponent * -1)
    for _ in tl.static_range(3):
        negative *= x * negative + 2.0
    return negative * -1.0


@triton.jit
def software_sigmoid(x: tl.tensor) -> tl.tensor:
    """The recipe of `golden --arithmetic ascend`. It is constant beyond 50 either way."""
    t = smaller(larger(x, -50.0), 50.0) * -1.0
    k = nearest(t * 1.4426950408889634)
    r = t - k * 0.6931471805599453
    return newton_reciprocal(exp_near_zero(r) * power_of_two(k.to(tl.int32)) + 1.0)


@triton.jit
def to_int8(x: tl.tensor) -> tl.tensor:
    """Round half to even and saturate, with NaN as 0. A cast that wraps would overflow UB."""
    return tl.cast(nearest(x), tl.int8, overflow_mode="saturate")


@triton.jit
def peak_of(x: tl.tensor) -> tl.tensor:
    """Return each row's largest magnitude."""
    return tl.max(tl.abs(x), 1, propagate_nan=True)


@triton.jit
def dynamic_scale(peak: tl.tensor) -> tl.tensor:
    """It is NaN for a row that isn't finite."""
    return tl.div_rn(peak, 127.0) + peak * 0.0


@triton.jit
def dynamic_codes(x: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Quantize rows through float16. A scale of 0 or NaN makes values NaN, and so codes 0."""
    return to_int8((x * reciprocal(scale)[:, None]).to(tl.float16).to(tl.float32))
