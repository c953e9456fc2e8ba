"""Finds the uses of vendor functions, and inline PTX.

Uses are looked for among the tokens, so that none is lost in a macro or in code that tree-sitter
can't make out. The tree then rules out those that are the file's own.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass

from tilewright._audit.cpp_tokens import Macro, Source, Token, arguments, may_be_macro
from tilewright._audit.cpp_tree import Declaration, Tree

# Any other word before a name is its type.
_BEFORE_EXPRESSIONS = {"return", "else", "do", "case", "co_return", "and", "or", "not", "throw"}
_RESERVED_TYPES = {"__half", "__half2", "__nv_bfloat16", "__nv_bfloat162"}
_ASM = {"asm", "__asm", "__asm__"}


@dataclass(frozen=True)
class Use:
    """A mention of a function.

    Attributes:
        token: Its name.
        scopes: What qualifies the name, with namespace aliases resolved.
        arguments: None unless it is called on the spot.
    """

    token: Token
    scopes: list[str]
    arguments: list[list[Token]] | None


def find_uses(source: Source, tree: Tree, names: Container[str]) -> Iterator[Use]:
    """Yield the uses of these names, except as members or as the file's own functions."""
    code = source.joined()
    aliases = _aliases(code, source.macros)
    own: dict[str, list[Declaration]] = {}
    for token in code:
        if token.text in names and (declaration := tree.declaration(token)):
            own.setdefault(token.text, []).append(declaration)

    for macro, tokens in [(None, code), *((macro, macro.body) for macro in source.macros)]:
        for index, token in enumerate(tokens):
            if token.text not in names or (macro and token.text in macro.parameters):
                continue
            scopes, start = _qualifiers(tokens, index)
            if _is_member_or_declared(tokens, start) or (not macro and tree.declares(token)):
                continue
            opener = _after_template_arguments(tokens, index + 1)
            called = _text_at(tokens, opener) == "("
            # Unless it is called, a bare Exp or Log may as well be a variable or an enumerator.
            is_function = (
                called
                or scopes
                or token.text.startswith("__")
                or (macro and start == 0 and opener == len(tokens))
                or _is_called_by_macro(tokens, index, source.macros)
            )
            if not is_function:
                continue
            scopes = [word for scope in scopes for word in aliases.get(scope, [scope])]
            use = Use(token, scopes, arguments(tokens, opener) if called else None)
            if not any(_answers(one, use, tree) for one in own.get(token.text, ())):
                yield use


def find_assembly(source: Source) -> Iterator[tuple[int, str]]:
    """Yield each line of inline assembly with its number, without its comments."""
    named = {macro.name: macro.body for macro in source.macros}
    for tokens in [source.code, *(macro.body for macro in source.macros)]:
        for index, token in enumerate(tokens):
            following = (
                [one.text for one in tokens[index : index + 4]] if token.text in _ASM else []
            )
            if "(" not in following:
                continue
            for part in next(iter(arguments(tokens, index + following.index("("))), []):
                for string in named.get(part.text, [part]):
                    if string.kind == "string":
                        text = re.sub(r"//.*?(?=\\n|$)|/\*.*?\*/", "", string.text, flags=re.M)
                        yield from enumerate(re.sub(r"\\[nt]", " ", text).split("\n"), string.line)


def _text_at(tokens: list[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def _aliases(code: list[Token], macros: list[Macro]) -> dict[str, list[str]]:
    aliases = {macro.name: macro.body for macro in macros}
    for index, token in enumerate(code):
        if token.text == "namespace" and _text_at(code, index + 2) == "=":
            end = next((i for i in range(index, len(code)) if code[i].text == ";"), index)
            aliases[code[index + 1].text] = code[index + 3 : end]
    return {
        name: [token.text for token in tokens if token.kind == "name"]
        for name, tokens in aliases.items()
    }


def _qualifiers(tokens: list[Token], index: int) -> tuple[list[str], int]:
    """Return the scopes before a name, and the index at which they start."""
    scopes: list[str] = []
    index -= _text_at(tokens, index - 1) == "template"
    while _text_at(tokens, index - 1) == "::":
        scope = _text_at(tokens, index - 2)
        if scope in _BEFORE_EXPRESSIONS or not (scope.isidentifier() or scope == ">"):
            return scopes, index - 1
        scopes.insert(0, scope)
        index -= 2
    return scopes, index


def _is_member_or_declared(tokens: list[Token], start: int) -> bool:
    if start == 0:
        return False
    before = tokens[start - 1]
    if before.text in {".", "->", "##", "#", "~"}:
        return True
    if before.kind != "name" or before.text in _BEFORE_EXPRESSIONS:
        return False
    # A macro without a semicolon may stand before a call.
    if before.line < tokens[start].line:
        return False
    return not may_be_macro(before) or before.text in _RESERVED_TYPES


def _after_template_arguments(tokens: list[Token], index: int) -> int:
    if _text_at(tokens, index) != "<":
        return index
    angles = parentheses = 0
    for end in range(index, len(tokens)):
        text = tokens[end].text
        parentheses += (text == "(") - (text == ")")
        if text == ";" or parentheses < 0:
            break
        if parentheses == 0:
            angles += (text == "<") - (text == ">")
        if angles == 0:
            return end + 1
    return index


def _is_called_by_macro(tokens: list[Token], index: int, macros: list[Macro]) -> bool:
    """Tell whether a name is handed to a macro that calls it, as in `APPLY(Exp, y, x)`."""
    for start in range(index - 2, -1, -1):
        if tokens[start].text in {";", "{", "}"}:
            break
        for macro in macros:
            if macro.name != tokens[start].text or tokens[start + 1].text != "(":
                continue
            called = {
                token.text
                for at, token in enumerate(macro.body)
                if _text_at(macro.body, _after_template_arguments(macro.body, at + 1)) == "("
                and _text_at(macro.body, at - 1) not in {".", "->", "##"}
            }
            given = zip(macro.parameters, arguments(tokens, start + 1), strict=False)
            if any(name in called and value == [tokens[index]] for name, value in given):
                return True
    return False


def _answers(declaration: Declaration, use: Use, tree: Tree) -> bool:
    """Tell whether a use means the file's own function, whose body is audited in its place."""
    offset = use.token.offset
    # A wrapper may have the name of what it calls, and a stub may stand in for the vendor's.
    if offset in declaration.text or use.token.text.startswith("__"):
        return False
    if use.scopes or "AscendC" in declaration.namespaces:
        return False
    if declaration.scope is not None:
        return offset in declaration.scope
    if declaration.owner is not None:
        return declaration.owner == tree.owner(use.token)
    return use.arguments is None or declaration.fewest <= len(use.arguments) <= declaration.most
