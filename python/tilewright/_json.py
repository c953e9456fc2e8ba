"""Reads JSON as editors, shells and scripts save it, and writes it strictly."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright._core import ArgumentError

MOST_BYTES = 16 << 20
MOST_LEVELS = 64

# A string is matched so that nothing in it starts a comment. Neither needs its end, as a search
# that failed at every start would take quadratic time.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|(?:#|//).*|/\*(?s:.*?)(?:\*/|(\Z))')
_NOT_SPACE = re.compile(r"\S")
_TOO_DEEP = f"lists and objects are nested more than {MOST_LEVELS} deep"


def _without_comment(found: re.Match[str]) -> str:
    """Blank a comment, which keeps the lines and columns. An unclosed one stays, to be refused."""
    return found[0] if found.lastindex else re.sub(".", " ", found[0])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice in one object")
    return fields


def _check_depth(value: Any) -> None:
    """Whatever prints or converts the value later can then recurse freely."""
    level = [value]
    for _ in range(MOST_LEVELS + 1):
        nests = [one for one in level if isinstance(one, dict | list)]
        if not nests:
            return
        level = [item for one in nests for item in (one.values() if type(one) is dict else one)]
    raise ValueError(_TOO_DEEP)


def values_in(text: str, source: object) -> Iterator[tuple[int, Any]]:
    """Yield each value of a text, as in JSON Lines, with the line that it starts on."""
    text = _STRING_OR_COMMENT.sub(_without_comment, re.sub(r"\r\n?", "\n", text))
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value)
        except json.JSONDecodeError as error:
            raise ArgumentError(f"{source}, line {line}: broken JSON ({error})") from error
        except RecursionError as error:
            raise ArgumentError(f"{source}, line {line}: {_TOO_DEEP}") from error
        except ValueError as error:
            raise ArgumentError(f"{source}, line {line}: {error}") from error
        yield line, value


def read_text(path: Path) -> str:
    """Return a JSON file's text, which may be in UTF-8, UTF-16 or UTF-32."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"{path}: {error.strerror}") from error
    if len(data) > MOST_BYTES:
        raise ArgumentError(f"{path}: a JSON file may have up to {MOST_BYTES >> 20} MiB")
    # Comments may be in any other encoding.
    return data.decode(json.detect_encoding(data), "replace")


def read_json(path: Path) -> Any:
    """Return the one value in a file."""
    values = values_in(read_text(path), path)
    for _, value in values:
        for line, _ in values:
            raise ArgumentError(f"{path}, line {line}: broken JSON (a second value starts)")
        return value
    raise ArgumentError(f"{path}: there is no JSON in it")


def whole(value: Any) -> Any:
    """Return 16.0 as 16, also in a list, and anything else as it is."""
    if isinstance(value, list):
        return list(map(whole, value))
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def to_json(value: Any) -> str:
    """Return strict JSON, in which a number that isn't finite is "nan", "inf" or "-inf"."""

    def strict(one: Any) -> Any:
        if isinstance(one, dict):
            return {key: strict(item) for key, item in one.items()}
        if isinstance(one, list | tuple):
            return [strict(item) for item in one]
        return str(one) if isinstance(one, float) and not math.isfinite(one) else one

    return json.dumps(strict(value), indent=2)
