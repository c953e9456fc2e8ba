"""A call as launches of kernels. It is plain data, so making it needs no toolchain."""

import inspect
import itertools
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._core import ArgumentError, Spec
from tilewright._plan import Transposed, find_operator, plan_and_results

VERSION = 1
Program: TypeAlias = dict[str, Any]
"""docs/triton.md has its keys."""

FLOATS = ("float32", "float16", "bfloat16")
# The kernels' offsets are int32, and a masked tile may end past its tensor.
_MOST_ELEMENTS = 2**31 - 2**24


class Builder:
    """Plans a call, and collects its launches."""

    def __init__(
        self, op: str, arguments: Mapping[str, Any], target: str, pin: Mapping[str, int]
    ) -> None:
        self.op, self.options = op, options_for(target)
        self.plan, self.results = plan_and_results(op, (), dict(arguments), target, "triton", pin)
        self.tiling = self.plan.tiling
        bound = inspect.signature(find_operator(op)).bind(**arguments)
        bound.apply_defaults()
        self.arguments = bound.arguments
        self.inputs = {name: one for name, one in self.arguments.items() if isinstance(one, Spec)}
        self.outputs: dict[str, Spec] = {}
        self.workspaces: dict[str, Spec] = {}
        self.launches: list[dict[str, Any]] = []

    def refuse(self, problem: str) -> ArgumentError:
        """Return the error for a call that the operator takes, but its kernel doesn't."""
        return ArgumentError(f"{self.op}: its Ascend kernel {problem}")

    def require(self, name: str, *dtypes: str) -> None:
        """Refuse an input or an output of any other dtype."""
        spec = (self.inputs | self.outputs).get(name)
        if spec is not None and spec.dtype not in dtypes:
            raise self.refuse(f"needs {name} to be one of {', '.join(dtypes)}, got {spec.dtype}")

    def check_divisor(self, name: str) -> None:
        """Refuse a number that `newton_reciprocal` can't invert."""
        value = self.operand(name)
        if isinstance(value, float) and not 2.0**-125 <= abs(value) <= 2.0**125:
            raise self.refuse(f"needs {name} to be from 2^-125 to 2^125 in size, got {value}")

    def name_outputs(self, *names: str) -> None:
        """In the order of the operator's results."""
        self.outputs = dict(zip(names, self.results, strict=False))

    def workspace(self, name: str, size: int, dtype: str = "float32") -> str:
        """Reserve a tensor that passes from one launch to the next, and return its name."""
        self.workspaces[name] = Spec((size,), dtype)
        return name

    def operand(self, name: str) -> Any:
        """Return a tensor's name, a number, or None for an argument that the call lacks."""
        value = self.arguments.get(name)
        if name in self.inputs | self.outputs:
            return name
        return None if value is None else float(value)

    def axes(self, size: str, *strides: str) -> tuple[tuple[int, ...], ...]:
        """Return the plan's numbered axes, for `offset_of`."""
        numbers = itertools.takewhile(lambda i: f"{size}_{i}" in self.tiling, itertools.count())
        return tuple(
            tuple(self.tiling.get(f"{name}_{i}", 0) for name in (size, *strides)) for i in numbers
        )

    @property
    def split(self) -> dict[str, int]:
        """The arguments of `own_tiles`."""
        return {name: self.tiling[name] for name in ("full_cores", "tiles_per_core")}

    def launch(self, kernel: str, cores: int | None = None, **arguments: Any) -> None:
        """A parameter in lower case may be given a tensor's name."""
        tensors = {
            name: one for name, one in arguments.items() if name.islower() and isinstance(one, str)
        }
        values = {name: one for name, one in arguments.items() if name not in tensors}
        if cores := self.plan.cores if cores is None else cores:
            self.launches.append(
                {"kernel": kernel, "cores": cores, "tensors": tensors, "values": values}
            )

    def clear_ungrouped_rows(self, rows: int) -> None:
        """With groups, give zeros to all outputs' rows after the last."""
        if "group_sizes" not in self.inputs or not rows:
            return
        width = 4096
        for name, spec in self.outputs.items():
            size = math.prod(spec.shape)
            self.launch(
                "clear_ungrouped_rows",
                min(self.plan.cores, -(-size // width)),
                y=name,
                group_sizes="group_sizes",
                rows=rows,
                COLUMNS=size // rows,
                GROUPS=self.groups,
                WIDTH=width,
            )

    @property
    def groups(self) -> int:
        """All rows are one group, unless the call has `group_sizes`."""
        return self.inputs["group_sizes"].shape[0] if "group_sizes" in self.inputs else 1

    def program(self) -> Program:
        """Return what has been collected."""
        for name, spec in (self.inputs | self.outputs | self.workspaces).items():
            if (size := math.prod(spec.shape)) > _MOST_ELEMENTS:
                raise self.refuse(
                    f"takes up to {_MOST_ELEMENTS:,} elements, and {name} has {size:,}"
                )

        def described(specs: dict[str, Spec]) -> dict[str, tuple[str, tuple[int, ...]]]:
            return {name: (spec.dtype, spec.shape) for name, spec in specs.items()}

        return {
            "version": VERSION,
            "op": self.op,
            "target": self.plan.target,
            "strategy": self.plan.strategy,
            "inputs": described(self.inputs),
            "transposed": [
                name for name, one in self.inputs.items() if isinstance(one, Transposed)
            ],
            "outputs": described(self.outputs),
            "workspaces": described(self.workspaces),
            "options": self.options,
            "launches": self.launches,
        }


def options_for(target: str) -> dict[str, bool]:
    """Return what Triton-Ascend must be told at each launch for a chip."""
    return {"compile_on_910_95": True} if _core.ascend_chip(target)[1] == 3510 else {}
