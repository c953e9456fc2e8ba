"""What users read: their own text, kept as text, and errors that say what they are about."""

import contextlib
import re
from collections.abc import Iterator

from tilewright._core import ArgumentError

_STEERING = re.compile(r"[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Python holds a byte of a file's name that isn't UTF-8 as this plus the byte.
_UNDECODED = 0xDC00


def _escape(character: str) -> str:
    if 0x80 <= (byte := ord(character) - _UNDECODED) <= 0xFF:
        return f"\\x{byte:x}"
    return character if character.isprintable() else repr(character)[1:-1]


def escaped_prose(text: str) -> str:
    """Return a text with its lines, joiners and odd spaces, but nothing that steers a terminal."""
    return _STEERING.sub(lambda found: _escape(found[0]), text)


def escaped(value: object) -> str:
    r"""Return a value's text as one line, with \n, \x1b, \u202e and the like spelled out.

    What is left can neither steer a terminal nor break XML. Backslashes stay as they are, so
    escaping twice changes nothing.
    """
    text = str(value)
    return text if text.isprintable() else "".join(map(_escape, text))


@contextlib.contextmanager
def naming(subject: object) -> Iterator[None]:
    """Begin an error with what it is about."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{subject}: {error}") from error
