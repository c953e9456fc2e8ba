"""Weights that are packed once, for `linear` and `quant_mlp`."""

import numbers
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, numpy_dtype, torch_dtype
from tilewright._memory import allocate_bytes, described, device_named, device_of

Block: TypeAlias = int | tuple[int, int] | None
"""The codes that share a scale: a row, that many columns of one, or (rows, columns)."""

Description: TypeAlias = tuple[int, ...]
"""What python/binding/weights.cpp needs to know beside the storage."""

_PICKLE_VERSION = 1
_FLOAT8_FORMATS = ("float8_e4m3fn", "mxfp4")  # Their codes unpack as float8.


def _is_tensor(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _viewed(array: Array, dtype: str) -> Array:
    return array.view(torch_dtype(dtype) if _is_tensor(array) else numpy_dtype(dtype))


def _allocator(device: str, by_torch: bool) -> Callable[[int], Array]:
    return lambda size: allocate_bytes((size,), device, by_torch=by_torch)


class Weight:
    """The matrix ``(codes - zero) * scale``, in the layout that its device reads fastest.

    `quantize_weight` and `pack_weight` make one, and it never changes. Its memory and the arrays
    that it gives back are of the kind that it was made from, NumPy's or PyTorch's.
    """

    __module__ = "tilewright"

    def __init__(self, parts: tuple[Array, Description]) -> None:
        if not isinstance(parts, tuple):
            raise TypeError("a Weight is made by quantize_weight or pack_weight")
        self._parts = parts

    @property
    def shape(self) -> tuple[int, ...]:
        """[N, K], or [G, N, K] for experts."""
        shape = self._parts[1][:3]
        return shape[1:] if shape[0] < 0 else shape

    @property
    def block(self) -> Block:
        """None for a scale a row, a number of columns, or (rows, columns)."""
        rows, columns = self._parts[1][3:5]
        return (rows, columns) if rows > 1 else columns or None

    @property
    def format(self) -> str:
        """The name of the codes' dtype, "int4" or "mxfp4"."""
        return _core.WEIGHT_FORMATS[self._parts[1][5]]

    @property
    def rotated(self) -> bool:
        """Whether the codes are those of the weight times a Hadamard matrix."""
        return bool(self._parts[1][6])

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return device_of(self._parts[0])

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return int(described(self._parts[0]).shape[0])

    def to(self, device: Any) -> "Weight":
        """Return it packed for "cpu", "cuda", "cuda:1" or a `torch.device`."""
        name, gpu = device_named("Weight.to", device)
        if name == self.device:
            return self
        by_torch = _is_tensor(self._parts[0]) if gpu is None else bool(sys.modules.get("torch"))
        return Weight(_core.move_weight(self, gpu, _allocator(name, by_torch)))

    def unpack(self) -> tuple[Array, Array | None, Array | None]:
        """Return the codes, float32 scales and int8 zero points, as `pack_weight` takes them.

        The last two are [..., blocks down, blocks across], or None if the weight has none.
        """
        codes, dtype, scale, zero, blocks = _core.unpack_weight(self)
        has_scale, has_zero = dtype in ("int8", "float8_e4m3fn"), self._parts[1][7]
        return (
            self._array(codes, dtype, self.shape),
            self._array(scale, "float32", blocks) if has_scale else None,
            self._array(zero, "int8", blocks) if has_zero else None,
        )

    def dequantize(self) -> Array:
        """Return the values as float32, with any rotation undone."""
        return self._array(_core.dequantize_weight(self), "float32", self.shape)

    def _array(self, raw: Array, dtype: str, shape: tuple[int, ...]) -> Array:
        if not _is_tensor(self._parts[0]):
            return raw.view(numpy_dtype(dtype)).reshape(shape)
        words = raw.view(f"i{numpy_dtype(dtype).itemsize}").reshape(shape)
        return sys.modules["torch"].from_numpy(words).view(torch_dtype(dtype)).to(self.device)

    def __repr__(self) -> str:
        return (
            f"Weight({list(self.shape)}, {self.format!r}, block={self.block}, "
            f"rotated={self.rotated}, device={self.device!r})"
        )

    # The layout is never stored.
    def __getstate__(self) -> dict[str, Any]:
        options = {"format": self.format, "block": self.block, "rotated": self.rotated}
        # PyTorch's tensors know their device, and `torch.load` may change it.
        device = None if _is_tensor(self._parts[0]) else self.device
        codes, *tables = self.unpack()
        if self.format in _FLOAT8_FORMATS:  # PyTorch can't unpickle a float8 tensor.
            codes = _viewed(codes, "uint8")
        return {
            "version": _PICKLE_VERSION,
            "parts": (codes, *tables),
            "options": options,
            "device": device,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise _core.ArgumentError(
                f"this Weight was pickled in format {state['version']}, by a later Tilewright"
            )
        codes, *tables = state["parts"]
        if state["options"]["format"] in _FLOAT8_FORMATS:
            codes = _viewed(codes, "float8_e4m3fn")
        weight = pack_weight(codes, *tables, **state["options"])
        self._parts = weight.to(state["device"] or weight.device)._parts


def moved(weight: Weight, device: str) -> Weight:
    """Return a CPU's weight on a device, in memory that isn't PyTorch's."""
    _, gpu = device_named("Weight.to", device)
    return (
        weight if gpu is None else Weight(_core.move_weight(weight, gpu, _allocator(device, False)))
    )


def quantize_weight(
    weight: Array, format: DTypeLike, *, block: Block = None, rotate: bool = False
) -> Weight:
    """Round a float weight to a format, and pack it for its device.

    Args:
        weight: [N, K], or [G, N, K] for experts, of float32, float16 or bfloat16.
        format: A float dtype, "int8", "float8_e4m3fn", "int4" or "mxfp4".
        block: The codes that share a scale. By default a row, or for "mxfp4" 32 columns.
        rotate: Whether to spread outliers first, by a Hadamard matrix along K.
    """
    allocate = _allocator(device_of(weight), _is_tensor(weight))
    return Weight(_core.quantize_weight(weight, format, block, rotate, allocate))


def pack_weight(
    codes: Array,
    scale: Array | float | None = None,
    zero: Array | int | None = None,
    *,
    format: DTypeLike | None = None,
    block: Block = None,
    rotated: bool = False,
) -> Weight:
    """Pack the weight ``(codes - zero) * scale`` for its device, and change none of its values.

    Args:
        codes: [N, K] or [G, N, K]. For "int4", an int8 from -8 to 7 each. For "mxfp4", their values
            in a float dtype, or each one's four bits in a byte.
        scale: One value for each block, as [..., blocks down, blocks across]. Without `block`, one
            for each row, or only one. For "mxfp4", it may be uint8 exponents.
        zero: For "int8" and "int4": whole numbers, in the same shapes.
        format: By default, the dtype of `codes`.
        block: The codes that share a scale. It is never guessed from the shapes.
        rotated: Whether the codes are those of a rotated weight.
    """
    scale, zero = (
        np.asarray(each, np.float32) if isinstance(each, numbers.Real) else each
        for each in (scale, zero)
    )
    allocate = _allocator(device_of(codes), _is_tensor(codes))
    return Weight(_core.pack_weight(codes, scale, zero, format, block, rotated, allocate))
