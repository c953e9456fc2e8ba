"""An operator's Python signature, in the terms of PyTorch's dispatcher."""

import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal

from tilewright._arrays import Array, DTypeLike
from tilewright._cache import KVCache
from tilewright._weight import Weight

NUMBER = "_number"
"""A schema has no unions, so a number for the tensor `a` is passed as `a_number`."""

DESCRIPTION = "_description"
"""A `Weight` or a `KVCache` for `w` is passed as its storage, with the integers `w_description`."""

_TYPES: dict[frozenset[object], str] = {
    frozenset({Array}): "Tensor",
    frozenset({DTypeLike}): "str",
    frozenset({Literal}): "str",
    frozenset({bool}): "bool",
    frozenset({int}): "int",
    frozenset({float}): "Scalar",  # Unlike a float, it keeps an integer exact.
    frozenset({int, tuple}): "int[1]",
    frozenset({Sequence}): "SymInt[]",
}


def _alternatives(annotation: object) -> Iterator[object]:
    """Yield the members of a union, without their arguments."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, UnionType):
        for member in typing.get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation if origin in (None, typing.Annotated) else origin


@dataclass(frozen=True)
class Schema:
    """The arguments are the function's, without `out`, and then the numbers and descriptions."""

    text: str
    defaults: dict[str, Any]
    """Every argument, with None for those that are required."""
    positional: tuple[str, ...]
    """What the function takes by position."""
    operands: tuple[str, ...]
    """What may be a tensor or a number."""
    packed: dict[str, Callable[[tuple[Array, tuple[int, ...]]], Any]]
    """What may have a description, and what makes it from its storage and that."""
    dtypes: tuple[str, ...]
    integers: tuple[str, ...]
    """What the dispatcher only takes as a known integer, such as an axis."""


def schema_of(function: Callable[..., Any], writes: str | None) -> Schema:
    """Derive a schema from a function's annotations."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "out"]
    declarations, defaults, operands, dtypes, integers = [], {}, [], [], []
    packed: dict[str, Callable[..., Any]] = {}
    for parameter in parameters:
        name, required = parameter.name, parameter.default is parameter.empty
        members = frozenset(_alternatives(parameter.annotation))
        kinds = members - {NoneType, Weight}
        if Weight in members:
            packed[name] = Weight
        if KVCache in members:
            packed[name] = KVCache._of
            kind = "Tensor(a!)" if name == writes else "Tensor"
        elif Array in kinds and len(kinds) > 1:
            operands.append(name)
            kind = "Tensor?"
        else:
            kind = _TYPES[kinds] + "?" * (NoneType in members)
        if DTypeLike in kinds:
            dtypes.append(name)
        if kind.startswith("int"):
            integers.append(name)
        default = None if name in operands else parameter.default
        declarations.append(f"{kind} {name}" + ("" if required else f"={default!r}"))
        defaults[name] = None if required else parameter.default
    for name in operands:
        declarations.append(f"Scalar? {name}{NUMBER}=None")
        defaults[name + NUMBER] = None
    for name in packed:
        declarations.append(f"int[]? {name}{DESCRIPTION}=None")
        defaults[name + DESCRIPTION] = None
    returned = signature.return_annotation
    results = ["Tensor"] * (1 if returned is Array else len(typing.get_args(returned)))
    return Schema(
        text=f"({', '.join(declarations)}) -> ({', '.join(results)})",
        defaults=defaults,
        positional=tuple(each.name for each in parameters if each.kind != each.KEYWORD_ONLY),
        operands=tuple(operands),
        packed=packed,
        dtypes=tuple(dtypes),
        integers=tuple(integers),
    )
