"""Reads the operators' declarations from their source, as they can't be imported before a build."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
_PACKAGE = ROOT / "python/tilewright"


@dataclass(frozen=True)
class Parameter:
    """One of an operator's arguments other than `out`."""

    name: str
    annotation: str
    is_required: bool
    is_keyword: bool


@dataclass(frozen=True)
class Declaration:
    """A function that has the decorator `operator` or `elementwise`."""

    name: str
    place: str
    summary: str
    parameters: list[Parameter]
    is_function: bool
    settings: dict[str, Any]
    """The decorator's arguments, but for the shape rule."""


def constant(name: str) -> str:
    """Return the C++ enumerator for a name: kRoundAway for "round_away"."""
    return "k" + "".join(word.capitalize() for word in name.split("_"))


def _parameters(arguments: ast.arguments) -> Iterator[Parameter]:
    required = len(arguments.args) - len(arguments.defaults)
    for index, argument in enumerate([*arguments.args, *arguments.kwonlyargs]):
        annotation = ast.unparse(argument.annotation) if argument.annotation else ""
        if argument.arg != "out":
            is_keyword = index >= len(arguments.args)
            yield Parameter(argument.arg, annotation, index < required, is_keyword)


def _statements() -> Iterator[tuple[Path, ast.stmt]]:
    for path in [_PACKAGE / "_arrays.py", *sorted((_PACKAGE / "_ops").glob("*.py"))]:
        for statement in ast.parse(path.read_bytes(), path).body:
            yield path, statement


def declarations() -> Iterator[Declaration]:
    """Yield them all, with each file's in their order."""
    for path, statement in _statements():
        match statement:
            case ast.FunctionDef(
                decorator_list=[ast.Call(func=ast.Name("operator" | "elementwise" as kind)) as call]
            ):
                settings = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
                if kind == "elementwise":
                    settings["lanes"] = ast.literal_eval(call.args[0]) if call.args else "floats"
                yield Declaration(
                    name=statement.name,
                    place=f"{path.relative_to(ROOT)}:{statement.lineno}",
                    summary=(ast.get_docstring(statement) or "").partition("\n")[0],
                    parameters=list(_parameters(statement.args)),
                    is_function=kind == "elementwise",
                    settings=settings,
                )


def choices() -> Iterator[tuple[str, list[str]]]:
    """Yield each ``Name: TypeAlias = Literal[...]``, which stands for the C++ enum of that name."""
    for _, statement in _statements():
        match statement:
            case ast.AnnAssign(ast.Name(name), value=ast.Subscript(ast.Name("Literal"), values)):
                yield name, list(ast.literal_eval(values))
