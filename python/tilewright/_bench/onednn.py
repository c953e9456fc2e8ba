"""oneDNN's int8 product, the peer on CPUs where PyTorch's is a slow fallback."""

import ctypes
import sys
from functools import partial
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._bench.devices import Cpu

_LIBRARY = Path(sys.prefix, "lib", "libdnnl.so.3")


def time_product(a: Array, weight: Array, sets: int) -> float:
    """Return the seconds of `a @ weight.T` in int32, unscaled. Raises OSError without oneDNN."""
    library = ctypes.CDLL(_LIBRARY)
    library.omp_set_num_threads(tw.get_num_threads())
    product = library.dnnl_gemm_s8s8s32
    size, address = ctypes.c_int64, np.ctypeslib.ndpointer(flags="C_CONTIGUOUS")
    factor = (address, size, ctypes.c_int8)  # Its data, row stride and zero point.
    layouts, sizes, number = (ctypes.c_char,) * 3, (size,) * 3, ctypes.c_float
    product.argtypes = (*layouts, *sizes, number, *factor, *factor, number, address, size, address)
    (m, k), n = a.shape, len(weight)
    sums, offset = np.empty((m, n), np.int32), np.zeros(1, np.int32)

    def call(left: Array, right: Array) -> None:
        if product(b"N", b"T", b"F", m, n, k, 1, left, k, 0, right, k, 0, 0, sums, n, offset):
            raise OSError("oneDNN refused the product")

    return Cpu().time([partial(call, a.copy(), weight.copy()) for _ in range(sets)], rested=True)
