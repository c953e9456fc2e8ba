"""Lowers the kernels in a file: one that `emit` wrote, or an author's own."""

import ast
import contextlib
import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import JITFunction

from tilewright._core import ArgumentError, Spec
from tilewright._triton import lowering
from tilewright._triton.hivm import Lowered
from tilewright._triton.program import VERSION

_MOST_BYTES = 8 << 20


def _needed(statements: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """Yield what kernels can depend on: imports, constants, and each other."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (ast.copy_location(ast.Import([name]), node) for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            calls = any(isinstance(one, ast.Call) for one in ast.walk(node))
            yield from [node] * (not calls or "constexpr" in ast.unparse(node))
        elif isinstance(node, ast.FunctionDef):
            # Autotuning needs a device.
            node.decorator_list = [one for one in node.decorator_list if "jit" in ast.unparse(one)]
            yield from [node] * bool(node.decorator_list)
        elif isinstance(node, ast.Try | ast.If | ast.ExceptHandler):
            # Either branch may have the import that works, and the first should win.
            inner = _needed(reversed([*ast.iter_child_nodes(node)]))
            yield from (one for one in inner if isinstance(one, ast.Import | ast.ImportFrom))


def _load(path: Path, failures: list[str]) -> dict[str, Any]:
    """Imports and constants may fail, as one of torch_npu does, and still leave a kernel whole."""
    with path.open("rb") as file:
        text = file.read(_MOST_BYTES + 1)
    if len(text) > _MOST_BYTES:
        raise ArgumentError(f"it has over {_MOST_BYTES >> 20} MiB")
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise ArgumentError(f"line {error.lineno or 1}: {error.msg}") from error
    names: dict[str, Any] = {"__name__": "kernel", "__file__": str(path)}
    sys.path.append(str(path.absolute().parent))
    for node in _needed(statements):
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(ast.Module([node], []), path.absolute(), "exec"), names)
        except (Exception, SystemExit) as error:
            failures.append(f"line {node.lineno}: {error!r}")
            if isinstance(node, ast.FunctionDef):
                raise ArgumentError("; ".join(failures[-3:])) from error
    return names


def _choose(names: dict[str, Any], wanted: str | None) -> Any:
    """By default, the one function that no other calls."""
    kernels = {name: one for name, one in names.items() if isinstance(one, JITFunction)}
    if not kernels:
        raise ArgumentError("it has no function under @triton.jit at its top level")
    used = {
        node.id
        for kernel in kernels.values()
        for node in ast.walk(kernel.parse())
        if isinstance(node, ast.Name)
    }
    chosen = kernels.keys() & {wanted} if wanted else kernels.keys() - used
    if len(chosen) != 1:
        raise ArgumentError(f"--kernel must name one of {', '.join(kernels)}")
    return kernels[chosen.pop()]


def _lower_own(kernel: Any, given: Mapping[str, Any], target: str) -> Lowered:
    values = {one.name: one.default for one in kernel.params if one.has_default} | dict(given)
    if unknown := given.keys() - kernel.arg_names:
        raise ArgumentError(
            f"{kernel.__name__} takes {', '.join(kernel.arg_names)}, got {min(unknown)!r}"
        )
    if missing := [name for name in kernel.arg_names if name not in values]:
        raise ArgumentError(
            f"{kernel.__name__} needs {', '.join(missing)}. Give each as NAME=VALUE, with a "
            "pointer's dtype as its value"
        )
    pointers = {}
    for parameter in kernel.params:
        name, value = parameter.name, values[parameter.name]
        if parameter.is_constexpr and str(value).removeprefix("tl.") in lowering.POINTERS:
            values[name] = getattr(tl, str(value).removeprefix("tl."), tl.int1)
        if not parameter.is_constexpr and not isinstance(value, int | float | None):
            pointers[name] = value.dtype if isinstance(value, Spec) else value
            if pointers[name] not in lowering.POINTERS:
                raise ArgumentError(
                    f"{name} must be a number or one of {', '.join(lowering.POINTERS)}, "
                    f"got {value!r}"
                )
    return lowering.lower(kernel, pointers, values, target)


def lower_file(
    path: Path, target: str | None, kernel: str | None, given: Mapping[str, Any]
) -> tuple[str, list[Lowered]]:
    """Return the target, and the outcome for each launch of a PROGRAM or for one kernel."""
    failures: list[str] = []
    names = _load(path, failures)
    program = names.get("PROGRAM")
    if given or kernel or not isinstance(program, dict):
        target = target or "ascend910b"
        lowered = _lower_own(_choose(names, kernel), given, target)
        if lowered.error and "NameError" in lowered.error and failures:
            lowered = replace(lowered, error=f"{lowered.error}, after {'; '.join(failures[-3:])}")
        return target, [lowered]
    if program.get("version") != VERSION:
        raise ArgumentError(f"PROGRAM must have version {VERSION}, got {program.get('version')!r}")
    try:
        target = target or str(program["target"])
        return target, [*lowering.lower_program(program, SimpleNamespace(**names), target)]
    except (KeyError, AttributeError, TypeError) as error:
        raise ArgumentError(f"PROGRAM doesn't match its kernels: {error!r}") from error
