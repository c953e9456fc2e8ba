"""Calibration: moves the outliers of a layer's input into its weight, after SmoothQuant.

A row's quantization step is set by its largest channel, so channels that often stand out coarsen
all the others. SmoothQuant measures a channel by its maximum. Here each row is first scaled to
length 1, as it has a step of its own, and a channel's size is the root of its mean fourth power.
That way a few tokens with huge activations don't decide the scales for the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tilewright._core import ArgumentError

Sample: TypeAlias = str | Tensor | Mapping[str, Any]
Tokenizer: TypeAlias = Callable[..., Mapping[str, Any]]

_WINDOW = 512
"""Texts are run in pieces of this many tokens."""

_INPUT_FLOOR = 0.25
"""No input channel counts as less than this times the median, so that one which the samples left
quiet isn't amplified until it swamps the others."""

_WEIGHT_FLOOR = 2**-10
"""Weights hold no surprises, so theirs only keeps a scale from being zero."""


def _fourth_powers(rows: Tensor) -> Tensor:
    unit = functional.normalize(rows.reshape(-1, rows.shape[-1]).float())
    return unit.square_().square_().sum(0)


def _sizes(fourth_powers: Tensor, floor: float) -> Tensor:
    """Return each channel's size, relative to the median of those that aren't zero."""
    sizes = fourth_powers**0.25
    median = sizes[sizes > 0].median()
    return (sizes / median).nan_to_num(1.0).clamp(min=floor)


def _batches(
    samples: Sample | Iterable[Sample], tokenizer: Tokenizer | None
) -> Iterator[Mapping[str, Any]]:
    for sample in [samples] if isinstance(samples, str | Tensor | Mapping) else samples:
        if isinstance(sample, str):
            if tokenizer is None:
                raise ArgumentError("quantize_model: calibration on text needs a tokenizer")
            tokens = tokenizer(sample)["input_ids"]
            for first in range(0, len(tokens), _WINDOW):
                yield {"input_ids": tokens[first : first + _WINDOW]}
        elif isinstance(sample, Tensor):
            yield {"input_ids": sample}
        elif isinstance(sample, Mapping):
            yield sample
        else:
            raise ArgumentError(
                "quantize_model: calibration must hold texts, tensors of token ids or mappings of "
                f"the model's arguments, got {type(sample).__name__}"
            )


def _placed(name: str, value: Any, device: torch.device) -> Any:
    """Return a model's argument as a batch on its device, if it is a tensor or a list."""
    if not isinstance(value, Tensor | np.ndarray | list):
        return value
    try:
        return torch.atleast_2d(torch.as_tensor(value, device=device))  # type: ignore[no-untyped-call]
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"quantize_model: calibration's {name} must be numbers, padded to one length: {error}"
        ) from error


def _check_ids(model: nn.Module, ids: Tensor) -> None:
    """On a GPU, an id beyond the embedding would end the whole context."""
    tables = (module for module in model.modules() if isinstance(module, nn.Embedding))
    count = max((table.num_embeddings for table in tables), default=None)
    if count and (ids.is_floating_point() or ids.min() < 0 or ids.max() >= count):
        raise ArgumentError(
            f"quantize_model: calibration must hold token ids from 0 to {count - 1}, got "
            f"{ids.dtype} from {ids.min()} to {ids.max()}"
        )


class Calibration:
    """What the layers' inputs were like. Until `observe`, nothing is smoothed."""

    def __init__(self) -> None:
        self.tokens = 0
        self._real = torch.empty(0)
        """Which tokens of the running batch aren't padding."""
        self._fourth_powers: dict[nn.Module, Tensor] = {}

    def observe(
        self,
        model: nn.Module,
        layers: Iterable[nn.Linear],
        samples: Sample | Iterable[Sample],
        tokenizer: Tokenizer | None,
    ) -> None:
        """Run the model on the samples, and note the inputs of these layers."""
        device = next(model.parameters()).device
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(self._note))
            for batch in _batches(samples, tokenizer):
                placed = {name: _placed(name, value, device) for name, value in batch.items()}
                ids, mask = placed.pop("input_ids", None), placed.get("attention_mask")
                if ids is None:
                    raise ArgumentError("quantize_model: a calibration mapping needs input_ids")
                is_padded = mask is not None and mask.shape == ids.shape
                self._real = (placed["attention_mask"] if is_padded else torch.ones_like(ids)) != 0
                if self._real.any():
                    _check_ids(model, ids)
                    model(ids, **placed)
                    self.tokens += int(self._real.sum())
        if self.tokens == 0:
            raise ArgumentError("quantize_model: calibration has no tokens")
        if not all(sums.isfinite().all() for sums in self._fourth_powers.values()):
            raise ArgumentError("quantize_model: the model gave NaN or infinity in calibration")

    def _note(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0]
        rows = x[self._real.to(x.device)] if x.shape[:-1] == self._real.shape else x
        self._fourth_powers[layer] = self._fourth_powers.get(layer, 0) + _fourth_powers(rows)

    def smooth_scale(self, layer: nn.Linear, weight: Tensor) -> Tensor | None:
        """Return the scale that makes each channel as large in the input as in the weight."""
        seen = self._fourth_powers.get(layer)
        if seen is None:
            return None
        return (_sizes(_fourth_powers(weight), _WEIGHT_FLOOR) / _sizes(seen, _INPUT_FLOOR)).sqrt()
