"""What a converted layer's `weight` is, for code that was written for a float layer."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tilewright._core import ArgumentError

_DESCRIBING = frozenset(
    {"dtype", "device", "shape", "ndim", "is_cuda", "is_meta", "layout", "requires_grad"}
    | {"size", "dim", "numel", "element_size", "is_floating_point", "requires_grad_", "__len__"}
)
_WRITING = frozenset({"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"})


class DequantizedWeight(Tensor):
    """A read-only tensor whose values are computed when they are first used.

    Models ask a layer's weight for its dtype at every step, which must not cost a pass over it.
    """

    _values: Callable[[], Tensor]

    def __new__(cls, codes: Tensor, dtype: torch.dtype, values: Callable[[], Tensor]) -> Self:
        weight = Tensor._make_wrapper_subclass(cls, codes.shape, dtype=dtype, device=codes.device)
        weight._values = cache(values)
        return weight

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_property = func.__name__ in ("__get__", "__set__")
        name = func.__self__.__name__ if is_property else func.__name__
        if name in _DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        first = args[0] if args else kwargs.get("tensor")  # As `nn.init` passes it.
        is_in_place = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
        if isinstance(first if is_in_place else kwargs.get("out"), cls) or func == _SET_DATA:
            raise ArgumentError(
                "QuantLinear: weight is computed from codes, and can't be changed in place. "
                "Assign a new one to the layer, which quantizes it"
            )
        if name in ("data", "detach"):  # So that `weight.data.copy_(...)` is refused too.
            return first
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, _types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, lambda weight: weight._values(), (args, kwargs or {}))
        return func(*args, **kwargs)


_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
