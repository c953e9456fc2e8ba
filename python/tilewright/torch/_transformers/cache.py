"""Our paged cache, as the layers of one of transformers' caches."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers.cache_utils import Cache, CacheLayerMixin

from tilewright._cache import KVCache
from tilewright._core import ArgumentError

PAGE = 64


class PagedLayer(CacheLayerMixin):
    """One layer's keys and values. Padding takes no slot, so it can't move a key within its block.

    Page p of a batch's row b is page ``p * batch + b``, so growing only adds pages at the end.

    Args:
        form: A cache of one page, whose heads and dtype it takes.
        limit: The most places, of tokens and padding, in a static cache.
    """

    is_sliding = False
    is_croppable = True
    supports_early_init = False

    def __init__(self, form: KVCache, batch: int, limit: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.description, self.batch_size, self.limit = form._parts[1], batch, limit
        self.is_initialized, self.is_compileable = True, limit is not None
        self.storage: Tensor = form.storage.new_empty(0, *form.storage.shape[1:])
        self.is_token = self.storage.new_zeros((batch, 0), dtype=torch.bool)
        """[batch, places]. Only the first layer keeps it up."""
        # A CUDA graph can't follow a number.
        self.length: Any = 0 if limit is None else self.storage.new_zeros((), dtype=torch.int64)
        if limit is not None:
            self.reserve(limit)
            for tensor in (
                () if torch.compiler.is_compiling() else (self.storage, self.is_token, self.length)
            ):
                torch._dynamo.mark_static_address(tensor)

    @property
    def cache(self) -> KVCache:
        return KVCache._of((self.storage, self.description))

    def reserve(self, places: int) -> None:
        """Make room for this many places in each row."""
        pages = self.is_token.shape[1] // PAGE
        if places <= pages * PAGE:
            return
        added = max((places + PAGE - 1) // PAGE - pages, pages // 2)
        room = self.storage.new_empty(added * self.batch_size, *self.storage.shape[1:])
        self.storage = torch.cat([self.storage, room])
        self.is_token = torch.nn.functional.pad(self.is_token, (0, added * PAGE))

    def make_writable(self) -> None:
        """Replace tensors from `inference_mode`, as only that mode may write to them."""
        for name in ("storage", "is_token", "length"):
            if isinstance(one := getattr(self, name), Tensor) and one.is_inference():
                setattr(self, name, one.clone())

    def update(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError("this cache is in Tilewright's form, which only its attention reads")

    lazy_initialization = offload = prefetch = update

    def get_seq_length(self) -> int:
        return self.length  # type: ignore[no-any-return]

    def get_mask_sizes(self, queries: Any) -> tuple[int, int]:
        count = queries if isinstance(queries, int | torch.SymInt) else len(queries)
        return self.limit or self.length + count, 0

    def get_max_length(self) -> int:
        return self.limit or -1

    get_max_cache_shape = get_max_length

    def reset(self) -> None:
        self.length *= 0

    def crop(self, count: int) -> None:
        """Drop places if the count is negative, and keep that many if it is positive."""
        length = int(self.length)
        self.length -= min(-count, length) if count <= 0 else max(length - count, 0)

    def batch_select_indices(self, indices: Tensor) -> None:
        indices = torch.as_tensor(indices, device=self.storage.device)
        rows = self.storage.unflatten(0, (-1, self.batch_size))[:, indices].flatten(0, 1)  # type: ignore[no-untyped-call]
        is_token = self.is_token[indices]
        if self.limit is not None and len(is_token) == self.batch_size:
            self.storage.copy_(rows)
            self.is_token.copy_(is_token)
        else:
            self.storage, self.is_token, self.batch_size = rows, is_token, len(is_token)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(self.batch_size).repeat_interleave(repeats))


def adopt(cache: Cache, form: KVCache, batch: int, windows: list[int | None]) -> None:
    """Give an empty cache our layers, unless it has them."""
    layers: list[Any] = cache.layers
    first = layers[0] if layers else None
    if isinstance(first, PagedLayer):
        if first.description == form._parts[1] and first.batch_size == batch:
            if not torch.compiler.is_compiling() and not torch.is_inference_mode_enabled():
                for layer in layers:
                    layer.make_writable()
            return
        limit = first.limit
    else:
        limit = max([getattr(one, "max_cache_len", 0) for one in cache.layers] + [0]) or None
        # A static layer with a window forgets any greater length that it was made for.
        limit = None if None not in windows and limit in windows else limit
    if first is not None and first.is_initialized and first.get_seq_length() > 0:
        raise ArgumentError(
            f"past_key_values was filled by another model, or for a batch other than {batch}"
        )
    cache.layers = [PagedLayer(form, batch, limit) for _ in windows]
