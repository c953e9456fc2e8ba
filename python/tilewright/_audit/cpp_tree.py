"""Asks tree-sitter which names a file declares for itself, and where they hold."""

import bisect
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from tilewright._audit.cpp_tokens import Token, is_qualifier

_LANGUAGE = Language(tree_sitter_cuda.language())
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
_BLOCKS = {"compound_statement", "function_definition"}
# These bound the work for each name. Beyond them, a name of the file's own counts as the vendor's.
_MOST_SCOPES = 32
_LONGEST_SIGNATURE = 256


class Place(NamedTuple):
    """What stands around a name.

    Attributes:
        blocks: The offsets at which they start, the innermost last.
        owner: The class in whose body, or in one of whose methods, it stands.
        namespaces: The innermost last.
        declaring: The declaration of which it may be the subject, and the block that holds that.
        signature: The nearest function declarator.
    """

    blocks: tuple[int, ...] = ()
    owner: str | None = None
    namespaces: tuple[str, ...] = ()
    declaring: tuple[Node, int | None] | None = None
    signature: Node | None = None


@dataclass(frozen=True)
class Declaration:
    """A function, or an object that can be called, which the file itself provides.

    Attributes:
        text: The offsets of the declaration and its body.
        holder: The offset of its block if it is local, its class if it is a member, or None.
        namespaces: The names of those around it.
        fewest: The number of arguments it needs.
        most: The number it takes.
    """

    text: range
    holder: int | str | None
    namespaces: tuple[str, ...]
    fewest: float
    most: float


class Tree:
    """The syntax tree of a file's code, without its directives.

    It is only walked downwards, as tree-sitter finds a node's parent by searching from the root.
    """

    def __init__(self, code: list[Token]) -> None:
        text = bytearray()
        for token, following in zip(code, [*code[1:], *code[-1:]], strict=True):
            # Ascend's qualifiers would derail the grammar.
            if not is_qualifier(token) or following.text == "(":
                # One byte a character keeps the offsets.
                text += b" " * (token.offset - len(text)) + token.text.encode("ascii", "replace")
        self._text = bytes(text)
        self._root = Parser(_LANGUAGE).parse(self._text).root_node

    def unterminated_statements(self) -> Iterator[range]:
        """Yield the offsets of statements that lack a semicolon, in otherwise sound functions."""
        found: list[tuple[Node | None, Node]] = []
        unsound: set[Node | None] = {None}
        pending: list[tuple[Node | None, Node]] = [(None, self._root)]
        while pending:
            function, node = pending.pop()
            function = function or (node if node.type == "function_definition" else None)
            for child in reversed(node.children):
                if child.is_error:
                    unsound.add(function)
                if child.is_missing and child.type == ";":
                    found.append((function, node))
                elif child.has_error:
                    pending.append((function, child))
        return (_offsets(node) for function, node in found if function not in unsound)

    def places(self, offsets: list[int]) -> dict[int, Place]:
        """Return the place of the name at each of these offsets, which are in order."""
        found = dict.fromkeys(offsets, Place())
        pending = [(self._root, Place())]
        while pending:
            node, place = pending.pop()
            if node.child_count == 0:
                found[node.start_byte] = place
                continue
            place = self._enter(node, place)
            value = node.child_by_field_name("value") if node.type == "init_declarator" else None
            for child in node.children:
                at = bisect.bisect_left(offsets, child.start_byte)
                if at < len(offsets) and offsets[at] < child.end_byte:
                    is_value = value is not None and child.start_byte >= value.start_byte
                    pending.append((child, place._replace(declaring=None) if is_value else place))
        return found

    def _enter(self, node: Node, place: Place) -> Place:
        blocks, owner, namespaces, declaring, signature = place
        if node.type in _DECLARATIONS:
            declaring = node, blocks[-1] if blocks else None
        elif node.type not in _DECLARATORS:
            declaring = None
        if node.type in _BLOCKS:
            blocks = (*blocks, node.start_byte)[-_MOST_SCOPES:]
        if node.type in _CLASSES:
            owner = self._field(node, "name").partition("<")[0]
        elif node.type == "namespace_definition":
            names = filter(None, self._field(node, "name").split("::"))
            namespaces = (*namespaces, *names)[-_MOST_SCOPES:]
        elif node.type == "function_declarator":
            signature = node
        elif node.type == "function_definition":
            method = re.match(r"[^(]*?\b(\w+)(<[^(]*>)?::", self._field(node, "declarator"))
            owner = method[1] if method else owner
        return Place(blocks, owner, namespaces, declaring, signature)

    def _field(self, node: Node, name: str) -> str:
        part = node.child_by_field_name(name)
        offsets = _offsets(part)[:_LONGEST_SIGNATURE] if part else range(0)
        return self._text[offsets.start : offsets.stop].decode()


def is_declared(name: Token, place: Place) -> bool:
    """Tell whether a name is being declared here, rather than used."""
    return place.declaring is not None and _is_sound(place.declaring[0], name)


def declaration(name: Token, place: Place) -> Declaration | None:
    """Describe what is declared here, unless it is a prototype of something from elsewhere."""
    if place.declaring is None or not is_declared(name, place):
        return None
    node, block = place.declaring
    parameters = place.signature and place.signature.child_by_field_name("parameters")
    fewest, most = 0.0, math.inf
    if node.type == "parameter_declaration":
        if block is None:
            return None
    elif parameters:
        if node.type == "declaration" and not place.owner:
            return None
        kinds = [parameter.type for parameter in parameters.children]
        fewest = kinds.count("parameter_declaration")
        if not {"...", "variadic_parameter_declaration"} & set(kinds):
            most = fewest + kinds.count("optional_parameter_declaration")
    holder = place.owner if block is None else block
    return Declaration(_offsets(node), holder, place.namespaces, fewest, most)


def _is_sound(declaration: Node, name: Token) -> bool:
    """Rule out a call that a macro before it, or an error, makes look like a declaration."""
    if declaration.type == "function_definition":
        return True
    kind = declaration.child_by_field_name("type")
    if not kind or declaration.has_error or kind.end_byte > name.offset:
        return False
    return not (kind.text or b"").isupper() or declaration.type != "declaration"


def _offsets(node: Node) -> range:
    return range(node.start_byte, node.end_byte)
