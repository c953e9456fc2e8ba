"""The approximate functions of Ascend C, CUDA, PTX and Triton, and what can replace each."""

import re

from tilewright._audit.findings import APPROXIMATE, Finding


def _by_name(remedies: dict[str, str]) -> dict[str, str]:
    return {name: remedy for names, remedy in remedies.items() for name in names.split()}


def _exponential(unit: str) -> str:
    return (
        f"reduce by {unit}, take a polynomial, and scale through the exponent bits;"
        " treat overflow, underflow and NaN apart"
    )


_EXP = _exponential("multiples of ln 2")
_EXP2 = _exponential("the nearest integer")
_EXP10 = _exponential("multiples of log10(2)")
_LOGARITHM = (
    "split off the exponent bits, and take a polynomial of the mantissa;"
    " treat zeros, subnormals, negatives, infinity and NaN apart"
)
_POLYNOMIAL = (
    "reduce the argument, and take a polynomial in plain multiplies and adds;"
    " treat large arguments, infinities and NaN apart"
)
_POWER = (
    "multiply for a whole exponent, or else join a polynomial logarithm and exponential;"
    " treat zero and negative bases, infinities and NaN apart"
)
_NEWTON_FAILS = "treat zeros, subnormals, infinities and NaN apart"
_RECIPROCAL = "seed 1/d from the bits of d, and take three Newton steps y(2 - dy) with Mul and Adds"
_ROOT = "seed 1/sqrt(d) from the bits of d, and take Newton steps y(3 - dyy)/2"
_ACTIVATION = (
    "build it from polynomials and a reciprocal by Newton's method;"
    " treat large arguments, infinities and NaN apart"
)

ASCEND = _by_name(
    {
        "Exp vexp": _EXP,
        "Log Ln Log2 Log10 vln": _LOGARITHM,
        "Reciprocal vrec": f"{_RECIPROCAL}; {_NEWTON_FAILS}",
        "Div Divs vdiv": f"for floats, {_RECIPROCAL}, then correct q = ay by adding y(a - dq);"
        f" {_NEWTON_FAILS}",
        "Rsqrt vrsqrt": f"{_ROOT}; {_NEWTON_FAILS}, and negatives too",
        "Sqrt vsqrt": f"{_ROOT}, then multiply by d; {_NEWTON_FAILS}, and negatives too",
        "Sigmoid Tanh Silu Swish SwiGLU Gelu GeluV2 FasterGelu FasterGeluV2 GeGLU": _ACTIVATION,
        "SoftMax SimpleSoftMax LogSoftMax SoftmaxFlash SoftmaxFlashV2": _ACTIVATION,
        "Erf Erfc Sin Cos Tan Sinh Cosh": _POLYNOMIAL,
        "Power": _POWER,
    }
)
CUDA = _by_name(
    {
        "__expf hexp h2exp": _EXP,
        "hexp2 h2exp2": _EXP2,
        "__exp10f hexp10 h2exp10": _EXP10,
        "__logf __log2f __log10f hlog hlog2 hlog10 h2log h2log2 h2log10": _LOGARITHM,
        "__sinf __cosf __tanf __sincosf hsin hcos h2sin h2cos": _POLYNOMIAL,
        "__tanhf htanh h2tanh htanh_approx h2tanh_approx": _POLYNOMIAL,
        "__powf": _POWER,
        "__fdividef": "use __fdiv_rn",
        "hrcp h2rcp": "use __frcp_rn on floats",
        "hsqrt h2sqrt": "use __fsqrt_rn on floats",
        "rsqrtf hrsqrt h2rsqrt": "use __frsqrt_rn on floats",
        "rsqrt": "use __frsqrt_rn on a float, and 1 / sqrt(x) on a double",
    }
)
_PTX = _by_name(
    {
        "ex2": _EXP2,
        "lg2": _LOGARITHM,
        "sin cos tanh": _POLYNOMIAL,
        "rcp div sqrt": "use the instruction's .rn form",
        "rsqrt": "use sqrt.rn and rcp.rn",
    }
)
# A macro or a template may supply the opcode.
APPROXIMATE_PTX = re.compile(
    rf"(?:\b({'|'.join(_PTX)})(?:\.ftz)?\.(?:approx|full)\b|\.approx(?=\.(?:ftz|b?f\d)))(?:\.\w+)*"
)

# For float32, Triton 3.8 compiles these to .approx and .full instructions with no correction.
TRITON_DIVISION = "use tl.div_rn, with both operands cast to float32"
LIBDEVICE = _by_name(
    {
        "exp2": _EXP2,
        "sqrt": "use tl.sqrt_rn on float32",
        "rsqrt": "use tl.div_rn(1.0, tl.sqrt_rn(x)) on float32, and 1 / tl.sqrt(x) on float64",
        "rcp64h": "use libdevice.rcp_rn",
        "fast_expf": _EXP,
        "fast_exp10f": _EXP10,
        "fast_logf fast_log2f fast_log10f": _LOGARITHM,
        "fast_sinf fast_cosf fast_tanf fast_tanhf": _POLYNOMIAL,
        "fast_powf": _POWER,
        "fast_dividef": TRITON_DIVISION,
    }
)
TRITON = LIBDEVICE | _by_name(
    {
        "exp": _EXP,
        "fdiv": TRITON_DIVISION,
        "sigmoid softmax": "build it from a polynomial exponential and tl.div_rn;"
        " treat large arguments, infinities and NaN apart",
        "randn randn4x pair_uniform_to_normal": "transform tl.rand's values with tl.sqrt_rn"
        " and polynomials; the numbers drawn will change",
    }
)


def approximate(line: int, what: str, remedy: str) -> Finding:
    """Return a finding that puts its file in tier 2."""
    return Finding(line, APPROXIMATE, f"{what} (tier 2)", remedy)


def intrinsic(line: int, name: str) -> Finding:
    """Return the finding for a function of Ascend C or CUDA."""
    if name in CUDA:
        return approximate(line, f"{name} is an approximate intrinsic", CUDA[name])
    what = f"{name} is approximated in hardware, to about float16 precision"
    return approximate(line, what, ASCEND[name])


def instruction(line: int, match: re.Match[str]) -> Finding:
    """Return the finding for a match of `APPROXIMATE_PTX`."""
    remedy = _PTX.get(match[1], "use the instruction's .rn form if it has one, or a polynomial")
    return approximate(line, f"{match[0]} is an approximate instruction", remedy)
