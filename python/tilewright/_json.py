"""Reads JSON as editors, shells and scripts save it, and writes it strictly."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright._core import ArgumentError

_MOST_BYTES = 16 << 20
_MOST_LEVELS = 64
_MOST_AXES = 64
TOO_DEEP = f"its values are nested more than {_MOST_LEVELS} deep"

# Strings are matched so that what they hold is passed over. A string or a comment matches without
# its end too, as a search that failed at every start would take quadratic time.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|(?:#|//).*|/\*(?s:.*?)(?:\*/|(\Z))")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_START = re.compile(r"[^\s\ufeff]")  # Files that were joined have a BOM each.


def _blank(found: re.Match[str]) -> str:
    """Spaces keep the lines and columns. A string stays, and so does a comment that has no end."""
    return found[0] if found.lastindex else re.sub(".", " ", found[0])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) is not value and fields[key] != value:
            raise ValueError(f"an object gives the key {key!r} two values")
    return fields


def _check_depth(value: Any) -> None:
    """Whatever prints or converts the value later can then recurse freely."""
    level = [value]
    for _ in range(_MOST_LEVELS + 1):
        nests = [one for one in level if isinstance(one, dict | list)]
        if not nests:
            return
        level = [item for one in nests for item in (one.values() if type(one) is dict else one)]
    raise ValueError(TOO_DEEP)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"broken JSON ({error.msg}: line {error.lineno}, column {error.colno})"
    return TOO_DEEP if isinstance(error, RecursionError) else str(error)


def _values(text: str, source: object) -> Iterator[tuple[int, Any]]:
    """Yield each value of a text, as in JSON Lines, with the line that it starts on."""
    text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, re.sub(r"\r\n?", "\n", text)))
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    line, start, end = 1, 0, 0
    while found := _START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value)
        except (ValueError, RecursionError) as error:
            place = f"{source}, line {line}" if line > 1 else source
            raise ArgumentError(f"{place}: {_cause(error)}") from error
        yield line, value


def _read_text(path: Path, most_bytes: int = _MOST_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise ArgumentError(f"{path}: {error.strerror}") from error
    if len(data) > most_bytes:
        raise ArgumentError(f"{path}: a JSON file may have up to {most_bytes >> 20} MiB")
    # JSON's own rule tells UTF-8, UTF-16 and UTF-32 apart. Comments may be in any encoding,
    # and a stray byte in a string stays one, which a tokenizer refuses.
    encoding = json.detect_encoding(data)
    return data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")


def parse_json(text: str, source: object) -> Any:
    """Return the one value in a text. Errors begin with `source`."""
    match list(itertools.islice(_values(text, source), 2)):
        case [(_, value)]:
            return value
        case [_, (line, _)]:
            raise ArgumentError(f"{source}, line {line}: broken JSON (a second value starts)")
        case _:
            raise ArgumentError(f"{source}: there is no JSON in it")


def read_json(path: Path, most_bytes: int = _MOST_BYTES) -> Any:
    """Return the one value in a file."""
    return parse_json(_read_text(path, most_bytes), path)


def read_list(path: Path, noun: str) -> Iterator[tuple[str, Any]]:
    """Yield the items of an array, or of JSON Lines, each after its place for an error to name."""
    values = _values(_read_text(path), path)
    match first := list(itertools.islice(values, 2)):
        case [(_, list(items))]:
            yield from ((f"{path}, {noun} {number}", one) for number, one in enumerate(items, 1))
        case _:
            yield from ((f"{path}, line {at}", one) for at, one in itertools.chain(first, values))


def whole(value: Any) -> Any:
    """Return 16.0 as 16, also within lists and objects, and anything else as it is."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(whole, value))
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def is_shape(value: Any) -> bool:
    """Tell whether it is a list of sizes that NumPy could take."""
    return (
        isinstance(value, list)
        and len(value) <= _MOST_AXES
        and all(type(size) is int and 0 <= size < 2**63 for size in value)
    )


def strict(value: Any) -> Any:
    """Return it with "nan", "inf" or "-inf" for each number that JSON doesn't have."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    """Return strict JSON."""
    return json.dumps(strict(value), indent=2)
