"""Calls on PyTorch tensors from many threads at once."""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import as_tuple, assert_same_bits, to_numpy, to_torch
from valid_calls import MatrixCalls

import tilewright as tw
from tilewright._ops import OPERATORS

CALLERS = 8


def own_stream(device):
    return torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext()


def test_eight_threads_call_every_operator(device):
    calls = []
    for name, op in OPERATORS.items():
        drawn = MatrixCalls(name, 256, 512).draw()
        drawn.pop("precision", None)  # Fast products may differ from run to run.
        arguments = {key: to_torch(value, device) for key, value in drawn.items()}
        calls.append((op, arguments, to_numpy(as_tuple(op(**arguments))[0])))
    start = threading.Barrier(CALLERS)

    def call_all(caller):
        # Pairs of callers start together, so an operator meets both itself and the others.
        first = caller // 2 * len(calls) // CALLERS
        ordered = calls[first:] + calls[:first]
        start.wait(timeout=60)
        with own_stream(device):
            results = [as_tuple(op(**arguments))[0] for op, arguments, _ in ordered]
            for result, (_, _, expected) in zip(results, ordered, strict=True):
                assert_same_bits(to_numpy(result), expected)
        return len(results)

    with ThreadPoolExecutor(CALLERS) as pool:
        assert list(pool.map(call_all, range(CALLERS))) == [len(OPERATORS)] * CALLERS


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def current_context():
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATORS)
def test_a_threads_first_cuda_call(name):
    drawn = MatrixCalls(name, 256, 512).draw()
    drawn.pop("precision", None)
    arguments = {key: to_torch(value, "cuda") for key, value in drawn.items()}
    expected = to_numpy(as_tuple(OPERATORS[name](**arguments))[0])
    result = in_a_new_thread(lambda: OPERATORS[name](**arguments))
    assert_same_bits(to_numpy(as_tuple(result)[0]), expected)


@pytest.mark.gpu
def test_a_product_leaves_a_new_thread_without_a_context():
    a = torch.ones((256, 512), dtype=torch.bfloat16, device="cuda")
    out = torch.empty((256, 256), dtype=torch.bfloat16, device="cuda")
    b = a.T

    def multiply():
        tw.matmul(a, b, out=out)
        return current_context()

    assert in_a_new_thread(multiply) is None
    assert out.eq(512).all()
