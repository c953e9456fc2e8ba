"""NPUKernelBench's case lists: a JSON object for each case, with its inputs' dtypes and shapes."""

import dataclasses
import inspect
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden.calls import Call, Draw
from tilewright._golden.inputs import drawing
from tilewright._json import is_shape, read_list, whole
from tilewright._ops import OPERATORS

_FUSED = "dequant_swiglu_quant"


class UnknownOperatorError(tw.ArgumentError):
    """A list is for an operator that can't be told, or whose cases can't be read."""


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of a list."""

    number: int
    """Counts cases from 1, so that comments and blank lines change neither names nor data."""
    place: str
    call: Call
    unknown: tuple[str, ...]
    """The inputs that the operator has no counterpart of, such as a choice of int4 output."""
    has_own_names: bool = False
    """Whether it names the operator's own parameters, and not the benchmark's."""

    def fill(self, seed: int = 0) -> Call:
        """Return the call with its inputs."""
        return self.call.filled(self.drawing(seed))

    def drawing(self, seed: int) -> Draw:
        """Draw the inputs. The benchmark takes them from one stream, in the call's order."""
        if self.has_own_names:
            return drawing(self.call, seed << 32 | self.number)
        random = np.random.default_rng([self.number, seed])

        def draw(name: str, spec: tw.Spec) -> Array:
            if name == "group_sizes":  # One group has all the rows.
                rows = math.prod(self.call.arguments["x"].shape[:-1])
                return np.where(np.arange(spec.shape[0]) == 0, rows, 0)
            if np.dtype(spec.dtype).kind in "biu" or (self.call.op, name) == (_FUSED, "x"):
                return random.integers(0, 1000, spec.shape)
            return random.standard_normal(spec.shape, np.float32)

        return draw


class _Inputs:
    """A case's entries by name. Reading one removes it, which leaves those that are unknown."""

    def __init__(self, case: Any) -> None:
        match case:
            case {"inputs": list(entries)} if all(
                isinstance(entry, dict) and isinstance(entry.get("name"), str) for entry in entries
            ):
                self.left: dict[str, Any] = {entry["name"]: entry for entry in entries}
            case _:
                raise tw.ArgumentError('a case needs "inputs", a list of objects with a "name"')
        if len(self.left) < len(entries):
            raise tw.ArgumentError("two inputs have the same name")

    def optional(self, name: str) -> tw.Spec | None:
        match self.left.pop(name, None):
            case None | {"shape": None}:
                return None
            case {"shape": shape, "dtype": str(dtype)} if is_shape(whole(shape)):
                return tw.Spec(whole(shape), dtype)
            case entry:
                raise tw.ArgumentError(
                    f'{name} needs a "dtype", and a "shape" that is a list of sizes or null, got '
                    f"{json.dumps(entry, ensure_ascii=False)}"
                )

    def tensor(self, name: str) -> tw.Spec:
        spec = self.optional(name)
        if spec is None:
            raise tw.ArgumentError(f"the tensor {name} is missing")
        return spec

    def value(self, name: str, default: Any) -> Any:
        entry = self.left.pop(name, {"value": default})
        if "value" not in entry:
            raise tw.ArgumentError(f'{name} needs a "value"')
        return entry["value"]

    def switch(self, name: str) -> bool:
        value = self.value(name, False)
        if value not in (0, 1):
            raise tw.ArgumentError(f"{name} must be false, true, 0 or 1, got {value!r}")
        return bool(value)


def _dequant_swiglu_quant(inputs: _Inputs) -> dict[str, Any]:
    """The benchmark always quantizes dynamically, and drops the bias and the offset."""
    for name in ("bias", "quant_offset", "quant_mode"):
        inputs.left.pop(name, None)
    arguments = {
        "x": inputs.tensor("x"),
        "weight_scale": inputs.optional("weight_scale"),
        "activation_scale": inputs.optional("activation_scale"),
        "smooth_scale": inputs.optional("quant_scale"),
        "group_sizes": inputs.optional("group_index"),
        "gate": "first" if inputs.switch("activate_left") else "second",
    }
    mode_1 = {
        "gate": "even",
        "clamp": inputs.value("clamp_limit", 7.0),
        "alpha": inputs.value("glu_alpha", 1.702),
        "linear_bias": inputs.value("glu_bias", 1.0),
    }
    return arguments | mode_1 if inputs.switch("swiglu_mode") else arguments


