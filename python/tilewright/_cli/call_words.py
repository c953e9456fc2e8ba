"""Reads an operator's arguments from the words of a command line."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Any

import tilewright as tw
from tilewright._text import escaped

_WORDS = {"true": True, "false": False, "none": None}


def _parse_spec(text: str) -> tw.Spec:
    found = re.fullmatch(r"(\w+):(\d{1,18}(?:[x,]\d{1,18})*)?", text)
    if found is None:
        raise tw.ArgumentError(
            f"expected DTYPE:SHAPE, such as int32:4096x28672, or NAME=VALUE, got {text!r}"
        )
    return tw.Spec([int(size) for size in re.findall(r"\d+", found[2] or "")], found[1])


def _parse_value(text: str) -> Any:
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
            arguments[name] = _parse_value(value) if equals else _parse_spec(word)
    return arguments
