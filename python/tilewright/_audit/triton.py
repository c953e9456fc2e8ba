"""Audits Python source: the tier of its Triton kernels, and the patterns that slow them down."""

import ast
import contextlib
import warnings

from tilewright._audit import triton_loads, triton_loops, triton_math
from tilewright._audit.findings import Report, tier_of
from tilewright._audit.trace import Trace
from tilewright._audit.triton_kernels import find_kernels
from tilewright._audit.triton_names import Names
from tilewright._audit.triton_tier import Tier


def audit_python(text: str) -> Report:
    """Audit the kernels in a file, and any source in its strings.

    Raises:
        SyntaxError: If the source doesn't parse.
    """
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(text)
    names = Names(module)
    kernels, foreign = find_kernels(module, names)
    judged = Tier(module, kernels, names)
    findings = set(judged.findings)
    constants = _constants(module, names)
    for kernel in kernels:
        parameters = [parameter.arg for parameter in kernel.parameters]
        used = {node.id for node in kernel.nodes if isinstance(node, ast.Name)} - {*parameters}
        visible = {name: constants[name] for name in sorted(used) if name in constants}
        trace = Trace(kernel.node.body, names, visible)
        findings.update(
            triton_loops.find(trace, parameters), triton_loads.find(trace), triton_math.find(trace)
        )
    return Report(
        "Triton" if kernels else "Python",
        sorted(findings),
        tier_of(findings) if kernels or findings or judged.not_judged else None,
        sorted(judged.not_judged),
        sorted({*foreign, *judged.gaps}),
    )


def _constants(module: ast.Module, names: Names) -> dict[str, float]:
    constants = {}
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                if isinstance(value, ast.Call) and names.last(value.func) == "constexpr":
                    value = next(iter(value.args), value)
                with contextlib.suppress(ValueError, TypeError, OverflowError):
                    if isinstance(number := ast.literal_eval(value), float):
                        constants[name] = number
    return constants
