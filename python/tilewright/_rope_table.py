"""RoPE's table, from a model's config."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright import _core

_DEFAULT_BASE = 10000.0
ORIGINAL = "original_max_position_embeddings"
# The fields that each scaling reads.
_FIELDS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow", "truncate"}
    | {"mscale", "mscale_all_dim"},
    "longrope": {"factor", "attention_factor", "short_factor", "long_factor"},
}
# Any config may have these. `rotary_dim` already reflects the first, and the second is a note.
_HARMLESS = {"partial_rotary_factor", "finetuned", ORIGINAL}


def rope_fields(
    scaling: Mapping[str, Any] | None, base: float = _DEFAULT_BASE, subject: object = "rope_table"
) -> tuple[float, dict[str, Any]]:
    """Return the base, and the fields that the core reads."""
    if not isinstance(scaling, Mapping | None):
        raise TypeError(f"{subject}: scaling must be a dictionary, got {type(scaling).__name__}")
    fields = {name: value for name, value in (scaling or {}).items() if value is not None}
    older = fields.pop("type", "default")
    kind = fields.pop("rope_type", older)
    if not isinstance(kind, str) or kind not in _FIELDS:
        raise _core.ArgumentError(
            f"{subject}: scaling's rope_type must be one of {', '.join(_FIELDS)}, got {kind!r}"
        )
    theta = fields.pop("rope_theta", base)
    if base not in (theta, _DEFAULT_BASE):
        raise _core.ArgumentError(
            f"{subject}: base and scaling's rope_theta must agree, got {base!r} and {theta!r}"
        )
    if unknown := fields.keys() - _FIELDS[kind] - _HARMLESS:
        raise _core.ArgumentError(
            f"{subject}: scaling of type {kind!r} has no use for "
            f"{', '.join(sorted(map(repr, unknown)))}"
        )
    return theta, fields | {"rope_type": kind}


def rope_table(
    length: int,
    rotary_dim: int,
    *,
    base: float = _DEFAULT_BASE,
    scaling: Mapping[str, Any] | None = None,
) -> NDArray[np.float32]:
    """Return [length, rotary_dim]: each position's cosines, and then its sines.

    Its bits are the same on every machine.

    Args:
        length: The positions that it has.
        rotary_dim: The channels of a head that are turned: an even number, at most 256.
        base: A config's ``rope_theta``.
        scaling: A transformers config's ``rope_parameters`` or ``rope_scaling``, whose type is
            "default", "linear", "llama3", "yarn" or "longrope". The last takes its long factors if
            `length` is over the original one. A field that would be ignored is refused.
    """
    raw: NDArray[np.uint8] = _core.rope_table(length, rotary_dim, *rope_fields(scaling, base))
    return raw.view(np.float32).reshape(length, rotary_dim)
