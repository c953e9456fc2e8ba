"""Does the preprocessor's first steps: drops comments and `#if 0`, and sets macros apart.

tree-sitter can't be asked for these. It keeps a macro's body as plain text, and while it recovers
from an error it may read a string as code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright._audit.findings import syntax_error

_TOKEN = re.compile(
    r"""
      (?P<newline> \n )
    | (?P<space>   [^\S\n]+ | \ufeff | \\[ \t]*\n | //(?:\\\n|[^\n])* | /\*.*?\*/ )
    | (?P<string>  (?:u8|[uUL])? (?: R"(?P<tag>[^\s()\\]*)\(.*?\)(?P=tag)" | "(?:\\.|[^"\\\n])*" ))
    | (?P<literal> (?:u8|[uUL])? '(?:\\.|[^'\\\n])+' | \.?\d(?:[eEpP][+-]|'\w|[\w.])* )
    | (?P<name>    [\w$\u0300-\u036f]+ )
    | (?P<mark>    /\* | :: | -> | \+\+ | -- | \.\.\. | \#\# | <{7} | . )
    """,
    re.VERBOSE | re.DOTALL,
)
OPENER_OF = {")": "(", "]": "[", "}": "{"}


class Token(NamedTuple):
    """A name, string, literal or mark, and where it starts."""

    kind: str
    text: str
    offset: int
    line: int


@dataclass(frozen=True)
class Macro:
    """A `#define`."""

    name: str
    parameters: list[str]
    body: list[Token]


@dataclass
class Source:
    """A file's tokens.

    Attributes:
        code: Of every branch that may be compiled. Tokens of the kinds "if", "else" and "endif"
            stand between the branches.
        macros: The file's own.
        includes: The words of its `#include` lines.
    """

    code: list[Token] = field(default_factory=list)
    macros: list[Macro] = field(default_factory=list)
    includes: set[str] = field(default_factory=set)

    def joined(self) -> list[Token]:
        """Return the code with its branches run together."""
        return [token for token in self.code if token.kind not in {"if", "else", "endif"}]


@dataclass
class _Conditional:
    start: Token
    dead: bool = False  # This branch is never compiled.
    settled: bool = False  # Nor is any later one.
    entered: bool = False  # A branch so far may be.


def scan(text: str) -> Source:
    """Split C++ into tokens.

    Raises:
        SyntaxError: If a comment or a conditional has no end.
    """
    source = Source()
    conditionals: list[_Conditional] = []
    for line in _logical_lines(text):
        directive = line[1].text if line[0].text == "#" and len(line) > 1 else ""
        if directive in {"if", "ifdef", "ifndef"}:
            conditionals.append(_Conditional(line[1]))
            source.code += _enter_branch(conditionals[-1], line)
        elif directive in {"elif", "elifdef", "elifndef", "else", "endif"}:
            if not conditionals:
                raise syntax_error(line[0].line, f"#{directive} has no #if")
            if directive != "endif":
                source.code += _enter_branch(conditionals[-1], line)
            elif conditionals.pop().entered:
                source.code.append(line[0]._replace(kind="endif"))
        elif any(conditional.dead for conditional in conditionals):
            continue
        elif directive == "define" and len(line) > 2:
            source.macros.append(_macro(line[2], line[3:]))
        elif directive == "include":
            source.includes.update(re.findall(r"\w+", " ".join(token.text for token in line[2:])))
        elif line[0].text != "#":
            source.code += line
    if conditionals:
        start = conditionals[-1].start
        raise syntax_error(start.line, f"#{start.text} has no #endif")
    return source


def _logical_lines(text: str) -> Iterator[list[Token]]:
    tokens: list[Token] = []
    line = 1
    for match in _TOKEN.finditer(text + "\n\n"):
        kind, piece = str(match.lastgroup), match.group()
        if piece == "/*":
            raise syntax_error(line, "the comment is never closed")
        if kind == "newline" and tokens:
            yield tokens
            tokens = []
        elif kind not in {"newline", "space"}:
            tokens.append(Token(kind, piece, match.start(), line))
        line += piece.count("\n")


def _enter_branch(conditional: _Conditional, line: list[Token]) -> list[Token]:
    condition = "".join(token.text for token in line[2:]).strip("()")
    conditional.dead = conditional.settled or condition in {"0", "false"}
    conditional.settled |= condition in {"1", "true"}
    if conditional.dead:
        return []
    kind = "else" if conditional.entered else "if"
    conditional.entered = True
    return [line[0]._replace(kind=kind)]


def _macro(name: Token, rest: list[Token]) -> Macro:
    texts = [token.text for token in rest]
    if texts[:1] != ["("] or rest[0].offset != name.offset + len(name.text):
        return Macro(name.text, [], rest)
    if ")" not in texts:
        raise syntax_error(name.line, f"the parameters of {name.text} are never closed")
    end = texts.index(")")
    return Macro(name.text, [text for text in texts[1:end] if text != ","], rest[end + 1 :])


def arguments(tokens: list[Token], opener: int) -> list[list[Token]]:
    """Return the arguments in the parentheses that open at this index."""
    found: list[list[Token]] = [[]]
    depth = 0
    for index in range(opener + 1, len(tokens)):
        token = tokens[index]
        depth += (token.text in OPENER_OF.values()) - (token.text in OPENER_OF)
        if depth < 0:
            break
        if depth == 0 and token.text == ",":
            found.append([])
        else:
            found[-1].append(token)
    return [argument for argument in found if argument]


def may_be_macro(token: Token) -> bool:
    """Tell whether a name is spelled as macros and compiler extensions are."""
    return token.kind == "name" and (token.text.isupper() or token.text.startswith("_"))


def is_qualifier(token: Token) -> bool:
    """Tell whether a name is spelled as `__aicore__`, `__gm__` and `__VEC_SCOPE__` are."""
    return token.text.startswith("__") and token.text.endswith("__")