def _dynamic_quant(inputs: _Inputs) -> dict[str, Any]:
    return {"smooth_scale": inputs.optional("smooth_scales"), "x": inputs.tensor("x")}


def _matmul(inputs: _Inputs) -> dict[str, Any]:
    return {"a": inputs.tensor("A"), "b": inputs.tensor("B")}


def _sum(inputs: _Inputs) -> dict[str, Any]:
    x, axis = inputs.tensor("x"), whole(inputs.value("dim", None))
    axis = tuple(axis) if isinstance(axis, list) else axis
    return {"x": x, "axis": axis, "keepdims": inputs.switch("keepdim")}


_READERS: dict[str, Callable[[_Inputs], dict[str, Any]]] = {
    _FUSED: _dequant_swiglu_quant,
    "dynamic_quant": _dynamic_quant,
    "matmul": _matmul,
    "sum": _sum,
}
_LIST_NAMES = {op.replace("_", ""): op for op in OPERATORS} | {"batchmatmul": "matmul"}
# The benchmark's lists use these names too.
_SHARED_NAMES = {"x", "weight_scale", "activation_scale", "bias"}
_PYTORCH_NAMES = {"input": "x", "dim": "axis", "keepdim": "keepdims", "dims": "perm"}


def _own_arguments(op: str, inputs: _Inputs) -> dict[str, Any] | None:
    """Read a case in the operator's own names, or return None if it is in the benchmark's."""
    parameters = inspect.signature(OPERATORS[op]).parameters.keys() - {"out"}
    if op in _READERS and not inputs.left.keys() & (parameters - _SHARED_NAMES | {"input"}):
        return None
    arguments: dict[str, Any] = {}
    for name, entry in list(inputs.left.items()):
        own = _PYTORCH_NAMES.get(name, name)
        if own in arguments:
            raise tw.ArgumentError(f"{own} is given twice")
        if own in parameters:
            value = inputs.optional(name) if "shape" in entry else inputs.value(name, None)
            is_count = own in ("axis", "perm", "block", "shape", "group_sizes", "k", "top_k")
            value = whole(value) if is_count else value
            if isinstance(value, list):
                value = np.array(value) if own == "group_sizes" else tuple(value)
            arguments[own] = value
    return arguments


def _operator(path: Path, inputs: _Inputs) -> str:
    """Only the fused operator has inputs that are its alone: `x` and `dim` could be a mean's."""
    if "swiglu_mode" in inputs.left or {"weight_scale", "activate_left"} <= inputs.left.keys():
        return _FUSED
    op = _LIST_NAMES.get(re.sub(r"^[^a-z]+|[^a-z\d]", "", path.stem.lower()))
    without_digits = _LIST_NAMES.get(re.sub("[^a-z]", "", path.stem.lower()))
    op = op or (without_digits if without_digits in _READERS else None)  # Log2 isn't log.
    if op is None:
        raise UnknownOperatorError(
            f"{path}: its name tells no operator. Say which, as `golden OP --cases FILE`"
        )
    return op


def read_cases(path: Path, op: str | None = None) -> list[Case]:
    """Read and validate a whole list. By default its name tells the operator, as in 7_Sum.json."""
    if op is not None and op not in OPERATORS:
        raise UnknownOperatorError(f"a list's op must be one of {', '.join(OPERATORS)}, got {op!r}")
    cases: list[Case] = []
    for place, case in read_list(path, "case"):
        try:
            inputs = _Inputs(case)
            op = op or _operator(path, inputs)
            own = _own_arguments(op, inputs)
            given = _READERS[op](inputs) if own is None else own
            call = Call(op, {name: value for name, value in given.items() if value is not None})
            unknown = [name for name, one in inputs.left.items() if one.get("shape", 0) is not None]
            if not unknown:
                call.validate()
        except UnknownOperatorError:
            raise
        except ValueError as error:
            raise tw.ArgumentError(f"{place}: {error}") from error
        cases.append(Case(len(cases) + 1, place, call, tuple(unknown), own is not None))
    if not cases:
        raise tw.ArgumentError(f"{path}: there are no cases in it")
    return cases
