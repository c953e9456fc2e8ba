"""Completes Triton's interpreter, so that it runs Ascend kernels on the CPU as they are written.

The interpreter of triton-ascend 3.2 lacks Ascend's own builtins and libdevice, and truncates where
it should round to bfloat16. Importing this mends that. NumPy stands in for libdevice's externs.
"""

from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter as stock
from triton.triton_patch.language import semantic, standard

Handle = stock.TensorHandle
Builder = stock.InterpreterBuilder
_plain_cast, _plain_dot = Builder.cast_impl, Builder.create_dot
_plain_reduce, _plain_patch = stock.ReduceOps.apply_impl, stock._patch_lang

_EXTERNS: dict[str, Any] = {
    "isinf": np.isinf,
    "isnan": np.isnan,
    "tanf": np.tan,
    "tanhf": np.tanh,
    "atanf": np.arctan,
    "log1pf": np.log1p,
    "powf": np.power,
    "roundf": lambda x: np.copysign(np.floor(abs(x) + 0.5), x),
}


class HostTensor:
    """Lets a kernel take a NumPy array."""

    def __init__(self, array: Any) -> None:
        self.array, self.dtype = array, array.dtype
        self.data, self.device = self, "cpu"

    def data_ptr(self) -> int:
        return int(self.array.ctypes.data)

    def cpu(self, *_: Any) -> "HostTensor":
        """The kernel works on the array itself, so there is nothing to copy either way."""
        return self

    to = copy_ = cpu


def _widened(value: Any) -> Any:
    if value.dtype.scalar != tl.bfloat16:
        return value
    return Handle(value.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32)


def _cast(builder: Any, source: Any, dtype: Any) -> Any:
    """As on the chip, a float that becomes an integer saturates, and NaN gives 0."""
    source, dtype = _widened(source), dtype.scalar
    if dtype == tl.bfloat16:
        return Handle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), dtype)
    if source.dtype.scalar.is_floating() and dtype.is_int():
        limits = np.iinfo(stock._get_np_dtype(dtype))
        values = np.nan_to_num(source.data.astype(np.float64)).clip(limits.min, limits.max)
        source = Handle(values, tl.float64)
    return _plain_cast(builder, source, dtype)


def _dot(builder: Any, a: Any, b: Any, sums: Any, *options: Any) -> Any:
    if a.dtype.scalar == tl.int8:  # float64 holds these exactly, and is far quicker.
        products = a.data.astype(np.float64) @ b.data.astype(np.float64)
        return Handle(sums.data + products.astype(np.int32), tl.int32)
    return _plain_dot(builder, _widened(a), _widened(b), sums, *options)


def _reduce(reduction: Any, inputs: Any) -> Any:
    if reduction.combine_fn == standard._elementwise_max_propagate_nan:
        return reduction.min_max(inputs[0], np.max)
    return _plain_reduce(reduction, inputs)


def _box(offsets: list[Any], sizes: list[Any]) -> tuple[slice, ...]:
    return tuple(slice(at, int(at) + int(size)) for at, size in zip(offsets, sizes, strict=True))


def _insert(whole: Any, part: Any, offsets: Any, sizes: Any, *_: Any) -> Any:
    result = whole.handle.clone()
    result.data[_box(offsets, sizes)] = part.handle.data
    return tl.tensor(result, whole.type)


def _extract(whole: Any, offsets: Any, sizes: Any, *_: Any) -> Any:
    part = whole.handle.data[_box(offsets, sizes)]
    return tl.tensor(Handle(part, whole.dtype), tl.block_type(whole.dtype, list(part.shape)))


def _extern(_builder: Any, _library: str, _path: str, symbol: str, *rest: Any) -> Any:
    arguments, dtype, _is_pure = rest
    function = _EXTERNS[symbol.removeprefix("__hmf_")]
    values = function(*(argument.data.astype(np.float64) for argument in arguments))
    return Handle(values.astype(stock._get_np_dtype(dtype)), dtype.scalar)


def _patch_lang(_function: Any) -> None:
    """The interpreter does this again at each call of a helper, which takes most of its time."""
    if not _state.is_patched:
        _plain_patch(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
        stock._patch_builtin(tl.extra.ascend.libdevice, stock.interpreter_builder)
        tl.tensor.__index__ = lambda tensor: tensor.handle.data.item()
        _state.is_patched = True


_state = SimpleNamespace(is_patched=False)
stock._patch_lang, stock.ReduceOps.apply_impl = _patch_lang, _reduce
stock.RESERVED_KWS.append("compile_on_910_95")
stock.interpreter_builder.options = stock.InterpreterOptions(sanitize_overflow=False)
Builder.cast_impl, Builder.create_dot, Builder.create_extern_elementwise = _cast, _dot, _extern
semantic.insert_slice, semantic.extract_slice = _insert, _extract
Builder.create_gather = lambda _, table, index, axis: Handle(
    np.take_along_axis(table.data, index.data, axis), table.dtype
)
Builder.get_bf16 = lambda builder, value: _cast(builder, builder.get_fp32(value), tl.bfloat16)
Builder.get_int1_ty = lambda _: tl.int1
semantic.compile_hint = lambda *_: None
