"""Attention and RoPE, in the places of a transformers model's own."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

import tilewright as tw
from tilewright import _core
from tilewright._model.config import Config
from tilewright._model.formats import METHOD
from tilewright._ops.matmul import ProductPrecision
from tilewright.torch._transformers.cache import PAGE, PagedLayer, adopt

_ABSENT = torch.uint8  # The dtype of positions that only stand in for none.
_ARGUMENTS = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "past_key_values",
    "inputs_embeds",
    "use_cache",
)


def _padding_mask(
    attention_mask: Tensor | None, kv_length: int, q_length: int = 0, q_offset: int = 0, **_: Any
) -> Tensor | None:
    """Return the mask. For a static cache it gets one width, so that one graph serves."""
    if attention_mask is None or (width := attention_mask.shape[1]) >= kv_length:
        return attention_mask
    if not torch.compiler.is_compiling() and width < q_offset + q_length:
        raise tw.ArgumentError(
            f"attention_mask has {width} columns, for {q_offset} tokens in the cache and "
            f"{q_length} new ones"
        )
    return functional.pad(attention_mask, (0, kv_length - width))


def _unconverted(*_: Any, **__: Any) -> NoReturn:
    raise tw.ArgumentError(
        "this model's config asks for Tilewright's attention. Call make_reproducible, or "
        "quantize_model with attention=True"
    )


AttentionInterface.register(METHOD, _unconverted)
AttentionMaskInterface.register(METHOD, _padding_mask)


def mark_absent_positions(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep transformers from making up positions, as it would count the padding."""
    given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
    if given.get("position_ids") is not None:
        return None
    return (), given | {"position_ids": model.rotary_emb.page.new_zeros((1, 1), dtype=_ABSENT)}


