"""Registers each operator as `torch.ops.tilewright.<name>`, which graphs call for `tw.*`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._sympy.symbol import SymT, symbol_is_type

from tilewright._arrays import as_words, dtype_name, refuse_gradient
from tilewright._cache import KVCache
from tilewright._core import ArgumentError, Spec
from tilewright._ops import CACHE_OPERATORS, OPERATORS, RULES, WRITES, family_of
from tilewright._ops.quant import NO_SCALE
from tilewright._ops.results import Result
from tilewright._plan import plan
from tilewright._weight import Weight
from tilewright.torch._schema import DESCRIPTION, NUMBER, Schema, schema_of

Results: TypeAlias = Tensor | tuple[Tensor, ...]

_LIBRARY = torch.library.Library("tilewright", "DEF")  # type: ignore[no-untyped-call]


def _by_name(schema: Schema, values: tuple[Any, ...]) -> dict[str, Any]:
    """Return the function's arguments for those of the dispatcher, which drops last defaults."""
    arguments = schema.defaults | dict(zip(schema.defaults, values, strict=False))
    for name in schema.operands:
        number = arguments.pop(name + NUMBER)
        if number is not None or arguments[name] is None:
            arguments[name] = schema.defaults[name] if number is None else number
    for name, make in schema.packed.items():
        description = arguments.pop(name + DESCRIPTION)
        if description is not None:
            arguments[name] = make((arguments[name], tuple(description)))
    return arguments


def _is_static(op: str, arguments: dict[str, Any]) -> bool:
    return op == "dequant_swiglu_quant" and arguments.get("scale") is not None


def _example(value: Any) -> Any:
    """Return what a traced argument is in this call, without making the graph depend on it.

    Raises:
        LookupError: It has a size that depends on data.
    """
    if isinstance(value, Tensor):
        return Spec(_example(list(value.shape)), value.dtype)
    if isinstance(value, Weight):
        return Weight((_example(value._parts[0]), value._parts[1]))
    if isinstance(value, KVCache):
        return KVCache._of((_example(value._parts[0]), value._parts[1]))
    if isinstance(value, list):
        return [_example(item) for item in value]
    if not isinstance(value, torch.SymInt | torch.SymFloat):
        return value
    if value.node.hint is None:
        raise LookupError
    return value.node.hint


def _specialize_floats(arguments: dict[str, Any]) -> None:
    """Have Dynamo write each Python float that these arguments come from into its graph.

    Left as an input, such a float is made a constant later, by AOTAutograd. That stage's cache is
    keyed on Dynamo's graph and guarded only on integers, so it would serve one value's code for
    every other. A float that is read from a tensor is another kind of symbol, and stays variable.
    """
    for value in arguments.values():
        if isinstance(value, torch.SymInt | torch.SymFloat):
            for symbol in value.node._expr.free_symbols:
                if symbol_is_type(symbol, SymT.FLOAT):
                    TensorifyState.specialize(symbol.name)


def _check(op: str, arguments: dict[str, Any]) -> None:
    """Raise the error that a real call would, if the sizes are known while tracing."""
    if family_of(op) == "layout":
        arguments = arguments | {"x": as_words(arguments["x"])}
    try:
        examples = {name: _example(value) for name, value in arguments.items()}
    except LookupError:
        return
    plan(op, target="cpu", **examples)


def _empty(like: Tensor, result: Result) -> Tensor:
    return like.new_empty(result.shape, dtype=getattr(torch, result.dtype))


def _register(op: str, function: Callable[..., Any], schema: Schema) -> None:
    def run(*values: Any) -> Results:
        arguments = _by_name(schema, values)
        results: Results = function(**arguments)
        return (results[0], _empty(results[0], NO_SCALE)) if _is_static(op, arguments) else results

    def pretend(*values: Any) -> Results | None:
        arguments = _by_name(schema, values)
        _specialize_floats(arguments)
        _check(op, arguments)
        given = RULES[op](**arguments)
        results = given if isinstance(given, list) else [given]
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        for name, tensor in tensors.items():
            if tensor.requires_grad:
                refuse_gradient(op, name, [result.dtype for result in results])
        empties = tuple(_empty(next(iter(tensors.values())), result) for result in results)
        return (empties or None) if isinstance(given, list) else empties[0]

    name = f"tilewright::{op}"
    torch.library.define(name, schema.text, lib=_LIBRARY, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(name, "default", run, lib=_LIBRARY)
    torch.library.register_fake(name, pretend, lib=_LIBRARY)
    # So that both kernels see which tensors require a gradient, and can refuse them.
    torch.library.impl(name, "Autograd", torch.library.fallthrough_kernel, lib=_LIBRARY)


def _copy_to(op: str, out: Any, results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Carry out `out=` in a graph, where operators only return new tensors."""
    targets = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    if len(targets) != len(results):
        raise ArgumentError(f"{op}: out must have {len(results)} tensors, one for each result")
    pairs = list(zip(targets, results, strict=True))
    for target, result in pairs:
        if target is None:
            continue
        if target.shape != result.shape or target.dtype != result.dtype:
            raise ArgumentError(f"{op}: out must have the shape and dtype of the result")
        if target.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(f"{op}: out must not require a gradient")
    return tuple(result if target is None else target.copy_(result) for target, result in pairs)


def _traceable(op: str, schema: Schema) -> Callable[..., Results]:
    """Return what `torch.compile` traces in place of the operator's function."""
    overload = getattr(torch.ops.tilewright, op).default
    positional, operands, dtypes = schema.positional, schema.operands, schema.dtypes
    integers = schema.integers

    def traced(*values: Any, **options: Any) -> Results:
        out = options.pop("out", None)
        given = dict(zip(positional, values, strict=False)) | options
        if len(given) < len(values) + len(options):
            raise TypeError(f"{op}() got too many positional arguments")
        arguments: dict[str, Any] = {}
        for name, value in given.items():
            tensor = value._parts[0] if isinstance(value, (Weight, KVCache)) else value
            if isinstance(tensor, np.ndarray):  # A graph would take it for a tensor.
                torch._dynamo.graph_break(f"{op}: {name} is from NumPy")
            if isinstance(value, (Weight, KVCache)):
                description = [guard_scalar(each) for each in value._parts[1]]
                arguments[name], arguments[name + DESCRIPTION] = tensor, description
            elif name in operands and not isinstance(value, Tensor):
                arguments[name], arguments[name + NUMBER] = None, value
            elif name in integers and isinstance(value, int):
                arguments[name] = guard_scalar(value)  # `_specialize_floats` can't see these.
            else:
                arguments[name] = dtype_name(value) if name in dtypes and value else value
        results: Results = overload(**arguments)
        if _is_static(op, given):
            codes = out[0] if isinstance(out, (tuple, list)) else out
            return _copy_to(op, codes, (results[0],))[0], given["scale"]
        if out is None:
            return results
        return (
            _copy_to(op, out, results)
            if isinstance(results, tuple)
            else _copy_to(op, out, (results,))[0]
        )

    return traced


def register_operators() -> None:
    """Register them all. Eager calls of `tw.*` still go straight to the core."""
    for op, function in (OPERATORS | CACHE_OPERATORS).items():
        schema = schema_of(function, WRITES[op])
        _register(op, function, schema)
        torch.compiler.substitute_in_graph(function)(_traceable(op, schema))
