"""Finds the Triton kernels in Python source, and audits each."""

import ast
import contextlib
import warnings
from collections.abc import Iterator

from tilewright._audit import triton_loads, triton_loops, triton_math
from tilewright._audit.findings import Finding, Report
from tilewright._audit.trace import Trace, triton_name

_KERNEL_CALLS = {"load", "store", "program_id", "arange"}
# Projects often import these through a module of their own.
_USUAL_NAMES = ("tl", "triton", "libdevice", "tl_math")


def audit_python(text: str) -> Report:
    """Find the patterns that slow Triton kernels down.

    Raises:
        SyntaxError: If the source doesn't parse.
    """
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(text)
    imports = _imports(module)
    constants = _constants(module, imports)
    scopes = [node for node in ast.walk(module) if isinstance(node, ast.Module | ast.FunctionDef)]
    kernels = [scope for scope in scopes if _is_kernel(scope, imports)]
    findings: set[Finding] = set()
    for kernel in kernels:
        signature = ast.walk(kernel.args) if isinstance(kernel, ast.FunctionDef) else ()
        parameters = [node.arg for node in signature if isinstance(node, ast.arg)]
        visible = {name: value for name, value in constants.items() if name not in parameters}
        trace = Trace(kernel.body, imports, visible)
        findings.update(
            triton_loops.find(trace, parameters), triton_loads.find(trace), triton_math.find(trace)
        )
    return Report("Triton" if kernels else "Python", sorted(findings))


def _imports(module: ast.Module) -> dict[str, str]:
    """Return the original of each name that is imported from Triton."""
    imports = {name: name for name in _USUAL_NAMES}
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                origin = node.module if isinstance(node, ast.ImportFrom) else alias.name
                if str(origin).partition(".")[0] == "triton":
                    imports[alias.asname or alias.name] = alias.name
    return imports


def _constants(module: ast.Module, imports: dict[str, str]) -> dict[str, float]:
    constants = {}
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                if isinstance(value, ast.Call) and triton_name(value.func, imports) == "constexpr":
                    value = next(iter(value.args), value)
                with contextlib.suppress(ValueError, TypeError):
                    if isinstance(number := ast.literal_eval(value), float):
                        constants[name] = number
    return constants


def _is_kernel(scope: ast.Module | ast.FunctionDef, imports: dict[str, str]) -> bool:
    """Go by the decorator or, as projects wrap it in their own, by the calls."""
    for decorator in scope.decorator_list if isinstance(scope, ast.FunctionDef) else ():
        name = decorator.func if isinstance(decorator, ast.Call) else decorator
        if triton_name(name, imports) == "jit":
            return True
    return any(triton_name(call.func, imports) in _KERNEL_CALLS for call in _own_calls(scope))


def _own_calls(scope: ast.Module | ast.FunctionDef) -> Iterator[ast.Call]:
    pending: list[ast.AST] = [*scope.body]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call):
            yield node
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
