"""What the references share."""

import numpy as np
from numpy.typing import NDArray

from tilewright._arrays import Array

type Float64 = NDArray[np.float64]


def wide(value: Array) -> Float64:
    """Return an array or a number as a float64 array."""
    return np.asarray(value).astype(np.float64)
