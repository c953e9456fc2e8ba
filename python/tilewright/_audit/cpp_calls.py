"""Finds the uses of vendor functions.

Uses are looked for among the tokens, so that none is lost in a macro or in code that tree-sitter
can't make out. The tree then rules out those that are the file's own.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass

from tilewright._audit.cpp_tokens import Macro, Run, Source, Token, may_be_macro
from tilewright._audit.cpp_tree import Declaration, Place, Tree, declaration, is_declared
from tilewright._audit.findings import Gap

# Any other word before a name is its type.
_BEFORE_EXPRESSIONS = {"return", "else", "do", "case", "co_return", "co_yield", "throw"}
_BEFORE_EXPRESSIONS |= {"and", "or", "not", "not_eq", "xor"}
_RESERVED_TYPES = {"__half", "__half2", "__nv_bfloat16", "__nv_bfloat162"}
# Unless it is called, a bare Exp or hlog may as well be a variable or an enumerator. These can't.
_UNMISTAKABLE = ("__", "h2", "rsqrtf")
# These bound the work for each use. Beyond them, the file's own function counts as the vendor's.
_MOST_SCOPES = 16
_MOST_OVERLOADS = 32


@dataclass(frozen=True)
class Use:
    """A mention of a function.

    Attributes:
        token: Its name.
        scopes: What qualifies the name, with namespace aliases resolved.
        arguments: The first token of each. None unless it is called on the spot.
        is_doubtful: It is only handed to a macro, which may or may not call it.
    """

    token: Token
    scopes: list[str]
    arguments: list[Token] | None
    is_doubtful: bool = False


def find_uses(source: Source, tree: Tree, names: Container[str]) -> Iterator[Use]:
    """Yield the uses of these names, except as members or as the file's own functions."""
    code = Run(source.joined())
    bodies = [(macro, Run(macro.body)) for macro in source.macros]
    aliases = _aliases(code, source.macros)
    own = _Own(code, tree, names)
    called = _called_parameters(bodies)
    for macro, run in [(None, code), *bodies]:
        parameters = set(macro.parameters if macro else ())
        handed = _handed_to_macros(run, called)
        for index, token in enumerate(run.tokens):
            if token.text not in names or token.text in parameters:
                continue
            scopes, start = _qualifiers(run, index)
            if _is_member_or_declared(run.tokens, start) or own.is_declared(token):
                continue
            given = run.call(index)
            is_function = (
                given is not None
                or scopes
                or token.text.startswith(_UNMISTAKABLE)
                or (macro and start == 0 and run.after(index) == len(run.tokens))
                or handed.get(index)
            )
            if not is_function and index not in handed:
                continue
            scopes = [word for scope in scopes for word in aliases.get(scope, [scope])]
            firsts = None if given is None else [run.tokens[one.start] for one in given]
            use = Use(token, scopes, firsts, is_doubtful=not is_function)
            if not own.answers(use):
                yield use


def find_pastes(macros: list[Macro], names: Collection[str]) -> Iterator[Gap]:
    """Yield the places where `##` could make one of these names, as macros aren't expanded."""
    longest = max(map(len, names))
    for macro in macros:
        parameters = {*macro.parameters, "__VA_ARGS__"}
        chains: list[list[Token]] = []
        for index, token in enumerate(macro.body):
            if chains and macro.body[index - 1].text == "##":
                chains[-1].append(token)
            elif token.text != "##":
                chains.append([token])
        for chain in (chain for chain in chains if 1 < len(chain) <= longest):
            parts = "".join("*" if one.text in parameters else one.text for one in chain)
            if re.fullmatch(r"[\w*]+", parts) and chain[0].kind == "name":
                pattern = re.compile(re.sub(r"\*+", ".*", parts[: 2 * longest]))
                if any(map(pattern.fullmatch, names)):
                    yield Gap(chain[0].line, f"the names that {macro.name} makes with ##")


