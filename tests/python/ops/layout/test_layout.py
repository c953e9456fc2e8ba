"""Transposes and changes of layout equal NumPy's, bit for bit."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    LAYOUTS,
    assert_same_bits,
    assert_same_buffers,
    normal,
    ones,
    refused,
    seeded,
    to_numpy,
    to_torch,
)

import tilewright as tw
from tilewright._reference import layout as reference

EVERY_SIZE = ["uint8", "float16", "float32", "int64", "complex128"]


def noise(shape, dtype, seed=0):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


@st.composite
def permuted_shapes(draw):
    """Up to 8 axes and about a million elements, which is past every small path."""
    rank = draw(st.integers(0, 8))
    shape = draw(st.lists(st.integers(1, 4), min_size=rank, max_size=rank))
    for axis in draw(st.lists(st.integers(0, rank - 1), max_size=3)) if rank else []:
        most = max(2**20 * shape[axis] // math.prod(shape), 1)
        shape[axis] = min(draw(st.sampled_from([15, 16, 49, 128, 257, 1024, 5000])), most)
    if rank and draw(st.integers(0, 15)) == 7:
        shape[draw(st.integers(0, rank - 1))] = 0
    return tuple(shape), draw(st.permutations(range(rank)))


@seeded(400)
@given(permuted_shapes(), st.sampled_from(EVERY_SIZE), st.sampled_from(list(LAYOUTS)))
def test_transpose_equals_numpy(run, case, dtype, layout):
    shape, perm = case
    x = LAYOUTS[layout](noise(shape, dtype)) if shape else noise(shape, dtype)
    assert_same_bits(run(tw.transpose, x, perm), x.transpose(perm))


@pytest.mark.parametrize("dtype", EVERY_SIZE)
@pytest.mark.parametrize(
    ("shape", "perm", "strategy"),
    [
        ((1031, 2053), (0, 1), "copy"),
        ((37, 211, 523), (1, 0, 2), "n_last"),
        ((1024, 1024), (1, 0), "gather"),
        ((1031, 1021), (1, 0), "gather"),
        ((2, 300_001, 3), (0, 2, 1), "gather"),
        ((2, 4, 200_001), (0, 2, 1), "gather"),
        ((601, 403, 3), (1, 0, 2), "gather"),
        ((20_001, 5, 7), (0, 2, 1), "gather"),
        ((8, 9, 10, 11, 12, 13), (5, 4, 3, 2, 1, 0), "gather"),
        ((9, 14), (1, 0), "small"),
    ],
)
def test_each_strategy(run, shape, perm, strategy, dtype):
    x = noise(shape, dtype)
    assert tw.plan(tw.transpose, run.place(x), perm).strategy == strategy
    assert_same_bits(run(tw.transpose, x, perm), x.transpose(perm))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("shape", [(33, 4096), (43, 5632), (29, 5376), (65, 4096), (257, 1088)])
def test_an_odd_number_of_aligned_rows(run, random, shape, dtype):
    """A GPU tile's halo then ends its rows inside a packet."""
    x = random.integers(-128, 128, shape).astype(dtype)
    assert_same_bits(run(tw.transpose, x), x.T.copy())


def test_axes_are_reversed_by_default_and_may_count_from_the_end(run):
    x = noise((2, 3, 4), "int32")
    assert_same_bits(run(tw.transpose, x), x.T)
    assert_same_bits(run(tw.transpose, x, [-1, 0, -2]), x.transpose(2, 0, 1))
    assert_same_bits(run(tw.transpose, x, np.argsort([2, 0, 1])), x.transpose(1, 2, 0))


def test_broadcast_input(run):
    x = np.broadcast_to(noise((700, 1, 300), "int16"), (700, 3, 300))
    assert_same_bits(run(tw.transpose, x, (2, 1, 0)), x.T)
    assert_same_bits(run(tw.transpose, x, (2, 0, 1)), x.transpose(2, 0, 1))


