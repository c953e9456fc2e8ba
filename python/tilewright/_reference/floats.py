"""What the references share."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright._arrays import Array

Float64: TypeAlias = NDArray[np.float64]

ROUNDING = 2.0**-24
"""The relative error of one float32 operation."""


def wide(value: Array) -> Float64:
    """Return an array or a number as a float64 array."""
    return np.asarray(value).astype(np.float64)


def finite(bound: Array) -> Float64:
    """Return an error bound that allows nothing where it has overflowed."""
    return np.nan_to_num(wide(bound), nan=0, posinf=0)
