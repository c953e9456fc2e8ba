"""An operator's call, described without its data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

import tilewright as tw
from tilewright._arrays import Array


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

    def filled(self, draw: Callable[[str, tw.Spec], Array]) -> "Call":
        """Return the call with an array in place of each Spec."""
        drawn = {
            name: np.asarray(draw(name, value)).astype(value.dtype, copy=False)
            for name, value in self.arguments.items()
            if isinstance(value, tw.Spec)
        }
        return Call(self.op, self.arguments | drawn)
