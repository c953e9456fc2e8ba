"""The precision tier of Ascend C and CUDA, from the calls that it makes."""

import re
from collections.abc import Iterator

from tilewright._audit import cpp_syntax
from tilewright._audit.cpp_calls import Use, find_assembly, find_uses
from tilewright._audit.cpp_tokens import Source, scan
from tilewright._audit.cpp_tree import Tree
from tilewright._audit.findings import Finding, Report


def _by_name(remedies: dict[str, str]) -> dict[str, str]:
    return {name: remedy for names, remedy in remedies.items() for name in names.split()}


_EXPONENTIAL = "reduce by multiples of ln 2, take a polynomial, and scale through the exponent bits"
_LOGARITHM = "split off the exponent bits, and take a polynomial of the mantissa"
_POLYNOMIAL = "reduce the argument, and take a polynomial in plain multiplies and adds"
_RECIPROCAL = "seed 1/d from the bits of d, and take three Newton steps y(2 - dy) with Mul and Adds"
_ACTIVATION = "build it from a polynomial exponential and a reciprocal by Newton's method"

_ASCEND = _by_name(
    {
        "Exp": _EXPONENTIAL,
        "Log Ln Log2 Log10": _LOGARITHM,
        "Reciprocal": _RECIPROCAL,
        "Div Divs": f"multiply by a reciprocal: {_RECIPROCAL}",
        "Sqrt Rsqrt": "seed 1/sqrt(d) from the bits of d, and take Newton steps y(3 - dyy)/2",
        "Sigmoid Tanh Silu Swish SwiGLU Gelu GeluV2 FasterGelu FasterGeluV2 GeGLU": _ACTIVATION,
        "SoftMax SimpleSoftMax LogSoftMax SoftmaxFlash SoftmaxFlashV2": _ACTIVATION,
        "Erf Erfc Power Sin Cos Tan Sinh Cosh": _POLYNOMIAL,
    }
)
_CUDA = _by_name(
    {
        "__expf __exp10f hexp hexp2 hexp10 h2exp h2exp2 h2exp10": _EXPONENTIAL,
        "__logf __log2f __log10f hlog hlog2 hlog10 h2log h2log2 h2log10": _LOGARITHM,
        "__sinf __cosf __tanf __sincosf __powf hsin hcos h2sin h2cos": _POLYNOMIAL,
        "__tanhf htanh h2tanh htanh_approx h2tanh_approx": _POLYNOMIAL,
        "__fdividef": "use __fdiv_rn",
        "hrcp h2rcp": "use __frcp_rn on floats",
        "hsqrt h2sqrt": "use __fsqrt_rn on floats",
        "rsqrtf rsqrt hrsqrt h2rsqrt": "use __frsqrt_rn, or divide by a square root",
    }
)
_PTX = _by_name(
    {
        "ex2": _EXPONENTIAL,
        "lg2": _LOGARITHM,
        "sin cos tanh": _POLYNOMIAL,
        "rcp div sqrt": "use the instruction's .rn form",
        "rsqrt": "use sqrt.rn and rcp.rn",
    }
)
_APPROXIMATE_PTX = re.compile(rf"\b({'|'.join(_PTX)})(\.ftz)?\.(approx|full)\b(\.\w+)*")

# As exact as their library, or exact for integers alone.
_LIBRARY = "exp exp2 exp10 expm1 log log2 log10 log1p pow sin cos tan sinh cosh tanh erf erfc"
_NOT_JUDGED = {name + suffix for name in _LIBRARY.split() for suffix in ("", "f")}
_NOT_JUDGED |= {"atomicAdd", "mma_sync", "Mmad", "SetAtomicAdd"}

_ASCEND_SCOPES = {"AscendC", "MicroAPI", "Reg", "Simt"}
_ASCEND_SIGNS = {"AscendC", "__aicore__", "__gm__", "__ubuf__", "__VEC_SCOPE__", "GM_ADDR"}
_ASCEND_SIGNS |= {"LocalTensor", "GlobalTensor", "RegTensor", "kernel_operator"}
_CUDA_SIGNS = {"__global__", "__device__", "threadIdx", "cuda_runtime", "cuda_fp16", "cuda_bf16"}


def audit_cpp(text: str, language: str) -> Report:
    """Find the calls that put C++ source in tier 2.

    Args:
        text: The source.
        language: What the file's suffix says, for want of a sign in the text.

    Raises:
        SyntaxError: If the source doesn't parse.
    """
    source = scan(text)
    tree = Tree(source.joined())
    cpp_syntax.check(source, tree)
    language = _language(source, language)
    uses = list(find_uses(source, tree, {*_ASCEND, *_CUDA, *_NOT_JUDGED}))
    findings = sorted({*_calls(uses, language), *_instructions(source)})
    not_judged = {use.token.text for use in uses if use.arguments is not None} & _NOT_JUDGED
    return Report(language, findings, 2 if findings else 1, sorted(not_judged))


def _language(source: Source, default: str) -> str:
    words = {token.text for token in source.code} | source.includes
    words |= {token.text for macro in source.macros for token in macro.body}
    if words & _ASCEND_SIGNS:
        return "Ascend C"
    return "CUDA" if default == "C++" and words & _CUDA_SIGNS else default


def _calls(uses: list[Use], language: str) -> Iterator[Finding]:
    for use in uses:
        name = use.token.text
        if name in _ASCEND and _is_ascend_call(use, language):
            message = f"{name} is approximated in hardware, to about float16 precision (tier 2)"
            yield Finding(use.token.line, "approximate-call", message, _ASCEND[name])
        elif name in _CUDA and not use.scopes and (language == "CUDA" or name.startswith("__")):
            message = f"{name} is an approximate intrinsic (tier 2)"
            yield Finding(use.token.line, "approximate-call", message, _CUDA[name])


def _is_ascend_call(use: Use, language: str) -> bool:
    if use.scopes:
        # Without a call, the name may be an enumerator.
        scopes = use.scopes if use.arguments is not None else use.scopes[-1:]
        return not _ASCEND_SCOPES.isdisjoint(scopes)
    given = use.arguments or []
    if any(argument[0].kind == "string" for argument in given):  # A logger.
        return False
    # In a header that shows no language, a destination, a source and a count give the call away.
    return language == "Ascend C" or (language == "C++" and len(given) >= 3)


def _instructions(source: Source) -> Iterator[Finding]:
    for line, text in find_assembly(source):
        for match in _APPROXIMATE_PTX.finditer(text):
            message = f"{match[0]} is an approximate instruction (tier 2)"
            yield Finding(line, "approximate-call", message, _PTX[match[1]])
