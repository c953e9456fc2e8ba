"""The elementwise engine: broadcasting, dtypes, exact functions, casts and lookups."""

import inspect
import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    INTEGERS,
    LAYOUTS,
    assert_same_bits,
    assert_same_buffers,
    normal,
    ones,
    refused,
    seeded,
    shapes,
    to_torch,
)

import tilewright as tw
from tilewright import _reference
from tilewright._reference.elementwise import FUNCTIONS

REALS = ["bool", *INTEGERS, "float8_e4m3fn", *FLOATS, "float64"]
EXACT = """add subtract multiply divide maximum minimum clip relu abs negative copysign round
    round_away trunc floor ceil sqrt reciprocal ilogb isnan isinf signbit""".split()  # noqa: SIM905
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def specials(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.smallest_normal,
        0.25,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        100,
        info.max,
        np.inf,
        np.nan,
    ]
    values = np.array([float(size) for size in sizes]).astype(dtype)
    return np.concatenate([values, -values])


def any_bits(random, count, dtype):
    return random.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def operands_of(name, random, dtype):
    """Every combination of special values, then ordinary ones, then any bits."""
    parameters = inspect.signature(getattr(tw, name)).parameters.values()
    count = sum(one.kind == one.POSITIONAL_OR_KEYWORD for one in parameters)
    return [
        np.concatenate([grid.ravel(), normal(random, 3000, dtype), any_bits(random, 3000, dtype)])
        for grid in np.meshgrid(*[specials(dtype)] * count)
    ]


def assert_rounded(actual, expected):
    """Float32 has over twice a narrow float's bits, so rounding through it changes nothing."""
    if actual.dtype.name in FLOATS:
        expected = expected.astype("float32").astype(actual.dtype)
        assert_same_bits(np.isnan(actual), np.isnan(expected))
        actual, expected = actual[~np.isnan(actual)], expected[~np.isnan(actual)]
    assert_same_bits(actual, expected.astype(actual.dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_exact_function(run, random, name, dtype):
    operands = operands_of(name, random, dtype)
    y = run(getattr(tw, name), *operands)
    assert y.dtype == {"ilogb": "int32"}.get(
        name, "bool" if name.startswith(("is", "sign")) else dtype
    )
    assert_rounded(y, *_reference.expected(name, *operands))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {*EXACT, "ldexp"}))
