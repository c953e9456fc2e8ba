"""Which differences between codes rounding can explain. docs/golden.md derives the limits."""

import dataclasses
import math

import ml_dtypes
import numpy as np

from tilewright._arrays import Array
from tilewright._golden.files import DType
from tilewright._reference import typed
from tilewright._reference.floats import Float64, wide

# The mean relative error that a value may have before it is rounded to a code. 2^-10 is float16's
# threshold. Both it and int16's come to an eighth of the largest integer code's step.
_ACCURACY = {"int8": 2**-10, "float8_e4m3fn": 2**-10, "int16": 2**-18}
# An offset or a bias can leave a small value with the error of a larger one.
_CANCELLATION = 1 / 32
_DEVIATIONS = 4
# An expected value this near a code has been rounded already, and no longer tells of ties.
_ROUNDED = 1e-3
# Half of a row's peak is a tie in every dynamic int8 quantizer, and common in coarse inputs.
_HALF_PEAK = 63.5
_FLOAT8 = ml_dtypes.finfo(ml_dtypes.float8_e4m3fn)  # type: ignore[no-untyped-call]

_ONE_RIGHT_ANSWER = """transpose batch_to_space space_to_batch to_nz from_nz take cast nextafter
    max min max_with_index min_with_index maximum minimum clip relu abs negative copysign
    round round_away trunc floor ceil"""


def has_ties(dtype: DType) -> bool:
    """Return whether `compare` lets this dtype be one code off."""
    return dtype.name in _ACCURACY


def is_exact(op: str, dtype: DType) -> bool:
    """Return whether an operator's result of this dtype leaves no room for error."""
    is_integer = dtype.kind in "biu" and (op in typed.WRAPPING or not has_ties(dtype))
    return is_integer or op in _ONE_RIGHT_ANSWER.split()


@np.errstate(invalid="ignore")
def _in_steps(values: Array, dtype: DType) -> tuple[Float64, Float64]:
    """Return each value's place on a scale whose integers are the codes, and its size in steps."""
    if dtype.kind == "i":
        places = np.clip(wide(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
        return places, abs(places)
    magnitudes = np.minimum(abs(wide(values)), float(_FLOAT8.max))
    exponents = np.frexp(np.fmax(magnitudes, 2.0**_FLOAT8.minexp))[1] - 1
    sizes = np.ldexp(magnitudes, _FLOAT8.nmant - exponents)
    below = (exponents - _FLOAT8.minexp) << _FLOAT8.nmant
    return np.copysign(below + sizes, wide(values)), sizes


def _across_ties(places: Float64, sizes: Float64, dtype: DType) -> Float64:
    nearest = np.rint(places)
    reach = 2 * _ACCURACY[dtype.name] * sizes + _CANCELLATION
    return wide(nearest + np.sign(places - nearest) * (abs(places - nearest) >= 0.5 - reach))


def other_codes(unrounded: Array) -> Array:
    """Return the int8 code beyond the tie for a value that is near one, and else its own code."""
    dtype = np.dtype(np.int8)
    return _across_ties(*_in_steps(unrounded, dtype), dtype).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Count:
    """What is summed over a tensor's codes."""

    shift: float = 0.0
    """Of actual less expected, in codes."""
    growth: float = 0.0
    """Likewise of their magnitudes."""
    at_known_ties: int = 0
    at_half_peak: int = 0
    chances: float = 0.0
    """How many would differ on average, if every value had all the error that it may."""
    unrounded: int = 0
    """The expected values that tell whether they are near a tie."""

    def __add__(self, other: "Count") -> "Count":
        return Count(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def explained(self) -> int:
        """How many differing codes ties explain or, where ties aren't known, could explain."""
        if self.unrounded:
            return self.at_known_ties
        return self.at_half_peak + int(self.chances + _DEVIATIONS * math.sqrt(self.chances) + 1)


def count(
    actual: Array, expected: Array, ties: Array | None, is_suspect: Array
) -> tuple[Count, Array]:
    """Return the count of some codes, and which of them no known tie explains."""
    dtype = actual.dtype
    (got, _), (places, sizes) = _in_steps(actual, dtype), _in_steps(expected, dtype)
    wanted = np.rint(places)
    at = np.flatnonzero(is_suspect)
    others = _across_ties(places[at], sizes[at], dtype) if ties is None else ties[at]
    # A float8 value just beside a tie can land on it as a place, which then rounds the other way.
    is_tie = (got[at] == others) | (got[at] == wanted[at])
    is_half_peak = (abs(got[at] + wanted[at]) == 2 * _HALF_PEAK) & (dtype == np.int8)
    found = Count(
        float(np.nansum(got - wanted)),
        float(np.nansum(abs(got) - abs(wanted))),
        int(is_tie.sum()),
        int(is_half_peak.sum()),
        float(np.nansum(sizes + 1)) * _ACCURACY[dtype.name],
        int((abs(places - wanted) > _ROUNDED).sum()) if ties is None else len(ties),
    )
    return found, at[~is_tie]
