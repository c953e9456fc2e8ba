"""Runs a Triton kernel on symbols, and records its loops and what it does to memory."""

import ast
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright._audit.terms import Loop, Term
from tilewright._audit.triton_names import Names

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.USub: "neg",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_BUILTINS = {"min": "minimum", "max": "maximum", "abs": "abs", "range": "range", "int": "to_int"}
_METHODS = {"to", "cast", "sum", "max", "min", "abs", "exp", "log", "sqrt", "reshape", "advance"}
_HINTS = {
    "multiple_of",
    "max_contiguous",
    "max_constancy",
    "broadcast_to",
    "expand_dims",
    "reshape",
}
# Their results differ from call to call, or they order memory.
_EFFECTS = ("atomic_", "debug_barrier", "inline_asm", "clock", "globaltimer", "gdc_")
_STORES = {"store", "store_tensor_descriptor"}
_KEYWORD_ORDER = {"pointer": 0, "base": 0, "desc": 0, "input": 0, "condition": 0, "x": 1, "y": 2}


@dataclass(frozen=True, eq=False)
class Access:
    """A load, a store, or a call that may do anything to the pointers that it is given.

    Attributes:
        kind: "load", "store" or "call".
        line: Where it is written.
        loop: The innermost one around it.
        operands: The address comes first in a load or a store.
        guards: The conditions of the branches around it, as "if" and "else" terms.
        result: What it returns.
    """

    kind: str
    line: int
    loop: Loop | None
    operands: tuple[Term, ...]
    guards: tuple[Term, ...]
    result: Term

    @property
    def address(self) -> Term:
        return self.operands[0]

    @property
    def name(self) -> str:
        """What the source calls the pointer."""
        names = (str(base.label) for base in self.address.bases if base.op == "name")
        return next(names, "a pointer")


