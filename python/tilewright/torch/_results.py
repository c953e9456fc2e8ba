"""The shape and dtype of each operator's results, for sizes that may be symbols.

The core has the same rules, but only for numbers. Each function here takes an operator's arguments
by name, already checked as far as they can be, and returns empty tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

type Results = Tensor | tuple[Tensor, ...]

_FRACTAL_ROWS = 16
_FRACTAL_ROW_BYTES = 32


def _empty(
    like: Tensor, shape: Sequence[int] | None = None, dtype: str | torch.dtype | None = None
) -> Tensor:
    known = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    return like.new_empty(like.shape if shape is None else shape, dtype=known)


def _ceil_div(size: int, step: int) -> int:
    return (size + step - 1) // step


def _for_each_row(x: Tensor, count: int = 1) -> Tensor:
    return _empty(x, (*x.shape[:-1], count), "float32")


def _like_x(x: Tensor, dtype: str | None = None, **_: Any) -> Tensor:
    return _empty(x, dtype=dtype)


def _swiglu(x: Tensor, dtype: str | None = None, **_: Any) -> Tensor:
    return _empty(x, (*x.shape[:-1], x.shape[-1] // 2), dtype)


def _dequant_swiglu_quant(x: Tensor, scale: object, dtype: str, **_: Any) -> Results:
    return _swiglu(x, dtype), _for_each_row(x) if scale is None else no_scale(x)


def no_scale(x: Tensor) -> Tensor:
    """Return what stands for a static call's scale, as an operator may not return its input."""
    return _empty(x, (0,), "float32")


def _dynamic_quant(x: Tensor, block: int | None, dtype: str, **_: Any) -> Results:
    count = 1 if block is None else _ceil_div(x.shape[-1], block)
    return _empty(x, dtype=dtype), _for_each_row(x, count)


def _reduced(
    x: Tensor, axis: int | list[int] | None, keepdims: bool, dtype: str | None = None, **_: Any
) -> Tensor:
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    gone = {each % x.ndim for each in axes}
    shape = [
        1 if i in gone else size for i, size in enumerate(x.shape) if keepdims or i not in gone
    ]
    return _empty(x, shape, dtype)


def _sum(x: Tensor, **options: Any) -> Tensor:
    return _reduced(x, dtype=None if x.is_floating_point() else "int64", **options)


def _index(**arguments: Any) -> Tensor:
    return _reduced(dtype="int64", **arguments)


def _product(a: Tensor, b: Tensor, out_dtype: str | None, **_: Any) -> Tensor:
    batches = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return _empty(a, (*batches, *a.shape[-2:-1], *columns), out_dtype)


def _float_result(x: Tensor, shape: Sequence[int], out_dtype: str | None) -> Tensor:
    return _empty(x, shape, out_dtype or ("bfloat16" if x.dtype == torch.int8 else None))


def _transpose(x: Tensor, perm: list[int] | None) -> Tensor:
    return _empty(x, x.shape[::-1] if perm is None else [x.shape[axis] for axis in perm])


def _batch_to_space(x: Tensor, block: list[int]) -> Tensor:
    (images, height, width, channels), (rows, columns) = x.shape, block
    return _empty(x, (images // (rows * columns), height * rows, width * columns, channels))


def _space_to_batch(x: Tensor, block: list[int]) -> Tensor:
    (images, height, width, channels), (rows, columns) = x.shape, block
    return _empty(x, (images * rows * columns, height // rows, width // columns, channels))


def _to_nz(x: Tensor) -> Tensor:
    *batches, rows, columns = x.shape
    c0 = _FRACTAL_ROW_BYTES // x.itemsize
    fractals = _ceil_div(columns, c0), _ceil_div(rows, _FRACTAL_ROWS)
    return _empty(x, (*batches, *fractals, _FRACTAL_ROWS, c0))


def _elementwise(dtype: str | None = None, **arguments: Any) -> Tensor:
    tensors = [value for value in arguments.values() if isinstance(value, Tensor)]
    shape = torch.broadcast_shapes(*(one.shape for one in tensors))  # type: ignore[no-untyped-call]
    floats = {one.dtype for one in tensors if one.is_floating_point()}
    return _empty(tensors[0], shape, dtype or ("float32" if len(floats) > 1 else None))


_RULES: dict[str, Callable[..., Results]] = {
    "swiglu": _swiglu,
    "dequant_swiglu_quant": _dequant_swiglu_quant,
    "dynamic_quant": _dynamic_quant,
    "quantize": _like_x,
    "dequantize": lambda q, dtype, **_: _empty(q, dtype=dtype),
    "sum": _sum,
    **dict.fromkeys(["mean", "max", "min", "var"], _reduced),
    **dict.fromkeys(["argmax", "argmin"], _index),
    "var_mean": lambda **given: (_reduced(**given), _reduced(**given)),
    "max_with_index": lambda **given: (_reduced(**given), _index(**given)),
    "min_with_index": lambda **given: (_reduced(**given), _index(**given)),
    **dict.fromkeys(["softmax", "log_softmax", "rms_norm", "layer_norm", "batch_norm"], _like_x),
    "rms_norm_with_rstd": lambda x, **_: (_empty(x), _for_each_row(x)),
    "add_rms_norm": lambda x, **_: (_empty(x), _empty(x)),
    "add_rms_norm_with_rstd": lambda x, **_: (_empty(x), _empty(x), _for_each_row(x)),
    "add_rms_norm_quant": lambda x, dtype, **_: (*_dynamic_quant(x, None, dtype), _empty(x)),
    **dict.fromkeys(["matmul", "quant_matmul"], _product),
    "grouped_matmul": lambda a, b, out_dtype, **_: _float_result(
        a, (a.shape[0], b.shape[-1]), out_dtype
    ),
    "quant_mlp": lambda x, out_dtype, **_: _float_result(x, x.shape, out_dtype),
    "transpose": _transpose,
    "batch_to_space": _batch_to_space,
    "space_to_batch": _space_to_batch,
    "to_nz": _to_nz,
    "from_nz": lambda x, shape: _empty(x, (*x.shape[:-4], *shape[-2:])),
    "take": lambda table, index, **_: _empty(table, index.shape),
    "ilogb": lambda x: _empty(x, dtype="int32"),
    **dict.fromkeys(["isnan", "isinf", "signbit"], lambda x: _empty(x, dtype="bool")),
}


def empty_results(op: str, arguments: dict[str, Any]) -> Results:
    """Return tensors like those that the operator gives for these arguments."""
    rule: Callable[..., Results] = _RULES.get(op) or _elementwise
    return rule(**arguments)
