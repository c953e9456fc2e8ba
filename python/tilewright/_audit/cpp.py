"""The precision tier of Ascend C and CUDA, from the calls that it makes."""

import re

from tilewright._audit import cpp_syntax
from tilewright._audit.approximations import ASCEND, CUDA, intrinsic
from tilewright._audit.ascend_traps import find_traps
from tilewright._audit.cpp_calls import Use, find_pastes, find_uses
from tilewright._audit.cpp_strings import find_strings
from tilewright._audit.cpp_tokens import Run, Source, scan
from tilewright._audit.cpp_tree import Tree
from tilewright._audit.findings import Finding, Report, tier_of

# As exact as their library, or exact for integers alone.
_LIBRARY = """exp exp2 exp10 expm1 log log2 log10 log1p pow cbrt rcbrt hypot rhypot fdivide
    sin cos tan sincos sinpi cospi sincospi asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    erf erfc erfcx erfinv erfcinv normcdf normcdfinv lgamma tgamma"""
_NOT_JUDGED = {name + suffix for name in _LIBRARY.split() for suffix in ("", "f")}
_NOT_JUDGED |= {"__hdiv", "__h2div", "atomicAdd", "mma_sync", "Mmad", "SetAtomicAdd"}
_NOT_JUDGED |= {"Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "LayerNorm", "RmsNorm"}
# Such as cutlass::fast_exp, __nv_fast_expf and __nvvm_ex2_approx_f.
_SOUNDS_APPROXIMATE = re.compile(r"(\b|_)(fast|approx)(\b|_)|amdgcn_(exp|log|rcp|rsq|sqrt|sin|cos)")
# A claim doesn't rest on the text of these, as their functions are known by name.
_STANDARD_HEADER = re.compile(
    r"<(\w+|(assert|ctype|errno|float|inttypes|limits|math|std\w+|string|time|unistd)\.h)>"
    r'|[<"](cuda\w*|kernel_operator)\.h[>"]'
)

_ASCEND_SCOPES = {"AscendC", "MicroAPI", "Reg", "Simt"}
_ASCEND_SIGNS = {"AscendC", "__aicore__", "__gm__", "__ubuf__", "__VEC_SCOPE__", "GM_ADDR"}
_ASCEND_SIGNS |= {"LocalTensor", "GlobalTensor", "RegTensor", "kernel_operator"}
_CUDA_SIGNS = {"__global__", "__device__", "threadIdx", "cuda_runtime", "cuda_fp16", "cuda_bf16"}


def audit_cpp(text: str, language: str) -> Report:
    """Find the calls that put C++ source in tier 2, and the traps in Ascend C.

    Args:
        text: The source.
        language: What the file's suffix says, for want of a sign in the text.

    Raises:
        SyntaxError: If the source doesn't parse.
    """
    source = scan(text)
    tree = Tree(source.joined())
    cpp_syntax.check(source, tree)
    words = _words(source)
    language = _language(words, language)
    suspects = filter(_SOUNDS_APPROXIMATE.search, words)
    findings: set[Finding] = set()
    not_judged = set()
    for use in find_uses(source, tree, {*ASCEND, *CUDA, *_NOT_JUDGED, *suspects}):
        name = use.token.text
        if _is_approximate(use, language):
            findings.add(intrinsic(use.token.line, name))
        elif _is_in_doubt(use, language):
            not_judged.add(name)
    if language == "Ascend C":
        findings.update(find_traps(Run(source.joined())))
    gaps = set(find_pastes(source.macros, [*CUDA, *(ASCEND if language != "CUDA" else ())]))
    for string, is_assembly in find_strings(source):
        found, skipped = (list(string.instructions()), []) if is_assembly else string.judge_string()
        findings.update(found)
        gaps.update(skipped)
    includes = {
        name.strip('"<>'): line
        for name, line in source.includes.items()
        if not _STANDARD_HEADER.fullmatch(name)
    }
    tier = tier_of(findings)
    return Report(language, sorted(findings), tier, sorted(not_judged), sorted(gaps), includes)


def _words(source: Source) -> set[str]:
    runs = [source.code, *(macro.body for macro in source.macros)]
    names = {token.text for tokens in runs for token in tokens if token.kind == "name"}
    return names.union(re.findall(r"\w+", " ".join(source.includes)))


def _language(words: set[str], default: str) -> str:
    if words & _ASCEND_SIGNS:
        return "Ascend C"
    return "CUDA" if default == "C++" and words & _CUDA_SIGNS else default


def _is_approximate(use: Use, language: str) -> bool:
    name = use.token.text
    if use.is_doubtful or not (name in CUDA or name in ASCEND):
        return False
    if name in CUDA:
        # rsqrt is the one name that other libraries have too.
        is_global = not use.scopes and (language == "CUDA" or name != "rsqrt")
        return is_global or name.startswith("__")
    if use.scopes:
        # Without a call, the name may be an enumerator.
        scopes = use.scopes if use.arguments is not None else use.scopes[-1:]
        return not _ASCEND_SCOPES.isdisjoint(scopes)
    # In a header that shows no language, a destination, a source and a count give the call away.
    is_vector_call = not name.islower() and len(use.arguments or []) >= 3
    return not _is_logger(use) and (
        language == "Ascend C" or (language == "C++" and is_vector_call)
    )


def _is_in_doubt(use: Use, language: str) -> bool:
    """Tell whether a use that isn't known to be approximate still may be."""
    if use.token.text in ASCEND and (language == "CUDA" or _is_logger(use)):
        return False
    return use.arguments is not None or use.is_doubtful


def _is_logger(use: Use) -> bool:
    return any(argument.kind == "string" for argument in use.arguments or [])