def test_approximate_function(run, random, name, dtype):
    operands = operands_of(name, random, dtype)
    y = run.check(getattr(tw, name), *operands)
    (expected,) = _reference.expected(name, *operands)
    assert_same_bits(np.signbit(y[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize(("name", "bound"), [("pow", 4), ("atan2", 4), ("hypot", 4)])
def test_library_function_of_two(run, random, name, bound):
    sizes = np.exp2(random.uniform(-1, 1, (2, 500_000)) * random.choice([1, 6, 126], (2, 500_000)))
    a, b = (sizes * random.choice([-1, 1], sizes.shape)).astype("float32")
    b[::3] = b[::3].round()
    verdict = tw.compare(run(getattr(tw, name), a, b), *_reference.expected(name, a, b))
    print(f"{name}: {verdict.max_ulp_error:.2f} ULP on {run.device}")
    assert verdict.special_mismatches == 0
    assert verdict.max_ulp_error <= bound + 0.5


@pytest.mark.parametrize("precision", ["strict", "fast"])
def test_activations_have_their_limits(run, precision):
    x = np.array([-np.inf, -1e30, -0.0, 0.0, 1e30, np.inf], "float32")
    expected = np.array([-0.0, -0.0, -0.0, 0.0, 1e30, np.inf], "float32")
    assert_same_bits(run(tw.silu, x, precision=precision), expected)
    assert_same_bits(run(tw.gelu, x, precision=precision), expected)
    assert_same_bits(run(tw.gelu, x, approximate="tanh", precision=precision), expected)


def test_silu_is_right_where_its_sigmoid_is_subnormal(run):
    x = np.array([-95], "float32")
    assert tw.compare(run(tw.silu, x), -95 * np.exp([-95.0])).max_ulp_error <= 1


def test_gelu_is_the_gate_of_swiglu(run, random):
    x = normal(random, (3, 500))
    gated = run(tw.swiglu, np.concatenate([x, np.ones_like(x)], 1), activation="gelu")
    assert_same_bits(run(tw.gelu, x), gated)


@pytest.mark.parametrize("dtype", FLOATS)
def test_changing_a_sign_keeps_the_other_bits(run, random, dtype):
    a, b = any_bits(random, 50_000, dtype), any_bits(random, 50_000, dtype)
    bits, signs = (one.view(f"u{a.itemsize}") for one in (a, b))
    sign = bits.dtype.type(1 << (8 * a.itemsize - 1))
    assert_same_bits(run(tw.abs, a), (bits & ~sign).view(dtype))
    assert_same_bits(run(tw.negative, a), (bits ^ sign).view(dtype))
    assert_same_bits(run(tw.copysign, a, b), (bits & ~sign | signs & sign).view(dtype))
    assert_same_bits(run(tw.signbit, a), bits >= sign)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_steps_in_its_dtype(run, random, dtype):
    a, b = operands_of("nextafter", random, dtype)
    assert_rounded(run(tw.nextafter, a, b), np.where(a == b, b, np.nextafter(a, b)))
    assert_rounded(run(tw.nextafter, a, np.inf), np.nextafter(a, np.array(np.inf, dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("integer", ["int8", "uint16", "int32", "int64"])
def test_ldexp_rounds_once(run, random, dtype, integer):
    (x,) = operands_of("abs", random, dtype)
    exponent = random.integers(-300, 300, (20, x.size)).astype(integer)
    exponent[0], exponent[1] = np.iinfo(integer).min, np.iinfo(integer).max
    assert_rounded(run(tw.ldexp, x, exponent), *_reference.expected("ldexp", x, exponent))
    assert_rounded(run(tw.ldexp, x, -20), *_reference.expected("ldexp", x, -20))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_as_in_numpy(run, random, dtype):
    a, b, c = (any_bits(random, 1001, dtype) for _ in range(3))
    a[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    for name in ("add", "subtract", "multiply", "maximum", "minimum"):
        assert_same_bits(run(getattr(tw, name), a, b), getattr(np, name)(a, b))
        assert_same_bits(run(getattr(tw, name), 7, b), getattr(np, name)(7, b))
    assert_same_bits(run(tw.abs, a), np.abs(a))
    assert_same_bits(run(tw.negative, a), -a)
    assert_same_bits(run(tw.relu, a), np.maximum(a, 0))
    assert_same_bits(run(tw.clip, a, b, c), np.minimum(np.maximum(a, b), c))
    assert_same_bits(run(tw.clip, a, 5), np.maximum(a, 5))
    assert_same_bits(run(tw.clip, a, -(2**63), 100), np.minimum(a, 100))


@seeded(200)
@given(st.data(), shapes())
def test_broadcasting_and_layouts(run, random, data, shape):
    def operand():
        own = [size if data.draw(st.booleans()) else 1 for size in shape]
        values = normal(
            random,
            own[data.draw(st.integers(0, len(own) - 1)) :],
            data.draw(st.sampled_from(FLOATS)),
        )
        return data.draw(st.sampled_from(list(LAYOUTS.values())))(values)

    x, lo, hi = operand(), operand(), operand()
    y = run(tw.subtract, x, lo)
    assert y.dtype == (x.dtype if x.dtype == lo.dtype else "float32")
    assert_rounded(y, *_reference.expected("subtract", x, lo))
    assert_rounded(run(tw.clip, x, lo, hi), *_reference.expected("clip", x, lo, hi))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((5, 300, 56, 56), (300, 1, 1)),
        ((400, 257, 7, 7), (257, 1, 1)),
        ((1_600_001, 3), (3,)),
        ((1_600_001, 3), (1_600_001, 1)),
        ((1200, 4099), (4099,)),
        ((9_000_001,), ()),
    ],
)
def test_large_broadcasts(run, random, shape, other, dtype):
    a, b = normal(random, shape, dtype), normal(random, other, dtype)
    assert_same_bits(run(tw.multiply, a, b), (a.astype("float32") * b).astype(dtype))


@pytest.mark.parametrize("layout", ["misaligned", "column slice", "every other", "transposed"])
def test_in_place_in_any_layout(run, random, layout):
    x, other = (
        LAYOUTS[layout](normal(random, (300, 1001), "float16")),
        normal(random, 1001, "float16"),
    )
    placed = to_torch(x, run.device)
    assert tw.add(placed, to_torch(other, run.device), out=placed) is placed
    x += other
    assert_same_buffers(placed, x)


def test_numbers_are_float32_and_leave_the_dtype(run):
    x = np.array([3, 1000], "float16")
    assert_same_bits(
        run(tw.multiply, x, 0.1), (x.astype("float32") * np.float32(0.1)).astype("float16")
    )
    assert_same_bits(run(tw.divide, 1e5, x), np.array([33344, 100], "float16"))
    assert_same_bits(run(tw.add, x, np.float64(1)), x + 1)
    assert_same_bits(run(tw.clip, x, hi=np.int8(5)), np.array([3, 5], "float16"))


def test_unusual_numbers(run):
    large, missing = np.array([1, 2**64 - 2], "uint64"), np.array([5])
    assert run(tw.add, large, 2**63).tolist() == [2**63 + 1, 2**63 - 2]
    assert run(tw.clip, large, 2, 2**70).tolist() == [2, 2**64 - 2]
    assert run(tw.take, large, missing, fill=-1.0).tolist() == [2**64 - 1]
    assert run(tw.take, ones(1), missing, fill=torch.tensor(0.5)).tolist() == [0.5]
    assert run(tw.multiply, ones(1), 10**20) == np.float32(1e20)
    assert run(tw.copysign, ones(1, dtype="bfloat16"), -np.nan) == -1


def test_a_square_is_an_exact_product(run, random):
    (x,) = operands_of("abs", random, "float32")
    assert_same_bits(run(tw.pow, x, 2), run(tw.multiply, x, x))
    assert_same_bits(run(tw.pow, 2, np.float32([2, 3])), np.float32([4, 8]))


def test_empty_and_rank_zero(run):
    assert run(tw.add, ones(0, 256), ones(256)).shape == (0, 256)
    assert run(tw.sin, ones(3, 0)).shape == (3, 0)
    assert_same_bits(run(tw.add, ones(), ones()), np.array(2, "float32"))


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements():
    a = torch.randint(0, 256, (120_001, 36_001), dtype=torch.uint8, device="cuda")
    b = a[:, 5:6].clone()
    assert torch.equal(tw.add(a, b), a + b)


def exact_cast(value, dtype):
    """From a Python number, by the contract's words."""
    if dtype == "bool":
        return value != 0
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        if isinstance(value, int):
            return (value - info.min) % 2**info.bits + info.min
        return 0 if value != value else int(min(max(value, info.min), info.max))
    info = ml_dtypes.finfo(dtype)
    if dtype == "float8_e4m3fn":
        value = np.clip(float(value), -448, 448)
    if not 0 < abs(value) < 1e300:
        return value
    exact = Fraction(value)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    return np.copysign(float(round(exact / step) * step), float(value))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("source", REALS)
def test_cast_between_all_dtypes(run, random, source):
    # Just past a tie of float16 or bfloat16, where rounding twice would go the wrong way.
    ties = [2**a + 2 ** (a - b) + 1 for a, b in itertools.product([14, 30, 62], [4, 8, 11])]
    edges = np.array([*ties, *(2**n + d for n in (7, 8, 15, 16, 31, 32) for d in (-1, 0))])
    parts = [any_bits(random, 300, source), normal(random, 300, spread=100), edges, -edges]
    if source not in ["bool", *INTEGERS]:
        parts += [specials(source), np.array([1 + 2**-11 + 2**-40, 2.0**63, 2.0**64, -(2.0**63)])]
    x = np.concatenate([part != 0 if source == "bool" else part.astype(source) for part in parts])
    values = x.astype(source if source in INTEGERS else "float64").tolist()
    for target in REALS:
        y = run(tw.cast, x, target)
        exact = [exact_cast(value, target) for value in values]
        expected = np.array(exact, target if target in INTEGERS else "float64").astype(target)
        kept = expected == expected
        assert_same_bits(y == y, kept)
        assert_same_bits(y[kept], expected[kept])


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "int32", "int64"])
@pytest.mark.parametrize("integer", INTEGERS)
@pytest.mark.parametrize("size", [0, 5, 300, 70_000])
def test_take(run, random, size, integer, dtype):
    table = any_bits(random, 2 * size, dtype)[::2]
    near = random.integers(-2, size + 2, 2000).astype(integer)
    index = np.concatenate([near, any_bits(random, 100, integer)]).reshape(30, 70).T
    assert_same_bits(run(tw.take, table, index), *_reference.expected("take", table, index))
    assert_same_bits(
        run(tw.take, table, index, fill=9), *_reference.expected("take", table, index, 9)
    )


def test_take_stages_a_small_table(run, random):
    size = 256
    table = random.permutation(size).astype("int32")
    index = random.integers(-1, size + 1, 6_000_003, np.int32)
    assert tw.plan(tw.take, run.place(table), run.place(index)).tiling["table_on_chip"]
    assert_same_bits(run(tw.take, table, index), np.append(table, np.int32([-1, -1]))[index])


def test_plans_state_the_tier_and_the_merged_shape():
    x, channels = tw.Spec((64, 256, 56, 56), "float16"), tw.Spec((256, 1, 1), "float16")
    for target in ("cpu", "h100"):
        plan = tw.plan(tw.multiply, x, channels, target=target)
        assert (plan.shape, plan.tier, plan.tiling["hoisted_operands"]) == ((64, 256, 3136), 1, 1)
        assert tw.plan(tw.sin, x, target=target).tier == 2
        assert tw.plan(tw.gelu, x, target=target).tier == 1
        assert tw.plan(tw.gelu, x, target=target, precision="fast").tier == 1 + (target == "h100")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: tw.add(ones(2, 3), ones(4)),
            "add: b must broadcast with shape [2, 3], got shape [4]",
        ),
        (lambda: tw.clip(ones(3), ones(2, 1), ones(4, 1)), "hi must broadcast with shape [2, 3]"),
        (lambda: tw.add(ones(3), ones(3), out=ones(2, 3)), "out must have shape [3], got [2, 3]"),
        (lambda: tw.exp((x := ones(9))[1:], out=x[:-1]), "out must be x itself or not overlap it"),
        (lambda: tw.add(x := ones(3, 3), x[0], out=x), "out must be b itself or not overlap it"),
        (lambda: tw.add(x := ones(3, 3), x.T, out=x), "out must be b itself or not overlap it"),
        (lambda: tw.add(1, 2.0), "add: a or b must be a tensor, got only numbers"),
        (lambda: tw.add(ones(2), ones(2, dtype="int32")), "b must have the dtype of a, float32"),
        (lambda: tw.copysign(ones(2), ones(2, dtype="float16")), "b must have the dtype of a"),
        (
            lambda: tw.divide(ones(2, dtype="int32"), 2),
            "a must be float32, float16 or bfloat16, got int32",
        ),
        (
            lambda: tw.exp(ones(2, dtype="float64")),
            "x must be float32, float16 or bfloat16, got float64",
        ),
        (
            lambda: tw.add(ones(2, dtype="int8"), 0.5),
            "b must be a whole number that int8 holds, got 0.5",
        ),
        (
            lambda: tw.add(ones(2, dtype="int8"), 128),
            "b must be a whole number that int8 holds, got 128",
        ),
        (lambda: tw.clip(ones(2, dtype="int8"), 300), "lo must be a whole number that int8 holds"),
        (lambda: tw.ldexp(ones(2), ones(2)), "exponent must be int8, int16"),
        (lambda: tw.ldexp(ones(2), 0.5), "exponent must be a whole number"),
        (lambda: tw.gelu(ones(2), approximate="erf"), "approximate must be one of 'none', 'tanh'"),
        (lambda: tw.cast(ones(2), "complex64"), "cast: dtype must be float64"),
        (lambda: tw.take(ones(2, 2), ones(2, dtype="int32")), "table must have one axis"),
        (lambda: tw.take(ones(2), ones(2)), "index must be int8, int16"),
        (
            lambda: tw.take(x := ones(2, dtype="int32"), x.copy(), out=x),
            "out must not overlap table",
        ),
        (
            lambda: tw.take(x := ones(2, dtype="uint8"), x, fill=-2),
            "fill must be a whole number that uint8",
        ),
    ],
)
def test_errors(call, message):
    with refused(message):
        call()


def test_an_operand_is_a_number_or_a_tensor():
    with refused("add: b must be a number or a tensor, got list", TypeError):
        tw.add(ones(2), [1, 2])