class _Own:
    """The file's own functions that have a vendor's name. Their bodies are audited in its place."""

    def __init__(self, code: Run, tree: Tree, names: Container[str]) -> None:
        tokens = [token for token in code.tokens if token.text in names]
        self._places = tree.places([token.offset for token in tokens])
        self._declarations: dict[object, list[Declaration]] = defaultdict(list)
        for token in tokens:
            if found := declaration(token, self._places[token.offset]):
                self._declarations[token.text, found.holder].append(found)
        self._opened = {
            code.text(at)
            for index, token in enumerate(code.tokens)
            if token.text == "using"
            for at in itertools.takewhile(
                lambda at: code.text(at) != ";", range(index, index + _MOST_SCOPES)
            )
        }

    def is_declared(self, token: Token) -> bool:
        return is_declared(token, self._places.get(token.offset, Place()))

    def answers(self, use: Use) -> bool:
        """Tell whether a use means one of them."""
        if use.scopes or use.token.text.startswith("__"):
            return False
        place = self._places.get(use.token.offset, Place())
        return any(
            self._is_meant(one, use, place)
            for holder in {*place.blocks, place.owner, None}
            for one in self._declarations.get((use.token.text, holder), [])[:_MOST_OVERLOADS]
        )

    def _is_meant(self, own: Declaration, use: Use, place: Place) -> bool:
        # A wrapper may have the name of what it calls, and a stub may stand in for the vendor's.
        if use.token.offset in own.text or "AscendC" in own.namespaces:
            return False
        if own.holder is not None:
            return True
        # CUDA's functions are global, so one beside them is an overload or the host's stand-in.
        if use.token.text.islower() and not own.namespaces:
            return False
        return all(
            name in place.namespaces or name in self._opened for name in own.namespaces
        ) and (use.arguments is None or own.fewest <= len(use.arguments) <= own.most)


def _aliases(code: Run, macros: list[Macro]) -> dict[str, list[str]]:
    aliases = {macro.name: macro.body[: 2 * _MOST_SCOPES] for macro in macros}
    for index, token in enumerate(code.tokens):
        if token.text == "namespace" and code.text(index + 2) == "=":
            rest = code.tokens[index + 3 : index + 3 + 2 * _MOST_SCOPES]
            aliases[code.text(index + 1)] = [*itertools.takewhile(lambda t: t.text != ";", rest)]
    return {
        name: [token.text for token in tokens if token.kind == "name"]
        for name, tokens in aliases.items()
    }


def _qualifiers(run: Run, index: int) -> tuple[list[str], int]:
    """Return the scopes before a name, and the index at which they start."""
    scopes: list[str] = []
    index -= run.text(index - 1) == "template"
    while run.text(index - 1) == "::" and len(scopes) < _MOST_SCOPES:
        scope = run.text(index - 2)
        if scope in _BEFORE_EXPRESSIONS or not (scope.isidentifier() or scope == ">"):
            return scopes, index - 1
        scopes.insert(0, scope)
        index -= 2
    return scopes, index


def _is_member_or_declared(tokens: list[Token], start: int) -> bool:
    if start == 0 or tokens[start].text == ">":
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


def _called_parameters(bodies: list[tuple[Macro, Run]]) -> dict[str, set[int]]:
    """Return the positions of the parameters that each macro calls."""
    positions: dict[str, set[int]] = defaultdict(set)
    for macro, run in bodies:
        called = {
            token.text
            for at, token in enumerate(run.tokens)
            if run.call(at) is not None and run.text(at - 1) not in {".", "->", "##"}
        }
        positions[macro.name].update(at for at, one in enumerate(macro.parameters) if one in called)
    return positions


def _handed_to_macros(run: Run, called: dict[str, set[int]]) -> dict[int, bool]:
    """Return the index of each name such as that in `APPLY(Exp, y, x)`, and if it's then called."""
    return {
        argument.start: position in called.get(token.text, ())
        for index, token in enumerate(run.tokens)
        if token.text in called or token.text.isupper()
        for position, argument in enumerate(run.call(index) or ())
        if len(argument) == 1
    }
