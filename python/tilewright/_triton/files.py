"""Lowers the kernels in a file: one that `emit` wrote, or an author's own."""

import ast
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from triton.runtime import JITFunction

from tilewright._core import ArgumentError, Spec
from tilewright._triton import lowering
from tilewright._triton.hivm import Lowered
from tilewright._triton.program import VERSION

_MOST_BYTES = 8 << 20


def _load(path: Path) -> dict[str, Any]:
    """Run the file's imports, assignments and kernels' definitions, and none of its other code.

    Those that fail are left out, such as an import of torch_npu: kernels don't use them.
    """
    with path.open("rb") as file:
        text = file.read(_MOST_BYTES + 1)
    if len(text) > _MOST_BYTES:
        raise ArgumentError(f"it has over {_MOST_BYTES >> 20} MiB")
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise ArgumentError(f"line {error.lineno or 1}: {error.msg}") from error
    names: dict[str, Any] = {"__name__": "kernel", "__file__": str(path)}
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            # Autotuning needs a device.
            node.decorator_list = [one for one in node.decorator_list if "jit" in ast.unparse(one)]
            if not node.decorator_list:
                continue
        elif not isinstance(node, ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign):
            continue
        try:
            exec(compile(ast.Module([node], []), path.absolute(), "exec"), names)
        except Exception as error:
            if isinstance(node, ast.FunctionDef):
                raise ArgumentError(f"line {node.lineno}: {error!r}") from error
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
    names = _load(path)
    program = names.get("PROGRAM")
    if given or kernel or not isinstance(program, dict):
        target = target or "ascend910b"
        return target, [_lower_own(_choose(names, kernel), given, target)]
    if program.get("version") != VERSION:
        raise ArgumentError(f"PROGRAM must have version {VERSION}, got {program.get('version')!r}")
    try:
        target = target or str(program["target"])
        return target, [*lowering.lower_program(program, SimpleNamespace(**names), target)]
    except (KeyError, AttributeError, TypeError) as error:
        raise ArgumentError(f"PROGRAM doesn't match its kernels: {error!r}") from error