@pytest.mark.parametrize("layout", ["column slice", "every other", "transposed", "misaligned"])
def test_strided_output_keeps_its_gaps(run, layout):
    x = noise((515, 1030), "int16")
    expected = LAYOUTS[layout](np.zeros((1030, 515), "int16"))
    out = to_torch(expected, run.device)
    tw.transpose(to_torch(x, run.device), out=out)
    expected[...] = x.T
    assert_same_buffers(out, expected)


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "complex64",
        ">i4",
        "datetime64[s]",
        "longdouble",
        "S2",
        "U4",
        "i2,i2",
        ml_dtypes.float8_e5m2,
    ],
)
def test_any_numpy_dtype(dtype):
    x = noise((5, 7), dtype)
    assert_same_bits(tw.transpose(x), x.T)
    out = np.empty((7, 5), dtype)
    assert tw.transpose(x, out=out) is out
    assert_same_bits(out, x.T)
    assert tw.plan(tw.transpose, x, out=out).strategy == "small"


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float8_e5m2, torch.bool])
def test_any_torch_dtype(device, dtype):
    x = torch.arange(35, device=device).reshape(5, 7).to(dtype)
    y = tw.transpose(x)
    assert y.dtype == dtype
    assert torch.equal(y.view(torch.uint8), x.T.contiguous().view(torch.uint8))


@pytest.mark.gpu
@pytest.mark.parametrize("perm", [(0, 2, 1), (1, 0, 2), (0, 1, 2)])
def test_more_than_2_to_the_32_elements(perm):
    x = torch.randint(0, 256, (3, 40_003, 36_001), dtype=torch.uint8, device="cuda")
    y = tw.transpose(x, perm)
    assert y.numel() > 2**32
    assert torch.equal(y, x.permute(perm))


@seeded(100)
@given(
    st.tuples(*[st.integers(1, 3)] * 2),
    st.tuples(st.integers(0, 2), *[st.integers(1, 70)] * 3),
    st.sampled_from(EVERY_SIZE),
    st.sampled_from(list(LAYOUTS)),
)
def test_batch_to_space_and_back(run, block, shape, dtype, layout):
    x = LAYOUTS[layout](noise((shape[0] * math.prod(block), *shape[1:]), dtype))
    spread = run(tw.batch_to_space, x, block)
    assert_same_bits(spread, reference.batch_to_space(x, block))
    assert_same_bits(run(tw.space_to_batch, LAYOUTS[layout](spread), block), x)


def test_batch_to_space_has_tensorflows_order(run):
    x = np.array([1, 3, 9, 11, 2, 4, 10, 12, 5, 7, 13, 15, 6, 8, 14, 16]).reshape(4, 2, 2, 1)
    assert run(tw.batch_to_space, x, (2, 2)).ravel().tolist() == list(range(1, 17))


def test_axes_that_are_adjacent_only_in_the_output_do_not_fuse(run):
    x = np.arange(128).reshape(2, 2, 1, 2, 2, 8)
    expected = x.transpose(2, 3, 0, 4, 1, 5)
    assert_same_bits(run(tw.transpose, x, (2, 3, 0, 4, 1, 5)), expected)
    assert_same_bits(
        run(tw.batch_to_space, x.reshape(4, 2, 2, 8), (2, 2)), expected.reshape(1, 4, 4, 8)
    )


@seeded(100)
@given(
    st.lists(st.integers(1, 2), max_size=4),
    st.tuples(*[st.integers(0, 40) | st.sampled_from([64, 300])] * 2),
    st.sampled_from(EVERY_SIZE),
    st.sampled_from(list(LAYOUTS)),
)
def test_to_nz_and_back(run, batch, matrix, dtype, layout):
    x = LAYOUTS[layout](noise((*batch, *matrix), dtype))
    fractals = run(tw.to_nz, x)
    assert_same_bits(fractals, reference.to_nz(x))
    assert_same_bits(run(tw.from_nz, LAYOUTS[layout](fractals), x.shape), x)
    assert_same_bits(run(tw.from_nz, fractals, matrix), x)


