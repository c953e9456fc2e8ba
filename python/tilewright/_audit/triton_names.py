"""Works out which names in a Python file mean Triton's functions."""

import ast
from typing import TypeAlias

from tilewright._audit.approximations import TRITON

Dotted: TypeAlias = tuple[str, ...]

# Projects often import these through a module of their own.
_USUAL: dict[str, Dotted] = {
    "triton": ("triton",),
    "tl": ("triton", "language"),
    "tl_math": ("triton", "language", "math"),
    "libdevice": ("triton", "language", "extra", "libdevice"),
    "tldevice": ("triton", "language", "extra", "libdevice"),
}
KERNEL_CALLS = {"load", "store", "program_id", "arange"}
# What `import *` is taken to bring in. Other names that it brings are reported as not judged.
_STARRED = {"jit", "constexpr", "language", "math", "extra", *KERNEL_CALLS, *TRITON}
_LONGEST = 8
# What may follow "triton" in the middle of a path. Otherwise it's a folder of a project's kernels.
_ITS_OWN = {(), ("language",), ("jit",)}


class Names:
    """A file's imports from Triton, and the other names that it gives them by assignment."""

    def __init__(self, module: ast.Module) -> None:
        self._origins: dict[str, Dotted] = {}
        others = set()
        assignments = []
        for node in ast.walk(module):
            match node:
                case ast.Import(aliases):
                    for alias in aliases:
                        path = tuple(alias.name.split("."))
                        if alias.asname and not self._bind(alias.asname, path):
                            others.add(alias.asname)  # As in `import tensorly as tl`.
                case ast.ImportFrom(origin, aliases):
                    for alias in aliases:
                        for name in _STARRED if alias.name == "*" else [alias.name]:
                            self._bind(alias.asname or name, (*(origin or "").split("."), name))
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    assignments.append((node.lineno, name, value))
        self._origins = {k: v for k, v in _USUAL.items() if k not in others} | self._origins
        for _, name, value in sorted(assignments, key=lambda one: one[0]):
            if found := self.origin(value):
                self._origins.setdefault(name, found)

    def origin(self, node: ast.expr) -> Dotted | None:
        """Return the full name, such as ("triton", "language", "load") for `tl.load`."""
        first, *rest = dotted(node) or [""]
        if first in self._origins:
            return (*self._origins[first], *rest)[-_LONGEST:]
        return _within_triton(tuple(rest))

    def last(self, node: ast.expr) -> str | None:
        """Return the end of that name."""
        origin = self.origin(node)
        return origin[-1] if origin else None

    def _bind(self, name: str, path: Dotted) -> bool:
        """Note an import if it is of Triton, or of a project's module that passes Triton on."""
        origin = _within_triton(path)
        if origin is None and ("triton" in ".".join(path) or path[-1] == "language"):
            origin = _USUAL.get(name)
        # Of two imports under one name, as in `try` and `except`, an approximate one counts.
        if origin and self._origins.get(name, ("",))[-1] not in TRITON:
            self._origins[name] = origin
        return origin is not None


def dotted(node: ast.expr) -> Dotted:
    """Return the parts of a name such as `a.b.c`, or none if it starts with an expression."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute) and len(parts) < _LONGEST:
        parts.insert(0, node.attr)
        node = node.value
    return (node.id, *parts) if isinstance(node, ast.Name) else ()


def _within_triton(path: Dotted) -> Dotted | None:
    at = next((at for at, part in enumerate(path) if part in _USUAL), None)
    if at is None or (at and path[at] == "triton" and path[at + 1 : at + 2] not in _ITS_OWN):
        return None
    return *_USUAL[path[at]], *path[at + 1 :]
