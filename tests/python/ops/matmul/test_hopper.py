"""precision="hopper" gives an H100's bits on every device."""

import numpy as np
import pytest
import torch
from recipes import FLOAT8, canonical, hopper_sums
from support import LAYOUTS, Runner, assert_same_bits, normal, positive, refused, to_numpy, to_torch

import tilewright as tw

BITS = {"bfloat16": (8, 7), "float16": (5, 10), FLOAT8: (4, 3)}
# Biased exponents as a centre and a spread: ordinary, wide, underflowing and overflowing.
EXPONENTS = {
    "bfloat16": [(127, 3), (127, 30), (77, 2), (60, 3), (52, 3), (187, 1.5), (190, 0.5)],
    "float16": [(15, 3), (15, 10), (0, 1), (28, 3)],
    FLOAT8: [(7, 2), (7, 6), (0, 1), (14, 2)],
}
CASES = [(dtype, *each) for dtype, all_ in EXPONENTS.items() for each in all_]


def hostile(random, rows, k, dtype, centre, spread):
    """Rows of any size, some mostly zeros and a few with an infinity or NaN."""
    exponent_bits, mantissa_bits = BITS[dtype]
    top = 2**exponent_bits - 1
    exponent = centre + spread * (
        random.standard_normal((rows, k)) + random.standard_normal((rows, 1))
    )
    bits = np.rint(exponent).clip(0, top - 1).astype(int) << mantissa_bits
    bits |= random.integers(0, 2**mantissa_bits, (rows, k))
    bits[random.random((rows, k)) < random.choice([0, 0, 0.5, 0.97], (rows, 1))] = 0
    special = random.random((rows, k)) < 0.05 / k
    bits[special] = top << mantissa_bits | random.choice([0, 0, 7], special.sum())
    bits |= random.integers(0, 2, (rows, k)) << (exponent_bits + mantissa_bits)
    return bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def product(run, a, w, precision="hopper"):
    op = tw.quant_matmul if a.itemsize == 1 else tw.matmul
    return run(op, a, w.T, out_dtype="float32", precision=precision)


def expected(a, w):
    if a.itemsize == 2:
        return canonical(hopper_sums(a, w, a.dtype.name))
    total = np.float32(0)
    for k in range(0, a.shape[1], 128):
        total = total + hopper_sums(a[:, k : k + 128], w[:, k : k + 128], FLOAT8)
    return canonical(total)


@pytest.mark.parametrize(("dtype", "centre", "spread"), CASES)
def test_the_recipe(run, random, dtype, centre, spread):
    a, w = (hostile(random, rows, 200, dtype, centre, spread) for rows in (37, 130))
    assert_same_bits(product(run, a, w), expected(a, w))


@pytest.mark.parametrize("dtype", BITS)
@pytest.mark.usefixtures("instruction_set")
def test_every_instruction_set(random, dtype):
    for centre, spread in EXPONENTS[dtype]:
        a, w = (hostile(random, rows, 603, dtype, centre, spread) for rows in (7, 70))
        assert_same_bits(product(Runner("cpu"), a, w), expected(a, w))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_step_whose_terms_exceed_31_bits(run, dtype):
    largest = np.nextafter(np.array(2, dtype), np.array(0, dtype))
    a = np.full((2, 64), largest)
    a[:, 1:16], a[1] = 0, -a[1]
    w = np.full((70, 64), largest)
    assert_same_bits(product(run, a, w), expected(a, w))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1, 50), (40, 3, 129), (3, 100, 1)])
def test_any_layout(run, random, layout, shape):
    m, n, k = shape
    for dtype in BITS:
        a, w = normal(random, (m, k), dtype), normal(random, (n, k), dtype)
        assert_same_bits(product(run, layout(a), layout(w)), expected(a, w))


def test_slices_are_added_as_strict_ones_are(run, random):
    a, w = normal(random, (5, 4096), "bfloat16"), normal(random, (20, 4096), "bfloat16")
    halves = [hopper_sums(a[:, k : k + 2048], w[:, k : k + 2048], "bfloat16") for k in (0, 2048)]
    assert_same_bits(product(run, a, w), halves[0] + halves[1])


def test_it_is_tier_1_and_leaves_other_dtypes_strict(run, random):
    a = normal(random, (9, 300))
    assert_same_bits(product(run, a, a), product(run, a, a, "strict"))
    half = tw.Spec((512, 512), "bfloat16")
    plans = [
        tw.plan(tw.matmul, half, half, precision=name, target="h100")
        for name in ("strict", "hopper")
    ]
    assert [plan.tier for plan in plans] == [2, 1]
    assert plans[0].tiling == plans[1].tiling
    with refused("precision must be one of 'strict', 'fast', got 'hopper'"):
        tw.softmax(a, precision="hopper")


def test_float8_takes_scales_a_bias_and_groups(run, random):
    a, b = normal(random, (70, 300), FLOAT8), normal(random, (3, 300, 50), FLOAT8)
    terms = {
        "a_scale": positive(random, 70),
        "b_scale": positive(random, 50),
        "bias": normal(random, 50),
    }
    whole = run.check(tw.quant_matmul, a, b[1], **terms)
    grouped = run.check(tw.grouped_matmul, a, b, np.array([10, 40, 5]), **terms)
    assert_same_bits(grouped[10:50], whole[10:50])
    with refused("out_dtype must be"):
        tw.quant_matmul(a, b[0], out_dtype="int32")


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "centre", "spread"), CASES)
def test_a_cpu_has_the_gpus_bits_in_a_million_results(random, dtype, centre, spread):
    a, w = (hostile(random, 1024, 288, dtype, centre, spread) for _ in range(2))
    on_gpu = product(Runner("cuda"), a, w)
    assert_same_bits(product(Runner("cpu"), a, w), on_gpu)
    if (
        tw.plan(tw.matmul, a.astype("float16"), w.T.astype("float16"), target="cuda").strategy
        == "wgmma"
    ):
        assert_same_bits(product(Runner("cuda"), a, w, "strict"), on_gpu)


@pytest.mark.gpu
def test_a_run_of_float8_is_what_cublas_gives(random):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("not Hopper")
    a, w = (hostile(random, 128, 128, FLOAT8, 7, 3) for _ in range(2))
    one = torch.ones((), device="cuda")
    factors = to_torch(a, "cuda"), to_torch(w, "cuda").T
    theirs = torch._scaled_mm(*factors, one, one, out_dtype=torch.float32, use_fast_accum=True)
    assert_same_bits(product(Runner("cpu"), a, w), canonical(to_numpy(theirs)))
