"""A program that calls operators with little address space left, and prints how each call ended.

The limit is the whole process's, so test_limits.py runs this apart.
"""

import resource
import sys
from pathlib import Path

import numpy as np

import tilewright as tw

# From no room at all, past a thread's buffers and then its stack, to enough for everything.
SPARE_BYTES = [0, *(1 << power for power in range(14, 29))]


def calls():
    """Each has buffers or a workspace, and work for several threads."""
    random = np.random.default_rng(0)
    x = random.standard_normal((512, 1024), np.float32)
    codes, scales = random.integers(-128, 128, (512, 1024), np.int8), np.ones(1024, np.float32)
    return [
        (tw.dynamic_quant, x.reshape(1, -1)),
        (tw.dequant_swiglu_quant, x.T),
        (tw.var_mean, x, 0),
        (tw.softmax, x.reshape(-1)),
        (tw.add_rms_norm_quant, x, x[::-1], scales),
        # Its copy of x is more than a thread's own scratch holds.
        (tw.dynamic_quant, np.tile(x, (3, 3)).T),
        (tw.transpose, x),
        (tw.add, x.T, x.reshape(1024, 512)),
        (tw.matmul, x[:128], x.T),
        (tw.quant_mlp, x[:128], codes, scales[:512], codes[:256].T, scales),
    ]


def address_space():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


def outcome(op, args, expected, spare):
    out = tuple(np.zeros_like(one) for one in expected)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (address_space() + spare, limits[1]))
    try:
        op(*args, out=out)
    except MemoryError:
        return "refused"
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return "right" if all(map(np.array_equal, out, expected)) else "wrong"


def main(threads):
    tw.set_num_threads(1)  # So that helpers first start under the limit.
    cases = [(op, args, op(*args)) for op, *args in calls()]
    tw.set_num_threads(threads)
    for spare in [*SPARE_BYTES, *reversed(SPARE_BYTES), SPARE_BYTES[-1]]:
        for op, args, results in cases:
            expected = results if isinstance(results, tuple) else (results,)
            print(op.__name__, outcome(op, args, expected, spare))


if __name__ == "__main__":
    main(int(sys.argv[1]))
