"""Writes a program and the functions that it uses as one Python file."""

import ast
import functools
import pprint
from dataclasses import dataclass
from pathlib import Path

from tilewright._triton.program import Program

_HEAD = '''"""{op} for {target}, as {strategy}. Tilewright wrote it for the shapes in PROGRAM.

launch.py runs it, and `tilewright compile kernel.py` lowers it with no device.
"""

from math import inf, nan  # noqa: F401

import triton
import triton.language as tl
from triton.language.extra.ascend import libdevice  # noqa: F401
'''


@dataclass(frozen=True)
class Definition:
    """A function of the package `kernels`."""

    module: str
    text: str
    uses: frozenset[str]


@functools.cache
def _modules() -> dict[str, str]:
    paths = sorted((Path(__file__).parent / "kernels").glob("*.py"))
    return {path.stem: path.read_text("utf-8") for path in paths}


@functools.cache
def definitions() -> dict[str, Definition]:
    """Return them all by name, without importing Triton."""
    found = {}
    for module, text in _modules().items():
        lines = text.splitlines(keepends=True)
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef):
                calls = (one.func for one in ast.walk(node) if isinstance(one, ast.Call))
                found[node.name] = Definition(
                    module,
                    "".join(lines[node.decorator_list[0].lineno - 1 : node.end_lineno]),
                    frozenset(one.id for one in calls if isinstance(one, ast.Name)),
                )
    return found


def kernel_file(program: Program) -> str:
    """Return kernel.py. Each module's functions follow its docstring, as a comment."""
    used: dict[str, None] = {}

    def use(name: str | None) -> None:
        if name in definitions() and name not in used:
            for helper in sorted(definitions()[name].uses):
                use(helper)
            used[name] = None

    for launch in program["launches"]:
        use(launch["values"].get("FUNCTION"))
        use(launch["kernel"])
    parts = [_HEAD.format_map(program)]
    for module in dict.fromkeys(definitions()[name].module for name in used):
        lines = (ast.get_docstring(ast.parse(_modules()[module])) or "").splitlines()
        parts.append("".join(f"# {line}".rstrip() + "\n" for line in lines))
        parts += [definitions()[name].text for name in used if definitions()[name].module == module]
    table = pprint.pformat(program, width=100, sort_dicts=False)
    return "\n\n".join([*parts, f"PROGRAM = {table}\n"])