class Trace:
    """One pass over a kernel's statements.

    Attributes:
        loops: Outer ones first.
        accesses: In the order in which they run.
        nodes: Where each term is first computed.
        guards: The conditions under which it is.
        aliases: The first name that it is given.
        returned: What the kernel returns.
    """

    def __init__(self, body: list[ast.stmt], imports: Names, constants: dict[str, float]) -> None:
        self.loops: list[Loop] = []
        self.accesses: list[Access] = []
        self.nodes: dict[Term, ast.expr | ast.stmt] = {}
        self.guards: dict[Term, tuple[Term, ...]] = {}
        self.aliases: dict[Term, str] = {}
        self.returned: list[Term] = []
        self._imports = imports
        self._terms: dict[object, Term] = {}
        self._loop: Loop | None = None
        self._guards: tuple[Term, ...] = ()
        self._names = {name: self._term("number", label=x) for name, x in constants.items()}
        # What the names that the current branch has assigned meant before it.
        self._replaced: dict[str, Term] = {}
        self._run(body)

    def within(self, loop: Loop) -> list[Access]:
        """Return the accesses in a loop and in those inside it."""
        return self.accesses[loop.accesses or slice(0)]

    def _term(self, op: str, *args: Term, label: str | float = "") -> Term:
        key = (op, args, repr(label))
        if key not in self._terms:
            self._terms[key] = Term(op, args, label, frozenset())
        return self._terms[key]

    def _unknown(self, op: str, *args: Term) -> Term:
        """Return a value that may differ each time this point is reached."""
        return Term(op, args, "", frozenset(self._loop.nest() if self._loop else ()))

    def _read(self, name: str) -> Term:
        return self._names.get(name) or self._term("name", label=name)

    def _write(self, name: str, value: Term) -> None:
        self._replaced.setdefault(name, self._read(name))
        self._names[name] = value
        self.aliases.setdefault(value, name)

    def _run(self, body: list[ast.stmt]) -> None:
        for node in body:
            match node:
                case ast.Assign(targets, value):
                    result = self._value(value)
                    for target in targets:
                        self._assign(target, result)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target, op, value):
                    old, operand = self._value(target), self._value(value)
                    if self._loop and isinstance(op, ast.Add):
                        self._loop.sums.append(operand)
                    self._assign(target, self._note(self._term(_operator(op), old, operand), node))
                case ast.Expr(value):
                    self._value(value)
                case ast.Return(ast.expr() as value):
                    self.returned.append(self._value(value))
                case ast.If():
                    self._branch(node)
                case ast.For() | ast.While():
                    self._repeat(node)
                case ast.With():
                    self._run(node.body)
            if isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Try | ast.Match):
                # What follows may not run, so no load can move across this.
                self._record("call", node, (), self._unknown("call"))

    def _assign(self, target: ast.expr, value: Term) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            whole = value.op == "tuple" and len(value.args) == len(target.elts)
            for at, one in enumerate(target.elts):
                self._assign(one, value.args[at] if whole else self._term("item", value, label=at))
        elif isinstance(target, ast.Name):
            self._write(target.id, value)
        else:
            update = self._unknown("update", self._value(target), value)
            for name in _assigned_by(target):
                self._write(name, update)

    @contextlib.contextmanager
    def _guarded_by(self, side: str, test: Term) -> Iterator[None]:
        self._guards += (self._term(side, test),)
        yield
        self._guards = self._guards[:-1]

    def _branch(self, node: ast.If) -> None:
        test, outer, outcomes = self._value(node.test), self._replaced, []
        for side, body in (("if", node.body), ("else", node.orelse)):
            self._replaced = {}
            with self._guarded_by(side, test):
                self._run(body)
            outcomes.append({name: self._names[name] for name in self._replaced})
            self._names.update(self._replaced)
        self._replaced = outer
        for name in outcomes[0] | outcomes[1]:
            a, b = (names.get(name) or self._read(name) for names in outcomes)
            self._write(name, a if a is b else self._term("either", a, b, self._term("if", test)))

    def _repeat(self, node: ast.For | ast.While) -> None:
        over = self._value(node.iter) if isinstance(node, ast.For) else None
        loop, first = Loop(node, self._loop), len(self.accesses)
        self.loops.append(loop)
        if over:
            loop.unrolled = over.op == "static_range"
            if over.op in {"range", "static_range"} and over.args:
                zero, one = self._term("number", label=0), self._term("number", label=1)
                start, stop, step, *_ = (*(zero,) * (len(over.args) == 1), *over.args, one)
                loop.bounds = start, stop, step
        self._loop = loop
        loop.entered = {
            name: self._unknown("carried", self._read(name)) for name in _assigned_by(node)
        }
        for name, value in loop.entered.items():
            self._write(name, value)
        if isinstance(node, ast.For):
            loop.index = Term("index", (), ast.unparse(node.target), frozenset({loop}))
            self._assign(node.target, loop.index)
        else:
            self._value(node.test)
        self._run(node.body)
        loop.assigned = {name: self._read(name) for name in loop.entered}
        loop.accesses = slice(first, len(self.accesses))
        self._loop = loop.parent
        for name, value in loop.assigned.items():
            self._write(name, self._unknown("carried", value))
        self._run(node.orelse)

    def _value(self, node: ast.expr) -> Term:
        return self._note(self._evaluate(node), node)

    def _note(self, term: Term, node: ast.expr | ast.stmt) -> Term:
        self.nodes.setdefault(term, node)
        self.guards.setdefault(term, self._guards)
        return term

    def _evaluate(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(name):
                return self._read(name)
            case ast.Constant(int() | float() as number) if abs(number) < 2**128:
                return self._term("number", label=number)
            case ast.Constant(value) if value is ...:  # In a sketch, what the loop would fill in.
                return Term("...", (), "", frozenset([self._loop] if self._loop else []))
            case ast.Constant(int() | float() as number):
                return self._term("text", label="'inf'" if number == math.inf else f"#{id(node)}")
            case ast.Constant(value):
                return self._term("text", label=repr(value))
            case ast.BinOp(left, op, right):
                return self._term(_operator(op), self._value(left), self._value(right))
            case ast.Compare(left, [comparison], [right]):
                return self._term(_operator(comparison), self._value(left), self._value(right))
            case ast.UnaryOp(unary, operand):
                return self._term(_operator(unary), self._value(operand))
            case ast.Attribute(value, attribute):
                return self._term(".", self._value(value), label=attribute)
            case ast.Subscript(value, index) if _only_adds_axes(index):
                return self._term("view", self._value(value), label=ast.unparse(index))
            case ast.Subscript(value, index):
                return self._term("[]", self._value(value), self._value(index))
            case ast.Call():
                return self._call(node)
            case ast.IfExp(test, body, orelse):
                condition, sides = self._value(test), []
                for side, part in (("if", body), ("else", orelse)):
                    with self._guarded_by(side, condition):
                        sides.append(self._value(part))
                return self._term("either", *sides, self._term("if", condition))
        parts = [
            self._value(one) for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr)
        ]
        if isinstance(node, ast.Tuple | ast.List):
            return self._term("tuple", *parts)
        if isinstance(node, ast.BoolOp):
            return self._term(_operator(node.op), *parts)
        return self._unknown("unknown", *parts)

    def _call(self, node: ast.Call) -> Term:
        op = self._imports.last(node.func)
        named = sorted(node.keywords, key=lambda keyword: _KEYWORD_ORDER.get(str(keyword.arg), 3))
        given = [*node.args, *(keyword.value for keyword in named)]
        if op is None and isinstance(node.func, ast.Attribute):
            given.insert(0, node.func.value)
            op = node.func.attr if node.func.attr in _METHODS else None
        elif op is None and isinstance(node.func, ast.Name):
            op = _BUILTINS.get(node.func.id, "constexpr" if node.func.id == "float" else None)
        if op in {"range", "static_range"}:
            given = node.args
        args = tuple(self._value(one) for one in given)
        volatile = any(keyword.arg == "volatile" for keyword in named)
        if op is None or op.startswith(_EFFECTS) or volatile or not args:
            result = self._unknown("call", *args)
            return self._record("call", node, () if op else args, result)
        if op == "load" or op in _STORES:
            kind = "load" if op == "load" else "store"
            return self._record(kind, node, args, Term(kind, args, "", frozenset()))
        if op in {"to", "cast"}:
            return self._term(_conversion(args[1:]), args[0], label=str(args[-1].serial))
        if op in _HINTS:
            return self._term("view", args[0], label=op)
        return args[0] if op == "constexpr" else self._term(op, *args)

    def _record(
        self, kind: str, node: ast.expr | ast.stmt, args: tuple[Term, ...], result: Term
    ) -> Term:
        self.accesses.append(Access(kind, node.lineno, self._loop, args, self._guards, result))
        return result


def _operator(op: ast.AST) -> str:
    return _OPERATORS.get(type(op), type(op).__name__)


def _conversion(args: tuple[Term, ...]) -> str:
    """Name a cast by its dtype. One that may reinterpret the bits is opaque."""
    if len(args) != 1:
        return "bitcast"
    dtype = args[0].op if args[0].op == "pointer_type" else str(args[0].label)
    if dtype.startswith(("int", "uint")):
        return "to_int"
    if "float" in dtype:
        return "to_float" if dtype in {"float32", "float64"} else "to_narrow"
    return "to_pointer" if dtype == "pointer_type" else "to"


def _only_adds_axes(index: ast.expr) -> bool:
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return all(
        (isinstance(part, ast.Constant) and part.value is None)
        or (isinstance(part, ast.Slice) and not (part.lower or part.upper or part.step))
        for part in parts
    )


def _assigned_by(node: ast.AST) -> Iterator[str]:
    for one in ast.walk(node):
        if isinstance(getattr(one, "ctx", None), ast.Store):
            while isinstance(one, ast.Subscript | ast.Attribute):
                one = one.value
            if isinstance(one, ast.Name):
                yield one.id
