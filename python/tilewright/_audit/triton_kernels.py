"""Finds the code in a Python file that Triton compiles."""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tilewright._audit.findings import Gap
from tilewright._audit.triton_names import KERNEL_CALLS, Names, dotted

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef

# The parts of `triton.language` that host code calls too.
_FOR_HOSTS = {"constexpr", "dtype", "pointer_type", "block_type", "str_to_ty"}
_COMPILERS = {"jit", "kernel", "prim_func"}


@dataclass(eq=False)
class Scope:
    """A function, or the top of a file."""

    node: ast.Module | Function

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """Those of its body, parents first, without the functions that it defines."""
        nodes: list[ast.AST] = [*self.node.body]
        for node in nodes:
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                nodes += ast.iter_child_nodes(node)
        return nodes

    @functools.cached_property
    def parameters(self) -> list[ast.arg]:
        signature = [] if isinstance(self.node, ast.Module) else ast.walk(self.node.args)
        return [node for node in signature if isinstance(node, ast.arg)]

    @functools.cached_property
    def variables(self) -> set[str]:
        """The names of its parameters, and those that it assigns."""
        names = (node for node in self.nodes if isinstance(node, ast.Name))
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return assigned | {parameter.arg for parameter in self.parameters}

    @property
    def decorators(self) -> list[ast.expr]:
        """Their names, without arguments."""
        written = [] if isinstance(self.node, ast.Module) else self.node.decorator_list
        return [one.func if isinstance(one, ast.Call) else one for one in written]


def find_kernels(module: ast.Module, names: Names) -> tuple[list[Scope], list[Gap]]:
    """Return the kernels with their helpers, and the functions that some other compiler takes."""
    scopes = [Scope(module)]
    functions: dict[str, list[Scope]] = defaultdict(list)
    wrapped: list[str] = []
    for node in ast.walk(module):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                scopes.append(Scope(node))
                if "constexpr_function" not in map(names.last, scopes[-1].decorators):
                    functions[name].append(scopes[-1])
            case ast.Call(function, [ast.Name(name), *_]) if _is_jit(function, names):
                wrapped.append(name)
    pending = [scope for scope in scopes if _is_kernel(scope, names)]
    pending += [scope for name in wrapped for scope in functions.pop(name, ())]
    kernels: set[Scope] = set()
    while pending:
        if (kernel := pending.pop()) not in kernels:
            kernels.add(kernel)
            for node in kernel.nodes:
                if isinstance(node, ast.Name) and node.id not in kernel.variables:
                    pending += functions.pop(node.id, ())
    gaps = [gap for scope in scopes if scope not in kernels for gap in _foreign(scope)]
    return [scope for scope in scopes if scope in kernels], gaps


def _is_jit(node: ast.expr, names: Names) -> bool:
    return names.last(node.func if isinstance(node, ast.Call) else node) in {"jit", "JITFunction"}


def _is_kernel(scope: Scope, names: Names) -> bool:
    """Go by the decorator or, as projects wrap it in their own, by the use of the language."""
    if any(_is_jit(decorator, names) for decorator in scope.decorators):
        return True
    if "constexpr_function" in map(names.last, scope.decorators):
        return False
    annotations = [one.annotation for one in scope.parameters if one.annotation]
    if scope.decorators and "constexpr" in map(names.last, annotations):
        return True
    origins = [names.origin(node.func) or () for node in scope.nodes if isinstance(node, ast.Call)]
    called = {one[-1] for one in origins if "language" in one and "target_info" not in one}
    return bool(
        called & KERNEL_CALLS if isinstance(scope.node, ast.Module) else called - _FOR_HOSTS
    )


def _foreign(scope: Scope) -> Iterator[Gap]:
    for decorator in scope.decorators:
        parts = dotted(decorator)
        if parts and (parts[-1] in _COMPILERS or "jit" in parts[-1]):
            yield Gap(decorator.lineno, f"a function under @{'.'.join(parts)}")
