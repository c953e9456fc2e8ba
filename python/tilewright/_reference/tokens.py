"""Selecting slices, and sampling."""

from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._reference.floats import Float64, wide

_WORD = 2**32


def index_select(x: Array, index: Array, axis: int = 0) -> Array:
    """Reference for `tilewright.index_select`."""
    slices = np.moveaxis(x, axis, 0)
    y = np.zeros((len(index), *slices.shape[1:]), x.dtype)
    exists = (index >= 0) & (index < len(slices))
    y[exists] = slices[index[exists]]
    return np.moveaxis(y, 0, axis)


def ranked(x: Float64) -> Array:
    """Return each row's indices from its largest value down, with NaN first and ties in order."""
    return np.lexsort((-x, ~np.isnan(x)))


def topk(x: Array, k: int, axis: int = -1) -> tuple[Array, Array]:
    """Reference for `tilewright.topk`."""
    indices = np.moveaxis(ranked(np.moveaxis(wide(x), axis, -1))[..., :k], -1, axis)
    return wide(np.take_along_axis(x, indices, axis)), indices


def uniform(seed: int, position: int) -> float:
    """Return a row's random number in [0, 1), from the first two words of Philox4x32-10."""
    key = [seed % _WORD, seed // _WORD % _WORD]
    words = [position % _WORD, position // _WORD % _WORD, 0, 0]
    for _ in range(10):
        high, low = divmod(0xD2511F53 * words[0], _WORD)
        other_high, other_low = divmod(0xCD9E8D57 * words[2], _WORD)
        words = [other_high ^ words[1] ^ key[0], other_low, high ^ words[3] ^ key[1], low]
        key = [(key[0] + 0x9E3779B9) % _WORD, (key[1] + 0xBB67AE85) % _WORD]
    return (words[1] * _WORD + words[0] >> 11) / 2**53


@np.errstate(all="ignore")
def probabilities(
    logits: Array, temperature: float, top_k: int, top_p: float, min_p: float
) -> Float64:
    """Return the distribution that one row's token is drawn from."""
    x = np.where(np.isnan(wide(logits)), -np.inf, wide(logits))
    order = np.argsort(-x, kind="stable")
    ranked = x[order]
    ratios = np.exp(
        np.where(ranked == ranked[0], 0, (ranked - ranked[0]) / min(temperature, 2.0**100))
    )
    ratios[1 if not temperature > 0 else top_k if top_k > 0 else len(x) :] = 0
    ratios[1:][np.cumsum(ratios)[:-1] >= (top_p if top_p < 1 else np.inf) * ratios.sum()] = 0
    ratios[ratios < min(min_p, 1)] = 0
    result = np.empty(len(x))
    result[order] = ratios / ratios.sum()
    return result


def sample(
    logits: Array,
    *,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    seeds: Any = 0,
    positions: Any = 0,
) -> Array:
    """Reference for `tilewright.sample`. It may differ for a draw within 1e-6 of a boundary."""
    tokens = np.zeros(logits.shape[:-1], np.int64)

    def of(row: tuple[int, ...], option: Any, default: float = 0) -> Any:
        if isinstance(option, np.ndarray):
            return np.broadcast_to(option, tokens.shape)[row].item()
        return default if option is None else option

    for row in np.ndindex(tokens.shape):
        reals = [
            float(np.float32(of(row, one, absent)))
            for one, absent in ((temperature, 1), (top_p, 1), (min_p, 0))
        ]
        sums = np.cumsum(probabilities(logits[row], reals[0], of(row, top_k), *reals[1:]))
        tokens[row] = np.searchsorted(
            sums, uniform(of(row, seeds), of(row, positions)) * sums[-1], "right"
        )
    return tokens
