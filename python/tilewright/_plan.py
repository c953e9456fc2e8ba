"""Plans without running."""

import math
import mmap
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from tilewright._core import ArgumentError, Plan, PlanRequest, Spec
from tilewright._ops import CACHE_OPERATORS, OPERATORS

_MOST_TRANSPOSED_BYTES = 1 << 40


class Transposed(Spec):
    """A tensor whose last two axes lie in memory the other way round, as in `weight.T`."""

    def without_data(self) -> Any:
        """Return zeros with its strides. They are mapped read-only, and so take no memory."""
        *batches, rows, columns = self.shape
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        if size > _MOST_TRANSPOSED_BYTES:
            raise ArgumentError(f"a transposed tensor may have up to 1 TiB, got {size:,} bytes")
        zeros = mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE, mmap.PROT_READ)
        return np.ndarray((*batches, columns, rows), self.dtype, zeros).mT


def find_operator(
    op: str | Callable[..., Any], among: dict[str, Callable[..., Any]] = OPERATORS
) -> Callable[..., Any]:
    """Return the operator that `op` names or is."""
    operator = among.get(op) if isinstance(op, str) else op
    if operator is None or operator not in among.values():
        raise ArgumentError(f"op must be one of {', '.join(among)}, got {op!r}")
    return operator


def plan_and_results(
    op: str | Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    target: str | None,
    route: str,
    pin: Mapping[str, int],
) -> tuple[Plan, list[Spec]]:
    """Return what `plan` does, and the shapes and dtypes of the call's results."""
    if route not in ("ascendc", "triton"):
        raise ArgumentError(f'route must be "ascendc" or "triton", got {route!r}')
    for name, size in pin.items():
        if not isinstance(name, str) or type(size) is not int or abs(size) >= 2**63:
            raise ArgumentError(f"pin must map names to sizes, got {name!r}: {size!r}")
    request = PlanRequest(target, options.pop("out", None), route == "triton", list(pin.items()))
    options = {
        name: one.without_data() if isinstance(one, Transposed) else one
        for name, one in options.items()
    }
    result: tuple[Plan, list[Spec]] = find_operator(op, OPERATORS | CACHE_OPERATORS)(
        *args, out=request, **options
    )
    return result


def plan(
    op: str | Callable[..., Any],
    *args: Any,
    target: str | None = None,
    route: Literal["ascendc", "triton"] = "ascendc",
    pin: Mapping[str, int] | None = None,
    **options: Any,
) -> Plan:
    """Return the plan that a call would run by, without running it.

    Args:
        op: An operator, or its name.
        *args: Its arguments. Any tensor, here or among the options, may be a `Spec`.
        target: "cpu" or "cuda", or with no device "h100" or an Ascend chip such as "ascend910b",
            "Ascend910B3", or "ascend910b:20/40" for 20 cube and 40 vector cores. By default, the
            first argument's device.
        route: For Ascend: whether the kernel is in Ascend C, or is Tilewright's in Triton.
        pin: For Ascend: tile sizes to take as they are, by their names in the plan.
        **options: Its options.
    """
    return plan_and_results(op, args, options, target, route, pin or {})[0]
