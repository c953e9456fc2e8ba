"""Where a safetensors file's tensors are.

The library reads and checks the header. Callers then read the elements themselves, as it would map
the file and leave its pages resident, and gives NumPy no float8.
"""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "U8": np.dtype("u1"),
    "I8": np.dtype("i1"),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "I16": np.dtype("i2"),
    "U16": np.dtype("u2"),
    "F16": np.dtype("f2"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "I32": np.dtype("i4"),
    "U32": np.dtype("u4"),
    "F32": np.dtype("f4"),
    "F64": np.dtype("f8"),
    "I64": np.dtype("i8"),
    "U64": np.dtype("u8"),
}
"""In the order by which the library sorts a file's tensors."""


class Entry(NamedTuple):
    """One tensor of a file."""

    code: str
    """Its dtype, which may not be among `DTYPES`."""
    shape: tuple[int, ...]
    offset: int


def read_header(path: Path) -> dict[str, Entry]:
    """Return a file's tensors by name. Raise ValueError if it is damaged."""
    from safetensors import SafetensorError, safe_open

    found, offset = {}, path.stat().st_size
    opener: Any = safe_open
    try:
        with opener(path, "numpy") as file:
            for key in reversed(file.offset_keys()):  # The format allows no gap between them.
                tensor = file.get_slice(key)
                code, shape = tensor.get_dtype(), tuple(tensor.get_shape())
                bits = re.search(r"\d+", code)
                offset -= math.prod(shape) * (int(bits[0]) if bits else 8) // 8
                found[key] = Entry(code, shape, offset)
    except SafetensorError as error:
        raise ValueError(error) from error
    return found
