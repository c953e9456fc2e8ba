"""The paged cache of keys and values."""

import math
import sys
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, DTypeLike
from tilewright._memory import allocate_bytes, described, device_named, device_of

Description: TypeAlias = tuple[int, ...]
"""What python/binding/attention.cpp needs to know beside the storage."""


class KVCache:
    """One layer's keys and values, in pages. `append_kv` writes it, and `paged_attention` reads it.

    Args:
        pages: How many pages it has. Sequences share them, as their page tables say.
        kv_heads: The heads of a token's keys.
        head_dim: The channels of a head, at most 256.
        dtype: "int8", "bfloat16" or "float16".
        page_size: The tokens in a page, a multiple of 16.
        device: "cpu", "cuda", "cuda:1" or a `torch.device`.
        storage: Memory to use, such as another cache's, or a `Spec` of it to plan with. It decides
            the device. By default the cache gets a PyTorch tensor if PyTorch has been imported.
    """

    __module__ = "tilewright"

    def __init__(
        self,
        pages: int,
        kv_heads: int,
        head_dim: int,
        *,
        dtype: DTypeLike = "int8",
        page_size: int = 64,
        device: Any = "cpu",
        storage: Array | None = None,
    ) -> None:
        shape, description = _core.describe_cache(pages, kv_heads, head_dim, dtype, page_size)
        if storage is None:
            name, _ = device_named("KVCache", device)
            storage = allocate_bytes(shape, name, by_torch=bool(sys.modules.get("torch")))
        self._parts: tuple[Array, Description] = storage, description
        _core.check_cache(self)
        if self.pages != pages:
            raise _core.ArgumentError(f"KVCache: storage must have {pages} pages, got {self.pages}")

    @classmethod
    def _of(cls, parts: tuple[Array, Description]) -> "KVCache":
        cache = cls.__new__(cls)
        cache._parts = parts
        return cache

    @property
    def storage(self) -> Array:
        """uint8 [pages, kv_heads, bytes]. Whole pages may be copied, on one kind of device."""
        return self._parts[0]

    @property
    def pages(self) -> int:
        """How many pages it has."""
        return self._shape[0]

    @property
    def kv_heads(self) -> int:
        """The heads of a token's keys."""
        return self._parts[1][0]

    @property
    def head_dim(self) -> int:
        """The channels of a head."""
        return self._parts[1][1]

    @property
    def dtype(self) -> str:
        """What keys and values are stored as."""
        name: str = _core.dtype_numbered(self._parts[1][2])
        return name

    @property
    def page_size(self) -> int:
        """The tokens in a page."""
        return self._parts[1][3]

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return device_of(self.storage)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return math.prod(self._shape)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(described(self.storage).shape)

    def __repr__(self) -> str:
        return (
            f"KVCache({self.pages}, {self.kv_heads}, {self.head_dim}, dtype={self.dtype!r}, "
            f"page_size={self.page_size}, device={self.device!r})"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "KVCache":
        copy = allocate_bytes(self._shape, self.device, by_torch=hasattr(self.storage, "copy_"))
        copy[...] = self.storage
        return KVCache._of((copy, self._parts[1]))

    def __copy__(self) -> "KVCache":
        return KVCache._of(self._parts)

    def __reduce__(self) -> str:
        raise TypeError(
            "a KVCache can't be pickled, as its layout is private to a device and a version. "
            "Appending the same keys and values to a new one gives the same results"
        )
