"""The frameworks' side of tensor exchange. The binding calls these."""

import sys
from typing import Annotated, Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from tilewright._core import ArgumentError

# The notes tell two kinds of Any apart, for torch/_schema.py.
Array: TypeAlias = Annotated[Any, "array"]
"""A NumPy array or a PyTorch tensor."""

Operand: TypeAlias = Array | float
"""A tensor that broadcasts, or a number."""

Double: TypeAlias = float
"""A number that isn't rounded to float32, as other floats are."""

Number: TypeAlias = float
"""A number that stays exact if it is an integer."""

DTypeLike: TypeAlias = Annotated[Any, "dtype"]
"""A name such as "int8", or a NumPy or PyTorch dtype."""

Precision: TypeAlias = Literal["strict", "fast"]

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


def numpy_dtype(name: str) -> Any:
    """Return NumPy's dtype of this name."""
    return np.dtype(name)


def torch_dtype(name: str) -> Any:
    """Return PyTorch's dtype of this name."""
    return getattr(sys.modules["torch"], name)


def refuse_gradient(op: str, argument: str, result_dtypes: list[str]) -> None:
    """Raise if autograd is recording, as it can't follow `argument` through the operator."""
    if sys.modules["torch"].is_grad_enabled() and not _WITHOUT_GRADIENT.issuperset(result_dtypes):
        raise ArgumentError(
            f"{op}: {argument} requires a gradient, which would be lost: the operators are for "
            f"inference. Call it under torch.no_grad(), or pass {argument}.detach()"
        )


def dtype_name(dtype: DTypeLike) -> str:
    """Return the name of a NumPy or PyTorch dtype, or of a scalar type such as `np.int8`."""
    if isinstance(dtype, type):
        dtype = np.dtype(dtype)
    return str(dtype).removeprefix("torch.")
