"""Runs an operator's kernels on PyTorch tensors that are on an NPU."""

import functools
import inspect
from typing import Any

import torch

from tilewright._arrays import dtype_name, refuse_gradient
from tilewright._core import ArgumentError, Spec
from tilewright._ops import OPERATORS
from tilewright._plan import Transposed
from tilewright._triton import toolchain
from tilewright._triton.calls import program_for
from tilewright._triton.program import Program


@functools.lru_cache(maxsize=4096)
def _program(op: str, target: str, arguments: tuple[tuple[str, Any, Any], ...]) -> Program:
    """Each argument is a name, a type and a value. A Spec's value is its shape and dtype."""
    given = {
        name: kind(*value) if issubclass(kind, Spec) else value for name, kind, value in arguments
    }
    return program_for(op, given, target)[0]


def _described(op: str, name: str, value: Any) -> tuple[str, Any, Any]:
    if not isinstance(value, torch.Tensor):
        return name, type(value), tuple(value) if isinstance(value, list) else value
    is_operand = "matmul" in op and name in ("a", "b") and value.ndim > 1
    is_transposed = is_operand and not value.is_contiguous() and value.mT.is_contiguous()
    return name, Transposed if is_transposed else Spec, (value.shape, dtype_name(value.dtype))


def run_on_npu(op: str, target: str, *args: Any, out: Any = None, **options: Any) -> Any:
    """Return what the operator does."""
    kernels = toolchain.kernels()
    from tilewright._triton.standalone.launch import run

    given = inspect.signature(OPERATORS[op]).bind(*args, **options).arguments
    program = _program(op, target, tuple(_described(op, *item) for item in given.items()))
    for name in program["inputs"]:
        if given[name].device != args[0].device:
            raise ArgumentError(
                f"{op}: {name} must be on {args[0].device}, got {given[name].device}"
            )
        if given[name].requires_grad:
            refuse_gradient(op, name, [dtype for dtype, _ in program["outputs"].values()])
    first, *others = run(program, kernels, given).values()
    if op == "dequant_swiglu_quant" and not others:
        others = [given["scale"]]
    if out is not None:
        if (out.shape, out.dtype) != (first.shape, first.dtype):
            raise ArgumentError(f"{op}: out must have the shape and dtype of the result")
        first = out.copy_(first)
    return (first, *others) if others else first
