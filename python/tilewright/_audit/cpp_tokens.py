"""Does the preprocessor's first steps: drops comments and `#if 0`, and sets macros apart.

tree-sitter can't be asked for these. It keeps a macro's body as plain text, and while it recovers
from an error it may read a string as code.
"""

import bisect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright._audit.findings import syntax_error

# In Big5, GBK and Shift-JIS, a character's second byte may be that of a backslash. So a backslash
# after a character that isn't ASCII doesn't continue a comment, and after a byte that isn't UTF-8
# it doesn't escape a quote that looks like a string's end.
_SPLICE = re.compile(r"(?<![^\x00-\x7f])\\\n")
_TOKEN = re.compile(
    r"""
      (?P<newline> \n )
    | (?P<space>   [^\S\n]+ | \ufeff | \\[ \t]*\n | //[^\n]* | /\*.*?\*/ )
    | (?P<string>  (?:u8|[uUL])? R"(?P<tag>[^\s()\\]{0,16})\(.*?\)(?P=tag)"
                 | (?:u8|[uUL])? "(?: \ufffd\\(?="[ \t]*[,;)}<\n]) | \\. | [^"\\\n] )*+" )
    | (?P<endless> /\*.* | (?:u8|[uUL])? R"[^\s()\\]{0,16}\(.* )
    | (?P<unclosed> "(?: \\. | [^\n] )*+ )
    | (?P<literal> (?:u8|[uUL])? '(?:\\.|[^'\\\n]){1,32}' | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+ )
    | (?P<name>    [\w$\u0300-\u036f]+ )
    | (?P<mark>    :: | -> | \+\+ | -- | \.\.\. | \#\# | <{7} | . )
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
        includes: What follows each `#include`, and the first line on which it does.
    """

    code: list[Token] = field(default_factory=list)
    macros: list[Macro] = field(default_factory=list)
    includes: dict[str, int] = field(default_factory=dict)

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
            is_buried = bool(conditionals) and conditionals[-1].dead
            conditionals.append(_Conditional(line[1], settled=is_buried))
            source.code += _enter_branch(conditionals[-1], line)
        elif directive in {"elif", "elifdef", "elifndef", "else", "endif"}:
            if not conditionals:
                raise syntax_error(line[0].line, f"#{directive} has no #if")
            if directive != "endif":
                source.code += _enter_branch(conditionals[-1], line)
            elif conditionals.pop().entered:
                source.code.append(line[0]._replace(kind="endif"))
        elif conditionals and conditionals[-1].dead:
            continue
        elif directive == "define" and len(line) > 2:
            source.macros.append(_macro(line[2], line[3:]))
        elif directive in {"include", "include_next"}:
            source.includes.setdefault("".join(token.text for token in line[2:]), line[0].line)
        elif line[0].text != "#":
            source.code += line
    if conditionals:
        start = conditionals[-1].start
        raise syntax_error(start.line, f"#{start.text} has no #endif")
    return source


def without_comments(text: str) -> str:
    """Blank out the comments of any fragment of C++ or PTX, keeping the offsets of the rest."""
    return _TOKEN.sub(lambda one: " " * len(one[0]) if one.lastgroup == "space" else one[0], text)


def _logical_lines(text: str) -> Iterator[list[Token]]:
    pieces = _SPLICE.split(text + "\n\n")
    splices = list(itertools.accumulate(map(len, pieces)))
    tokens: list[Token] = []
    newlines = 0
    for match in _TOKEN.finditer("".join(pieces)):
        kind, piece = str(match.lastgroup), match.group()
        if kind == "newline" and tokens:
            yield tokens
            tokens = []
        elif kind not in {"newline", "space"}:
            line = 1 + newlines + bisect.bisect_right(splices, match.start())
            if kind == "endless":
                what = "comment" if piece.startswith("/") else "string"
                raise syntax_error(line, f"the {what} is never closed")
            tokens.append(Token(kind, piece, match.start(), line))
        newlines += piece.count("\n")


def _enter_branch(conditional: _Conditional, line: list[Token]) -> list[Token]:
    operands = line[2:] if line[1].text in {"if", "elif"} else []
    condition = "".join(token.text for token in operands).strip("()")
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


class Run:
    """A file's code or a macro's body, with its brackets paired once for all look-ups.

    Attributes:
        tokens: All of them.
        arguments: For the index of each opening bracket, the indices between its commas.
        angles: For the index of each `<` that may open template arguments, that after the `>`.
    """

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.angles: dict[int, int] = {}
        # Each level has its opener, its commas and its closer, and the `<`s that are open in it.
        marks: list[list[int]] = []
        levels: list[tuple[list[int], list[int]]] = [([], [])]
        for index, token in enumerate(tokens):
            commas, angles = levels[-1]
            match token.text:
                case "(" | "[" | "{":
                    marks.append([index])
                    levels.append((marks[-1], []))
                case ")" | "]" | "}" if len(levels) > 1:
                    commas.append(index)
                    levels.pop()
                case ",":
                    commas.append(index)
                case "<":
                    angles.append(index)
                case ">" if angles:
                    self.angles[angles.pop()] = index + 1
                case ";":
                    angles.clear()
        for commas, _ in levels:
            commas.append(len(tokens))
        self.arguments = {
            commas[0]: [range(a + 1, b) for a, b in itertools.pairwise(commas) if b > a + 1]
            for commas in marks
        }

    def text(self, index: int) -> str:
        """Return that of a token, or nothing beyond the ends."""
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def after(self, index: int) -> int:
        """Return the index that follows a name and its template arguments."""
        return self.angles.get(index + 1, index + 1)

    def call(self, index: int) -> list[range] | None:
        """Return the arguments with which a name is called, or None if it isn't."""
        opener = self.after(index)
        return self.arguments[opener] if self.text(opener) == "(" else None


def may_be_macro(token: Token) -> bool:
    """Tell whether a name is spelled as macros and compiler extensions are."""
    return token.kind == "name" and (token.text.isupper() or token.text.startswith("_"))


def is_qualifier(token: Token) -> bool:
    """Tell whether a name is spelled as `__aicore__`, `__gm__` and `__VEC_SCOPE__` are."""
    return token.text.startswith("__") and token.text.endswith("__")
