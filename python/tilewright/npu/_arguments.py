"""Checks and translates the kinds of argument that several adapters take."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from tilewright import ArgumentError

DType: TypeAlias = torch.dtype | int
"""A PyTorch dtype, or torch_npu's number for one."""

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
CODES = (torch.int8, torch.float8_e4m3fn)

_ALIASES: dict[DType, torch.dtype] = {
    torch.qint8: torch.int8,
    torch.quint8: torch.uint8,
    torch.qint32: torch.int32,
    # PyTorch's ScalarType, of which 12 to 14 are the three above.
    0: torch.uint8,
    1: torch.int8,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    12: torch.int8,
    13: torch.uint8,
    14: torch.int32,
    15: torch.bfloat16,
    16: torch.quint4x2,
    24: torch.float8_e4m3fn,
    292: torch.float8_e4m3fn,  # torch_npu.float8_e4m3fn
}


def refuse_given(function: str, when: str = "", **options: object) -> None:
    """Refuse the first of `options` that isn't None. `when` ends the message."""
    for name, value in options.items():
        if value is not None:
            raise ArgumentError(f"{function}: {name} is not supported {when}".rstrip())


def check_choice(function: str, name: str, value: object, supported: Sequence[object]) -> None:
    """Refuse a value that isn't one of `supported`."""
    if value not in supported:
        choices = ", ".join(map(repr, supported))
        raise ArgumentError(f"{function}: {name}={value!r} is not supported, only {choices}")


def check_shape(function: str, name: str, tensor: Tensor | None, *shapes: Sequence[int]) -> None:
    """Refuse a tensor that has none of `shapes`."""
    if tensor is None:
        return
    for shape in shapes:
        if tensor.ndim == len(shape) and tensor.shape == tuple(shape):
            return
    wanted = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
    raise ArgumentError(f"{function}: {name} must have shape {wanted}, got {list(tensor.shape)}")


def check_dtype(function: str, name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    """Refuse a tensor of another dtype."""
    if tensor.dtype not in dtypes:
        choices = ", ".join(map(str, dtypes))
        raise ArgumentError(
            f"{function}: {name} of {tensor.dtype} is not supported, only {choices}"
        )


def read_dtype(function: str, name: str, value: DType | None, *dtypes: torch.dtype) -> torch.dtype:
    """Return the one of `dtypes` that an argument stands for. None stands for the first."""
    dtype = dtypes[0] if value is None else _ALIASES.get(value, value)
    if not isinstance(dtype, torch.dtype) or dtype not in dtypes:
        choices = ", ".join(map(str, dtypes))
        raise ArgumentError(f"{function}: {name}={value!r} is not supported, only {choices}")
    return dtype


def check_own_dtype(
    function: str, name: str, value: DType | None, tensors: Sequence[Tensor | None]
) -> None:
    """Refuse an argument that asks for the bytes of `tensors` to be read as another dtype."""
    if value is None:
        return
    for tensor in tensors or [None]:
        if tensor is None:
            raise ArgumentError(f"{function}: {name} is not supported without its tensor")
        read_dtype(function, name, value, tensor.dtype)


def read_axis(function: str, name: str, axis: int, tensor: Tensor) -> int:
    """Return an axis of `tensor`, counted from the front."""
    if not -tensor.ndim <= axis < tensor.ndim:
        raise ArgumentError(f"{function}: {name}={axis} is out of range for {tensor.ndim} axes")
    return axis % tensor.ndim


def sizes_from_ends(function: str, name: str, ends: Tensor) -> Tensor:
    """Turn the groups' cumulative ends into counts, in a launch fewer than `torch.diff` takes."""
    check_shape(function, name, ends, [ends.numel()])
    sizes = ends.clone()
    sizes[1:].sub_(ends[:-1])
    return sizes
