"""The elementwise functions whose result depends on its dtype, which they keep."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from tilewright._arrays import Array
from tilewright._reference.floats import wide

WRAPPING: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ["add", "subtract", "multiply", "abs", "negative"]},
    "maximum": np.maximum,
    "minimum": np.minimum,
    "clip": lambda x, lo, hi: np.minimum(np.maximum(x, lo), hi),
    "relu": lambda x: np.maximum(x, 0),
}
"""The functions of integers."""


@np.errstate(all="ignore")
def cast(x: Array, dtype: str) -> Array:
    """Reference for `tilewright.cast`."""
    target = np.dtype(dtype)
    if target.kind == "b" or (target.kind in "iu" and x.dtype.kind in "biu"):
        return np.asarray(x.astype(target))
    values = wide(x)
    if target.kind in "iu":
        info = np.iinfo(dtype)
        inside = np.where(values < info.max, np.maximum(values, info.min), 0).astype(target)
        return np.where(values >= info.max, target.type(info.max), inside)
    if dtype == "float8_e4m3fn":
        values = np.clip(values, -448, 448)
    # ml_dtypes goes through float32, and so would round twice.
    limits = ml_dtypes.finfo(target)  # type: ignore[no-untyped-call]
    step = np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant
    return np.asarray(np.ldexp(np.rint(np.ldexp(values, -step)), step)).astype(target)
