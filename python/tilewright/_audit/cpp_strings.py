"""Finds a C++ file's strings, and tells inline assembly from the others."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from tilewright._audit.cpp_tokens import Run, Source, Token
from tilewright._audit.fragments import Fragment, numbered

_ASM = {"asm", "__asm", "__asm__"}
_QUALIFIERS = 3
_ESCAPES = {"n": "\n", "t": " ", "r": " "}


def find_strings(source: Source) -> Iterator[tuple[Fragment, bool]]:
    """Yield each run of adjacent literals, and whether it is part of an `asm` statement."""
    bodies: dict[str, list[Token]] = defaultdict(list)
    for macro in source.macros:
        bodies[macro.name] += macro.body
    runs = [source.code, *(macro.body for macro in source.macros)]
    pending = [token for tokens in runs for token in _assembly(tokens)]
    assembly: set[Token] = set()
    while pending:
        assembly.add(token := pending.pop())
        pending += bodies.pop(token.text, ())
    for tokens in runs:
        for is_string, group in itertools.groupby(tokens, lambda token: token.kind == "string"):
            if is_string:
                literals = list(group)
                pieces = (piece for literal in literals for piece in _pieces(literal))
                yield Fragment(pieces), literals[0] in assembly


def _assembly(tokens: list[Token]) -> Iterator[Token]:
    """Yield the tokens of the first argument of each `asm`."""
    starts = [index for index, token in enumerate(tokens) if token.text in _ASM]
    run = Run(tokens if starts else [])
    done = 0
    for start in starts:
        calls = (run.call(at) for at in range(start, start + _QUALIFIERS + 1))
        if start >= done and (given := next(filter(None, calls), None)):
            done = given[0].stop
            yield from tokens[given[0].start : done]


def _pieces(literal: Token) -> Iterator[tuple[int, str]]:
    prefix, _, text = literal.text[:-1].partition('"')
    if prefix.endswith("R"):
        yield from numbered(text[text.index("(") + 1 : text.rindex(")")], literal.line)
    else:
        yield literal.line, re.sub(r"\\(.)", lambda one: _ESCAPES.get(one[1], one[1]), text)
