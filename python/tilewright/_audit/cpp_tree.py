"""Asks tree-sitter which names a file declares for itself, and where they hold."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from tilewright._audit.cpp_tokens import Token, is_qualifier

_LANGUAGE = Language(tree_sitter_cuda.language())
_MISSING_SEMICOLON = Query(_LANGUAGE, '(MISSING ";") @semicolon')
_DECLARATIONS = {"function_definition", "field_declaration", "declaration", "parameter_declaration"}
_DECLARATORS = {
    "function_declarator",
    "init_declarator",
    "pointer_declarator",
    "qualified_identifier",
    "reference_declarator",
    "template_function",
}
_CLASSES = {"class_specifier", "struct_specifier"}


@dataclass(frozen=True)
class Declaration:
    """A function, or an object that can be called, which the file itself provides.

    Attributes:
        text: The offsets of the declaration and its body.
        scope: The offsets of the block that holds it, if it is local.
        owner: Its class, if it is a member.
        namespaces: The names of those around it.
        fewest: The number of arguments it needs.
        most: The number it takes.
    """

    text: range
    scope: range | None
    owner: str | None
    namespaces: set[str]
    fewest: float
    most: float


class Tree:
    """The syntax tree of a file's code, without its directives."""

    def __init__(self, code: list[Token]) -> None:
        text = bytearray()
        for token, following in zip(code, [*code[1:], *code[-1:]], strict=True):
            # Ascend's qualifiers would derail the grammar.
            if not is_qualifier(token) or following.text == "(":
                # One byte a character keeps the offsets.
                text += b" " * (token.offset - len(text)) + token.text.encode("ascii", "replace")
        self._root = Parser(_LANGUAGE).parse(bytes(text)).root_node

    def unterminated_statements(self) -> Iterator[range]:
        """Yield the offsets of statements that lack a semicolon, in otherwise sound functions."""
        for node in QueryCursor(_MISSING_SEMICOLON).captures(self._root).get("semicolon", ()):
            function = _first(_ancestors(node), {"function_definition"})
            if node.parent and function and "(ERROR" not in str(function):
                yield _offsets(node.parent)

    def declares(self, token: Token) -> bool:
        """Tell whether a name is being declared here, rather than used."""
        return self._declaration_node(token) is not None

    def declaration(self, token: Token) -> Declaration | None:
        """Describe what is declared here, unless it is a prototype of something from elsewhere."""
        node = self._declaration_node(token)
        if node is None:
            return None
        signature = _first(self._ancestors(token), {"function_declarator"})
        parameters = signature and signature.child_by_field_name("parameters")
        fewest, most = 0.0, math.inf
        if parameters and node.type != "parameter_declaration":
            if node.type == "declaration" and not self.owner(token):
                return None
            kinds = [parameter.type for parameter in parameters.children]
            fewest = kinds.count("parameter_declaration")
            if not {"...", "variadic_parameter_declaration"} & set(kinds):
                most = fewest + kinds.count("optional_parameter_declaration")
        block = _first(_ancestors(node), {"compound_statement", "function_definition"})
        spaces = [one for one in _ancestors(node) if one.type == "namespace_definition"]
        namespaces = {word for one in spaces for word in _name(one).split("::")}
        scope = _offsets(block) if block else None
        return Declaration(_offsets(node), scope, self.owner(token), namespaces, fewest, most)

    def owner(self, token: Token) -> str | None:
        """Return the class in whose body, or in one of whose methods, a token stands."""
        for node in self._ancestors(token):
            if node.type in _CLASSES:
                return _name(node).partition("<")[0]
            signature = node.type == "function_definition" and node.child_by_field_name(
                "declarator"
            )
            if signature and (method := re.match(r"[^(]*?(\w+)(<[^(]*>)?::", _text(signature))):
                return method[1]
        return None

    def _ancestors(self, token: Token) -> Iterator[Node]:
        leaf = self._root.descendant_for_byte_range(token.offset, token.offset + len(token.text))
        return _ancestors(leaf or self._root)

    def _declaration_node(self, token: Token) -> Node | None:
        for node in self._ancestors(token):
            if node.type == "init_declarator":
                value = node.child_by_field_name("value")
                if value and token.offset >= value.start_byte:
                    return None
            elif node.type in _DECLARATIONS:
                return node if _is_sound(node, token) else None
            elif node.type not in _DECLARATORS:
                return None
        return None


def _is_sound(declaration: Node, name: Token) -> bool:
    """Rule out a call that a macro before it, or an error, makes look like a declaration."""
    if declaration.type == "function_definition":
        return True
    kind = declaration.child_by_field_name("type")
    if not kind or declaration.has_error or kind.end_byte > name.offset:
        return False
    return not _text(kind).isupper() or declaration.type != "declaration"


def _ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def _first(nodes: Iterator[Node], kinds: set[str]) -> Node | None:
    return next((node for node in nodes if node.type in kinds), None)


def _offsets(node: Node) -> range:
    return range(node.start_byte, node.end_byte)


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _name(node: Node) -> str:
    name = node.child_by_field_name("name")
    return _text(name) if name else ""
