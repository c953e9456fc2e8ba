"""The frameworks' side of tensor exchange. The binding calls these."""

import sys
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tilewright._core import ArgumentError, DeviceArray, Spec

type Array = Any
"""A NumPy array or a PyTorch tensor."""

type Operand = Array | float
"""A tensor that broadcasts, or a number."""

type Double = float
"""A number that isn't rounded to float32, as other floats are."""

type Number = float
"""A number that stays exact if it is an integer."""

type DTypeLike = Any
"""A name such as "int8", or a NumPy or PyTorch dtype."""

type Precision = Literal["strict", "fast"]

_SCALARS = [*"?bhiqBHIQefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
# Reading `dtype.name` takes longer than a small operator.
NUMPY_NAMES = {dtype: dtype.name for dtype in map(np.dtype, _SCALARS)}
_KNOWN = frozenset(NUMPY_NAMES.values())
# Indices and truth values, unlike codes, stand for no real number.
_WITHOUT_GRADIENT = frozenset({"bool", "int32", "int64"})
_WORDS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


def as_words(array: Any) -> Any:
    """Return a view in one of Tilewright's dtypes, if a tensor has another that can be copied."""
    dtype = getattr(array, "dtype", None)
    if isinstance(array, np.ndarray):
        foreign = (
            dtype not in NUMPY_NAMES and not array.dtype.hasobject and array.itemsize in _WORDS
        )
        return array.view(_WORDS[array.itemsize]) if foreign else array
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor) or dtype_name(dtype) in _KNOWN:
        return array
    return array if array.is_quantized else array.view(getattr(torch, _WORDS[array.itemsize]))


def allocate(like: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """Return uninitialized memory of the kind of `like`, on its device."""
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype)
    if isinstance(like, DeviceArray):
        return DeviceArray(Spec(shape, dtype))
    # PyTorch parses a named size in two thirds of the time.
    return like.new_empty(size=shape, dtype=getattr(sys.modules["torch"], dtype))


def lend_workspace(like: Array, size: int) -> Array:
    """Return bytes for one call's use, on the device of `like`."""
    if not isinstance(like, DeviceArray):
        return allocate(like, (size,), "uint8")
    # A captured graph may use it for as long as it uses `like`. Calls share it, as they would share
    # a block of PyTorch's allocator.
    workspaces = vars(like).setdefault("workspaces", {})
    if size not in workspaces:
        workspaces[size] = allocate(like, (size,), "uint8")
    return workspaces[size]


def refuse_gradient(op: str, argument: str, result_dtypes: list[str]) -> None:
    """Raise if autograd is recording, as it can't follow `argument` through the operator."""
    if sys.modules["torch"].is_grad_enabled() and not _WITHOUT_GRADIENT.issuperset(result_dtypes):
        raise ArgumentError(
            f"{op}: {argument} requires a gradient, which would be lost: the operators are for "
            f"inference. Call it under torch.no_grad(), or pass {argument}.detach()"
        )


def announce_writes(tensors: list[Array]) -> None:
    """Do as PyTorch's own `out=` does, so that autograd never uses overwritten values."""
    torch = sys.modules["torch"]
    for tensor in tensors:
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ArgumentError("out must not require a gradient: the operators are for inference")
    torch.autograd.graph.increment_version(tensors)


def dtype_name(dtype: DTypeLike) -> str:
    """Return the name of a NumPy or PyTorch dtype, or of a scalar type such as `np.int8`."""
    if isinstance(dtype, type):
        dtype = np.dtype(dtype)
    return str(dtype).removeprefix("torch.")
