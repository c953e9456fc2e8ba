"""Reads an operator's arguments from the words of a command line."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import typer

import tilewright as tw
from tilewright._golden.calls import Call
from tilewright._plan import Transposed, find_operator
from tilewright._text import escaped

Operator = Annotated[str, typer.Argument(metavar="OP", help="An operator, such as matmul.")]
Arguments = Annotated[
    list[str],
    typer.Argument(
        metavar="DTYPE:SHAPE...",
        help="Tensors in the operator's order, such as int32:4096x28672, or int8:512x64.T for the "
        "transpose of one. Any argument may be named: smooth_scale=float32:14336, gate=even, "
        "block=128, axis=0,2.",
    ),
]
Chip = Annotated[
    str, typer.Option("--target", help="ascend910b, ascend950, or an SoC such as Ascend910B3.")
]
Pins = Annotated[
    list[str] | None,
    typer.Option(
        "--pin", metavar="NAME=SIZE", help="Take this Ascend tile size, and plan the rest."
    ),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Of the inputs.")]

_WORDS = {"true": True, "false": False, "none": None}


def _parse_spec(text: str) -> tw.Spec:
    found = re.fullmatch(r"(\w+):(\d{1,18}(?:[x,]\d{1,18})*)?(\.T)?", text)
    if found is None:
        raise tw.ArgumentError(
            f"expected DTYPE:SHAPE, such as int32:4096x28672, or NAME=VALUE, got {text!r}"
        )
    shape = [int(size) for size in re.findall(r"\d+", found[2] or "")]
    if not found[3]:
        return tw.Spec(shape, found[1])
    if len(shape) < 2:
        raise tw.ArgumentError(f"a transposed tensor needs two axes or more, got {text!r}")
    return Transposed([*shape[:-2], shape[-1], shape[-2]], found[1])


def parse_value(text: str) -> Any:
    """Read what follows NAME=."""
    if ":" in text:
        return _parse_spec(text)
    if re.fullmatch(r"(-?\d{1,18},)+(-?\d{1,18})?", text):
        return tuple(map(int, re.findall(r"-?\d+", text)))
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def parse_arguments(operator: Callable[..., Any], words: list[str]) -> dict[str, Any]:
    """Give each NAME=VALUE its name, and the other words the operator's parameters in order."""
    signature = inspect.signature(operator).parameters
    parameters = [name for name in signature if name != "out"]
    unnamed = iter(parameters)
    arguments: dict[str, Any] = {}
    for word in map(escaped, words):  # C++ takes no bytes that aren't UTF-8.
        name, equals, value = word.rpartition("=")
        name = name if equals else next(unnamed, word)
        if name not in parameters:
            raise tw.ArgumentError(
                f"{operator.__name__} takes {', '.join(parameters)}, got {name!r}"
            )
        if name in arguments:
            raise tw.ArgumentError(f"{name} is given twice")
        if equals and value == signature[name].default:  # Such as approximate=none.
            arguments[name] = value
        else:
            arguments[name] = parse_value(value) if equals else _parse_spec(word)
    if isinstance(counts := arguments.get("group_sizes"), int | tuple):
        arguments["group_sizes"] = np.array(counts, ndmin=1)
    return arguments


def parse_call(op: str, words: list[str]) -> Call:
    """Read a call whose data will be drawn."""
    call = Call(op, parse_arguments(find_operator(op), words))
    call.validate()
    return call


def parse_named(words: list[str] | None) -> dict[str, Any]:
    """Read words that are all NAME=VALUE."""
    named: dict[str, Any] = {}
    for word in map(escaped, words or []):
        name, equals, value = word.partition("=")
        if not equals:
            raise tw.ArgumentError(f"expected NAME=VALUE, got {word!r}")
        if name in named:
            raise tw.ArgumentError(f"{name} is given twice")
        named[name] = parse_value(value)
    return named
