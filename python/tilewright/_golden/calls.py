"""An operator's call, described without its data."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

import tilewright as tw
from tilewright._arrays import Array

Draw: TypeAlias = Callable[[str, tw.Spec], Array]
"""Returns a named tensor's next elements, about as many as a flat Spec has. Any number may come."""

RUN = 1 << 20
_OUTPUTS = {
    "dequant_swiglu_quant": ("y", "scale"),
    "dynamic_quant": ("y", "scale"),
    "var_mean": ("var", "mean"),
    "max_with_index": ("values", "indices"),
    "min_with_index": ("values", "indices"),
    "topk": ("values", "indices"),
    "moe_route": ("weights", "experts"),
    "moe_permute": ("rows", "places", "counts"),
    "rms_norm_with_rstd": ("y", "rstd"),
    "add_rms_norm": ("y", "total"),
    "add_rms_norm_with_rstd": ("y", "total", "rstd"),
    "add_rms_norm_quant": ("y", "scale", "total"),
}


def drawn(draw: Draw, name: str, spec: tw.Spec) -> Iterator[Array]:
    """Yield a tensor's elements in C order, in flat runs."""
    left = math.prod(spec.shape)
    while left:
        # Groups' sizes depend on each other, and so are drawn at once.
        count = left if name == "group_sizes" else min(left, RUN)
        run = draw(name, tw.Spec([count], spec.dtype))[:left].astype(spec.dtype, copy=False)
        left -= len(run)
        yield run


@dataclasses.dataclass(frozen=True)
class Call:
    """An operator's name and its arguments by name. A `tw.Spec` stands for data to be drawn."""

    op: str
    arguments: dict[str, Any]

    @property
    def tensors(self) -> dict[str, Array]:
        """The arguments that are arrays or Specs."""
        return {
            name: value
            for name, value in self.arguments.items()
            if isinstance(value, tw.Spec | np.ndarray)
        }

    @property
    def options(self) -> dict[str, Any]:
        """The other arguments."""
        return {name: value for name, value in self.arguments.items() if name not in self.tensors}

    @property
    def output_names(self) -> tuple[str, ...]:
        """The results that a kernel writes, which a static scale is not among."""
        is_static = self.op == "dequant_swiglu_quant" and self.arguments.get("scale") is not None
        return ("y",) if is_static else _OUTPUTS.get(self.op, ("y",))

    @property
    def tier(self) -> int:
        """The tier that its results are judged in."""
        return 2 if self.arguments.get("precision") == "fast" else 1

    def validate(self) -> None:
        """Raise unless the operator takes these arguments, and `compare` could judge the result."""
        try:
            tw.plan(self.op, target="cpu", **self.arguments)
        except TypeError as error:  # An argument is missing, or of the wrong kind.
            raise tw.ArgumentError(error) from error
        for name, tensor in self.tensors.items():
            if np.dtype(tensor.dtype).kind == "c":
                raise tw.ArgumentError(f"{name} must be real to be judged, got {tensor.dtype}")

    def without_data(self) -> "Call":
        """Return the call with a Spec in place of each array."""
        arrays = (item for item in self.arguments.items() if isinstance(item[1], np.ndarray))
        specs = {name: tw.Spec(one.shape, one.dtype) for name, one in arrays}
        return Call(self.op, self.arguments | specs)

    def filled(self, draw: Draw, names: Collection[str] | None = None) -> "Call":
        """Return the call with an array in place of each Spec, or of those that are named."""
        arrays = {
            name: np.concatenate([np.empty(0, spec.dtype), *drawn(draw, name, spec)]).reshape(
                spec.shape
            )
            for name, spec in self.arguments.items()
            if isinstance(spec, tw.Spec) and (names is None or name in names)
        }
        return Call(self.op, self.arguments | arrays)