def test_a_fractal_is_16_rows_of_32_bytes(run):
    x = np.arange(17 * 20, dtype=np.int16).reshape(17, 20)
    y = run(tw.to_nz, x)
    assert y.shape == (2, 2, 16, 16)
    assert y[1, 1, 0].tolist() == [336, 337, 338, 339] + [0] * 12
    assert not y[:, 1, 1:].any()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, _: (tw.sum, x),
        lambda x, w: (tw.rms_norm, x, w),
        lambda x, w: (tw.add_rms_norm_quant, x, x, w),
        lambda x, _: (tw.dynamic_quant, x),
        lambda x, _: (tw.swiglu, x),
        lambda x, w: (tw.multiply, w, x),
    ],
)
def test_other_operators_transpose_an_input_that_runs_across(run, random, call):
    x, weight = normal(random, (1100, 1030), "bfloat16"), normal(random, 1030, "bfloat16")
    op, *across = call(np.asfortranarray(x), weight)
    plan = tw.plan(op, *map(run.place, across))
    assert plan.tiling["transposed_inputs"] >= 1
    assert plan.workspace >= x.nbytes
    assert "transposed_inputs" not in tw.plan(*map(run.place, call(x, weight))).tiling
    assert_same_bits(run(op, *across), run(*call(x, weight)))


@pytest.mark.parametrize(
    "perm", [(0, 1), (0, 1, 1), (0, 1, 3), (0, 2, -1), (0, 1, -4), (0, 1, 2, 3), ()]
)
def test_perm_must_be_a_permutation(perm):
    expected = "be a permutation of the 3 axes of x, of shape [2, 3, 4]"
    with refused(f"transpose: perm must {expected}, got {list(perm)}"):
        tw.transpose(ones(2, 3, 4), perm)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.transpose(ones(2, 2), out=ones(4)), "out must have shape [2, 2], got [4]"),
        (
            lambda: tw.transpose(ones(2), out=ones(2, dtype="int32")),
            "out must be float32, got int32",
        ),
        (lambda: tw.transpose(ones(2, dtype=">f4"), out=ones(2)), "out must be >f4, got float32"),
        (lambda: tw.transpose(x := ones(4, 4), out=x), "out must not overlap x"),
        (lambda: tw.transpose(ones(2, dtype=object)), "no dtype object"),
        (lambda: tw.transpose(ones(2, dtype="S3")), "no dtype |S3"),
        (lambda: tw.transpose(torch.ones(2, dtype=torch.cfloat).conj()), "conj"),
        (
            lambda: tw.batch_to_space(ones(4, 2, 2), (2, 2)),
            "x must have the four axes N, H, W and C",
        ),
        (lambda: tw.batch_to_space(ones(6, 1, 1, 1), (2, 2)), "multiple of the block's 4 pixels"),
        (lambda: tw.batch_to_space(ones(4, 1, 1, 1), (0, 2)), "block must be a positive height"),
        (
            lambda: tw.batch_to_space(ones(0, 9, 1, 1), (2**62, 1)),
            "block must be a positive height",
        ),
        (lambda: tw.batch_to_space(ones(4, 1, 1, 1), (2, 2, 1)), "block must have 2 integers"),
        (lambda: tw.space_to_batch(ones(1, 4, 5, 1), (2, 2)), "multiples of the block's 2 and 2"),
        (lambda: tw.to_nz(ones(16)), "to_nz: x must be [..., M, K], with at most 6 axes"),
        (lambda: tw.from_nz(ones(1, 1, 16, 8), (17, 8)), "x must have shape [1, 2, 16, 8] to hold"),
        (lambda: tw.from_nz(ones(1, 1, 16, 8), (-1, 8)), "shape must be the result's 2 sizes"),
    ],
)
def test_errors(call, message):
    with refused(message):
        call()


@pytest.mark.parametrize("perm", [1, "01", (0.0, 1.0), torch.tensor([1.5, 0.5])])
def test_perm_must_be_integers(perm):
    with refused("perm must be", TypeError):
        tw.transpose(ones(2, 2), perm)


def test_overlapping_windows_are_not_copied():
    windows = np.lib.stride_tricks.sliding_window_view(ones(20_000, 64), 4096, axis=0)
    assert tw.plan(tw.max, windows, axis=(1, 2)).workspace < 2**24


def test_an_input_that_comes_twice_is_transposed_once(run, random):
    x = run.place(normal(random, (1030, 1100))).T
    assert tw.plan(tw.multiply, x, x).tiling["transposed_inputs"] == 1
    assert_same_bits(to_numpy(tw.multiply(x, x)), to_numpy(x * x))
