"""The precision tier of Triton, from the functions and operators that it uses."""

import ast
import math
import re
from collections.abc import Iterator

from tilewright._audit.approximations import LIBDEVICE, TRITON, TRITON_DIVISION, approximate
from tilewright._audit.findings import Finding, Gap
from tilewright._audit.fragments import Fragment, numbered
from tilewright._audit.triton_kernels import Scope
from tilewright._audit.triton_names import Dotted, Names, dotted

# As exact as the back end's library, or exact for some types alone.
_LIBRARY = {"log", "log2", "sin", "cos", "erf", "tanh", "pow", "dot", "dot_scaled", "atomic_add"}
_LIBRARY |= {"inline_asm_elementwise", "extern_elementwise"}
_EXACT_IN_LIBDEVICE = re.compile(
    r"\w+_r[nzdu]|\w+_as_\w+|is(nan|inf)|(ll)?(rint|round)|nearbyint|floor|ceil|trunc"
    r"|abs|fma|copysign|signbit|relu|ldexp|scalbn|nextafter|clz|popc|ffs|brev"
)
_BUILTINS = {"range", "min", "max", "abs", "int", "float", "bool", "len", "print", "isinstance"}
_TYPE_FACTS = {"shape", "dtype", "numel", "type"}


class Tier:
    """What a Python file says about its tier.

    Attributes:
        findings: Its approximate calls.
        not_judged: Calls whose tier depends on their types, on a library or on another file.
        gaps: The strings that may be source.
    """

    def __init__(self, module: ast.Module, kernels: list[Scope], names: Names) -> None:
        self.findings: set[Finding] = set()
        self.not_judged: set[str] = set()
        self.gaps: set[Gap] = set()
        self._names = names
        nodes = list(ast.walk(module))
        self._calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        self._defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        self._modules = {
            (alias.asname or alias.name).partition(".")[0]
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
        # A mention counts wherever it stands, as in a table of activations.
        for node in nodes:
            is_name = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
            if is_name and isinstance(node, ast.expr) and (origin := names.origin(node)):
                self._judge(node, origin)
        for kernel in kernels:
            self._judge_other_calls(kernel)
            self._judge_divisions(kernel)
        for string in _strings(nodes):
            found, gaps = string.judge_string()
            if "inline_asm_elementwise" in self.not_judged and (ptx := [*string.instructions()]):
                found, gaps = found + ptx, []
            self.findings.update(found)
            self.gaps.update(gaps)

    def _judge(self, node: ast.expr, origin: Dotted) -> None:
        name, call = origin[-1], self._calls.get(node)
        is_library = "libdevice" in origin[:-1] or "extra" in origin[:-1]
        shown = f"libdevice.{name}" if is_library else f"tl.{name}"
        if name in (LIBDEVICE if is_library else TRITON):
            if call and name in {"exp", "exp2", "sqrt", "fdiv"} and _may_be_exact(call):
                self.not_judged.add(shown)
            else:
                self.findings.add(approximate(node.lineno, f"{shown} is approximate", TRITON[name]))
        elif name in {"inline_asm_elementwise", "extern_elementwise"}:
            self.not_judged.add(name)
        elif name in _LIBRARY or (is_library and call and not _EXACT_IN_LIBDEVICE.fullmatch(name)):
            self.not_judged.add(shown)

    def _judge_other_calls(self, kernel: Scope) -> None:
        """Judge a tensor's methods, and name the functions that come from somewhere else."""
        for node in self._callees(kernel):
            if self._names.origin(node):
                continue
            parts = dotted(node)
            is_imported = parts and parts[0] in self._modules and parts[0] not in kernel.variables
            if isinstance(node, ast.Attribute) and not is_imported:
                self._judge(node, (node.attr,))
            elif not parts:
                self.not_judged.add(f"the call on line {node.lineno}")
            elif parts[-1].startswith("fast_") and parts[-1] in LIBDEVICE:
                self._judge(node, ("libdevice", parts[-1]))
            elif parts[0] != "math" and (
                is_imported or not (parts[0] in self._defined or parts[0] in _BUILTINS)
            ):
                self.not_judged.add(".".join(parts))

    def _callees(self, kernel: Scope) -> Iterator[ast.expr]:
        """Yield what a kernel calls, and what it has a reduction or a scan call."""
        for node in kernel.nodes:
            if isinstance(node, ast.Call):
                yield node.func
                yield from (one.value for one in node.keywords if one.arg == "combine_fn")
                if self._names.last(node.func) in {"reduce", "associative_scan"}:
                    yield from node.args[2:3]

    def _judge_divisions(self, kernel: Scope) -> None:
        constants = self._constants(kernel)
        for node in kernel.nodes:
            match node:
                case ast.BinOp(left, ast.Div(), right) | ast.AugAssign(left, ast.Div(), right):
                    if left in constants and right in constants:
                        continue
                    if _is_power_of_two(right) or _is_float64(left) or _is_float64(right):
                        self.not_judged.add("/")
                    else:
                        what = "the operator / is approximate"
                        self.findings.add(approximate(node.lineno, what, TRITON_DIVISION))

    def _constants(self, kernel: Scope) -> set[ast.AST]:
        """Return the expressions that Python works out while the kernel is compiled."""
        annotated = [(one.arg, one.annotation) for one in kernel.parameters]
        annotated += [
            (node.target.id, node.annotation)
            for node in kernel.nodes
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
        ]
        fixed = {name for name, kind in annotated if kind and self._is_constexpr(kind)}
        found: set[ast.AST] = set()
        for node in reversed(kernel.nodes):
            match node:
                case ast.Name(name):
                    is_constant = name in fixed or name not in kernel.variables
                case ast.Attribute(value, attribute):
                    is_constant = value in found or attribute in _TYPE_FACTS
                case ast.Call(function) if not _is_host_function(function):
                    is_constant = False
                case _:
                    parts = ast.iter_child_nodes(node)
                    is_constant = all(one in found for one in parts if isinstance(one, ast.expr))
            if is_constant:
                found.add(node)
        return found

    def _is_constexpr(self, annotation: ast.expr) -> bool:
        if isinstance(annotation, ast.Constant):
            return str(annotation.value).endswith("constexpr")
        return self._names.last(annotation) == "constexpr"


def _is_host_function(node: ast.expr) -> bool:
    return dotted(node)[:1] in {("math",), ("float",), ("int",), ("len",), ("min",), ("max",)}


def _may_be_exact(call: ast.Call) -> bool:
    """Allow for float64, and for fdiv's `ieee_rounding`, whose effect is up to the back end."""
    flags = [*call.args[2:3], *(one.value for one in call.keywords if one.arg == "ieee_rounding")]
    is_ieee = any(isinstance(flag, ast.Constant) and flag.value is True for flag in flags)
    return is_ieee or any(map(_is_float64, call.args))


def _is_float64(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Attribute(_, "to" | "cast"), [*_, ast.Attribute(_, "float64")]):
            return True
    return False


def _is_power_of_two(node: ast.expr) -> bool:
    match node:
        case ast.Constant(int() | float() as number) if 2**-64 < number < 2**64:
            return math.frexp(number)[0] == 0.5
    return False


def _strings(nodes: list[ast.AST]) -> Iterator[Fragment]:
    """Yield each string that isn't a docstring. The parts of an f-string make one."""
    done: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.Expr):
            done.add(node.value)
        elif isinstance(node, ast.JoinedStr | ast.Constant) and node not in done:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            done.update(parts)
            if pieces := [piece for part in parts for piece in _pieces(part)]:
                yield Fragment(pieces)


def _pieces(node: ast.expr) -> list[tuple[int, str]]:
    match node:
        case ast.Constant(str() | bytes() as value):
            text = value if isinstance(value, str) else value.decode("latin-1")
            last = node.end_lineno or node.lineno
            return [(min(line, last), piece) for line, piece in numbered(text, node.lineno)]
        case ast.FormattedValue():
            return [(node.lineno, " ")]
    return []