class Step:
    """What all layers share in one forward pass. The first works out where its tokens go."""

    def __init__(self, rotary: "Rotary", positions: Tensor | None) -> None:
        self.rotary, self.table, self.given = rotary, rotary.table.view(torch.float32), positions

    def place(self, x: Tensor, mask: Tensor | None, cache: Any) -> None:
        """Give the cache our layers, or make one that all layers use in turn."""
        batch, count = x.shape[:2]
        form = tw.KVCache._of((self.rotary.page, self.rotary.description))
        if cache is not None:
            adopt(cache, form, batch, self.rotary.windows)
        self.first = first = PagedLayer(form, batch, None) if cache is None else cache.layers[0]
        if first.limit is None:
            first.reserve(first.length + count)
        self._check(mask, batch, count)
        columns = torch.arange(count, device=x.device) + first.length
        is_token = (
            x.new_ones((batch, count), dtype=torch.bool) if mask is None else mask[:, columns]
        )
        first.is_token.index_copy_(1, columns, is_token)
        places = first.is_token.cumsum(1)[:, columns] - 1
        rows = torch.arange(batch, device=x.device)[:, None]
        self.slots = (
            ((places // PAGE * batch + rows) * PAGE + places % PAGE).where(is_token, -1).flatten()
        )
        self.positions = (places if self.given is None else self.given).where(is_token, 0).flatten()
        self.page_table = (
            torch.arange(first.is_token.shape[1] // PAGE, device=x.device) * batch + rows
        )
        self.kv_lengths = places[:, -1] + 1
        self.q_lengths, self.order = torch.full_like(self.kv_lengths, count), None
        if mask is not None and count > 1:  # Each sequence's queries must follow the last one's.
            self.q_lengths = is_token.sum(1)
            self.order = (~is_token).flatten().to(torch.uint8).argsort(stable=True)
            self.back = self.order.argsort()

    def _check(self, mask: Tensor | None, batch: int, count: int) -> None:
        if mask is not None and (mask.ndim != 2 or len(mask) != batch):
            raise tw.ArgumentError(
                f"attention_mask must be [{batch}, tokens] for Tilewright's attention, got "
                f"{list(mask.shape)}"
            )
        if torch.compiler.is_compiling():  # The others need values.
            return
        first, given, seen = self.first, self.given, int(self.first.length)
        if seen + count > (first.limit or seen + count):
            raise tw.ArgumentError(
                f"the static cache has room for {first.limit} tokens, and not {seen + count}"
            )
        if mask is not None and not torch.equal(mask[:, :seen], first.is_token[:, :seen]):
            raise tw.ArgumentError(
                f"attention_mask must begin with the mask of the {seen} tokens in the cache"
            )
        if given is not None and mask is None and count > 1 and (given.diff() <= 0).any():
            raise tw.ArgumentError(
                "position_ids start again within a row. Give each sequence a row of its own"
            )
        if given is None:
            real = first.is_token[:, :seen].sum(1) + (
                count if mask is None else mask[:, seen:][:, :count].sum(1)
            )
        if (end := int(real.max() if given is None else given.max() + 1)) > len(self.table):
            raise tw.ArgumentError(
                f"a sequence has {end} tokens, and the model's max_context is {len(self.table)}"
            )


class Rotary(nn.Module):
    """Takes the place of a model's rotary embedding, whose result goes to every layer."""

    table: Tensor
    page: Tensor
    options: dict[str, Any]
    """Those of `make_reproducible`, for saving."""

    def __init__(self, config: Config, kv_cache: str, device: torch.device) -> None:
        super().__init__()
        raw = _core.rope_table(
            config.max_context, config.rotary_dim, config.rope_base, config.rope_scaling
        )
        form = tw.KVCache(1, config.kv_heads, config.head_dim, dtype=kv_cache, page_size=PAGE)
        self.description, self.windows, self.kv_cache = form._parts[1], config.windows, kv_cache
        # As integers, which `model.to(dtype)` leaves alone.
        table = torch.from_numpy(raw).view(torch.int32).reshape(config.max_context, -1)
        self.register_buffer("table", table.to(device), persistent=False)
        self.register_buffer("page", form.storage.to(device), persistent=False)

    def forward(self, _x: Tensor, position_ids: Tensor) -> Step:
        return Step(self, None if position_ids.dtype == _ABSENT else position_ids)

    def extra_repr(self) -> str:
        return f"max_context={len(self.table)}, kv_cache={self.kv_cache!r}"


class Attention(nn.Module):
    """The class that a model's attention modules are given. They keep their layers and settings."""

    layer_idx: int
    scaling: float
    precision: ProductPrecision
    o_proj: nn.Linear

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: Step,
        attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        is_causal: bool | None = True,
        **_: Any,
    ) -> tuple[Tensor, None]:
        if is_causal is False:
            raise tw.ArgumentError("Tilewright's attention in a model is always causal")
        x, step, parts = hidden_states, position_embeddings, self._modules
        if self.layer_idx == 0:
            step.place(x, attention_mask, past_key_values)
        layer = step.first
        if past_key_values is not None:
            layer = past_key_values.layers[self.layer_idx]
            layer.length += x.shape[1]
            if layer.limit is None:
                layer.reserve(layer.length)
        names = ("qkv_proj",) if "qkv_proj" in parts else ("q_proj", "k_proj", "v_proj")
        qkv = torch.cat([getattr(self, name)(x) for name in names], -1).flatten(0, 1)
        norms: dict[str, Any] = {}
        if "q_norm" in parts:
            q_norm, k_norm = parts["q_norm"], parts["k_norm"]
            norms = {"q_weight": q_norm.weight, "k_weight": k_norm.weight, "eps": q_norm.eps}  # type: ignore[union-attr]
        cache = layer.cache
        q = tw.rope_append_kv(qkv, cache, step.slots, step.table, step.positions, **norms)
        y = tw.paged_attention(
            q if step.order is None else q[step.order],
            cache,
            step.page_table,
            step.q_lengths,
            step.kv_lengths,
            causal=True,
            scale=self.scaling,
            window=step.rotary.windows[self.layer_idx],
            sinks=self._parameters.get("sinks"),
            precision=self.precision,
        )
        y = y if step.order is None else y[step.back]
        return self.o_proj(y.reshape(*x.shape[:2], -1)), None
