"""Plans without running."""

from collections.abc import Callable
from typing import Any

from tilewright._core import ArgumentError, Plan, PlanRequest
from tilewright._ops import CACHE_OPERATORS, OPERATORS


def find_operator(
    op: str | Callable[..., Any], among: dict[str, Callable[..., Any]] = OPERATORS
) -> Callable[..., Any]:
    """Return the operator that `op` names or is."""
    operator = among.get(op) if isinstance(op, str) else op
    if operator is None or operator not in among.values():
        raise ArgumentError(f"op must be one of {', '.join(among)}, got {op!r}")
    return operator


def plan(
    op: str | Callable[..., Any], *args: Any, target: str | None = None, **options: Any
) -> Plan:
    """Return the plan that a call would run by, without running it.

    Args:
        op: An operator, or its name.
        *args: Its arguments. Any tensor, here or among the options, may be a `Spec`.
        target: "cpu" or "cuda", or with no device "h100" or an Ascend chip such as "ascend910b".
            By default, the first argument's device.
        **options: Its options.
    """
    request = PlanRequest(target, options.pop("out", None))
    result: Plan = find_operator(op, OPERATORS | CACHE_OPERATORS)(*args, out=request, **options)
    return result
