"""Refuses C++ that no header's macros could make valid.

tree-sitter's errors alone are no guide, as it finds them in most vendor code.
"""

import bisect
import re
from typing import TypeAlias

from tilewright._audit.cpp_tokens import OPENER_OF, Macro, Source, Token, is_qualifier, may_be_macro
from tilewright._audit.cpp_tree import Tree
from tilewright._audit.findings import syntax_error

_STRAYS = {
    "'": "the character literal is never closed",
    "<<<<<<<": "a merge conflict starts here",
}
_BINARY_OPERATORS = {"=", "+", "-", "/", "%", "|", "^", "?", ".", "->", "::"}
# A conditional this short, such as one around `namespace a {`, counts as either taken or not.
_OPTIONAL_TOKENS = 12
_MOST_WAYS = 16
_MOST_UNPAIRED = 32
# The depth that the C++ standard asks compilers to allow.
_DEEPEST = 256

_Stacks: TypeAlias = list[tuple[Token, ...]]
"""The open brackets, for each way that the conditionals so far may have gone."""


def check(source: Source, tree: Tree) -> None:
    """Raise SyntaxError if the source is cut short, unbalanced or garbled."""
    code = source.joined()
    for tokens in [code, *(macro.body for macro in source.macros)]:
        _check_second_bytes(tokens)
    for token in code:
        if token.kind == "unclosed":
            raise syntax_error(token.line, "the string is never closed")
        if token.text in _STRAYS:
            raise syntax_error(token.line, _STRAYS[token.text])
        if token.kind == "mark" and not re.match(r"[!#%-?\[\]^{-~]", token.text):
            raise syntax_error(token.line, f"stray character {token.text!r}")
    _check_brackets(source)
    for before, token, after in zip(source.code, source.code[1:], source.code[2:], strict=False):
        if token.text in _BINARY_OPERATORS and after.text == ";" and not _names_operator(before):
            raise syntax_error(token.line, f"{token.text!r} has no operand after it")
    if code and not _ends_a_declaration(code, {macro.name for macro in source.macros}):
        raise syntax_error(code[-1].line, f"the file ends in mid-statement, at {code[-1].text!r}")
    _check_semicolons(source, tree)


def _check_second_bytes(tokens: list[Token]) -> None:
    """Name the cause where strings go wrong on a line whose backslashes are in doubt."""
    doubtful = {token.line for token in tokens if "\ufffd\\" in token.text}
    for token in tokens:
        if token.line in doubtful and (token.kind == "unclosed" or token.text == "\ufffd"):
            cause = "a backslash may be half of a character here; save the file as UTF-8"
            raise syntax_error(token.line, cause)


def _check_semicolons(source: Source, tree: Tree) -> None:
    """Trust tree-sitter about a missing semicolon at a line's end, if no macro may supply it."""
    macros = {macro.name for macro in source.macros}
    for statement in tree.unterminated_statements():
        start, stop = (
            bisect.bisect_left(source.code, offset, key=lambda token: token.offset)
            for offset in (statement.start, statement.stop)
        )
        tokens = source.code[start : stop + 1]
        if len(tokens) < 4 or tokens[-1].line == tokens[-2].line or tokens[-1].text == "{":
            continue
        if tokens[1].text == "(":  # Any plain call may be of a macro from a header.
            continue
        if not any(
            may_be_macro(token) or token.text in macros or token.text == "#" for token in tokens
        ):
            raise syntax_error(tokens[-2].line, f"expected ';' after {tokens[-2].text!r}")


def _names_operator(before: Token) -> bool:
    """Allow for `using Base::operator=;` and `operator+=;`."""
    return before.text == "operator" or (before.kind == "mark" and before.text not in OPENER_OF)


def _check_brackets(source: Source) -> None:
    brackets = {*OPENER_OF, *OPENER_OF.values()}
    expansions = {macro.name: _unpaired(macro) for macro in reversed(source.macros)}
    stacks: _Stacks = [()]
    # Branches often open the same brace in two ways. So each starts from the stacks at its #if,
    # and those of the first go on.
    conditionals: list[tuple[int, list[_Stacks]]] = []
    for index, token in enumerate(source.code):
        if token.kind == "if":
            conditionals.append((index, [stacks]))
        elif token.kind == "else":
            saved = conditionals[-1][1]
            saved.append(stacks)
            stacks = saved[0]
        elif token.kind == "endif":
            start, (before, *branches) = conditionals.pop()
            optional = not branches and index - start <= _OPTIONAL_TOKENS
            stacks = _distinct(stacks + before) if optional else [*branches, stacks][0]
        else:
            for text in [token.text] if token.text in brackets else expansions.get(token.text, ()):
                stacks = _push(stacks, token._replace(text=text))
    if all(stacks):
        raise syntax_error(stacks[0][-1].line, f"{stacks[0][-1].text!r} is never closed")


def _unpaired(macro: Macro) -> list[str]:
    """Return the brackets that a macro leaves open, or closes without having opened them."""
    left: list[str] = []
    for token in macro.body:
        if left and left[-1] == OPENER_OF.get(token.text):
            left.pop()
        elif token.text in OPENER_OF or token.text in OPENER_OF.values():
            left.append(token.text)
    if len(left) > _MOST_UNPAIRED:
        cause = f"{macro.name} leaves more than {_MOST_UNPAIRED} brackets unpaired"
        raise syntax_error(macro.body[0].line, cause)
    return left


def _distinct(stacks: _Stacks) -> _Stacks:
    first: dict[int, tuple[Token, ...]] = {}
    for stack in stacks:
        first.setdefault(len(stack), stack)
    return list(first.values())[:_MOST_WAYS]


def _push(stacks: _Stacks, bracket: Token) -> _Stacks:
    if bracket.text not in OPENER_OF:
        if len(stacks[0]) >= _DEEPEST:
            raise syntax_error(bracket.line, f"brackets are nested more than {_DEEPEST} deep")
        return [(*stack, bracket) for stack in stacks]
    closed = [stack[:-1] for stack in stacks if stack and stack[-1].text == OPENER_OF[bracket.text]]
    if closed:
        return closed
    if not stacks[0]:
        raise syntax_error(bracket.line, f"{bracket.text!r} closes nothing")
    opener = stacks[0][-1]
    cause = f"{bracket.text!r} does not match the {opener.text!r} of line {opener.line}"
    raise syntax_error(bracket.line, cause)


def _ends_a_declaration(code: list[Token], macros: set[str]) -> bool:
    """Tell whether nothing follows the last declaration but macros and their arguments."""
    depth = 0
    for token in reversed(code):
        depth += (token.text == ")") - (token.text == "(")
        if depth or token.text == "(":
            continue
        if token.text in {";", "}"} or token.text in macros:
            break
        if not may_be_macro(token) or is_qualifier(token):
            return False
    return True
