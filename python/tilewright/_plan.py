"""Plans without running."""

from collections.abc import Callable
from typing import Any

from tilewright import _matmul, _norm, _quant, _reduce
from tilewright._core import ArgumentError, Plan, PlanRequest

_ALL: list[Callable[..., Any]] = [
    _quant.dequant_swiglu_quant,
    _quant.swiglu,
    _quant.dynamic_quant,
    _quant.quantize,
    _quant.dequantize,
    _reduce.sum,
    _reduce.mean,
    _reduce.max,
    _reduce.min,
    _reduce.var,
    _reduce.var_mean,
    _reduce.argmax,
    _reduce.argmin,
    _reduce.max_with_index,
    _reduce.min_with_index,
    _norm.softmax,
    _norm.log_softmax,
    _norm.rms_norm,
    _norm.layer_norm,
    _norm.batch_norm,
    _norm.add_rms_norm,
    _norm.add_rms_norm_quant,
    _matmul.matmul,
    _matmul.quant_matmul,
    _matmul.grouped_matmul,
    _matmul.quant_mlp,
]
OPERATORS = {operator.__name__: operator for operator in _ALL}


def find_operator(op: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return the operator that `op` names or is."""
    operator = OPERATORS.get(op) if isinstance(op, str) else op
    if operator is None or operator not in _ALL:
        raise ArgumentError(f"op must be one of {', '.join(OPERATORS)}, got {op!r}")
    return operator


def plan(
    op: str | Callable[..., Any], *args: Any, target: str | None = None, **options: Any
) -> Plan:
    """Return the plan that a call would run by, without running it.

    Args:
        op: An operator, or its name.
        *args: Its arguments. Any tensor, here or among the options, may be a `Spec`.
        target: "cpu", "cuda", or "h100", which needs no device. By default, the first argument's
            device.
        **options: Its options.
    """
    request = PlanRequest(target, options.pop("out", None))
    result: Plan = find_operator(op)(*args, out=request, **options)
    return result
