"""matmul, quant_matmul and grouped_matmul. tests/cpp/strategy_test.cpp forces every strategy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FLOATS,
    LAYOUTS,
    Runner,
    assert_same_bits,
    codes,
    normal,
    ones,
    positive,
    refused,
    seeded,
    to_numpy,
    to_torch,
)

import tilewright as tw

SIZES = st.integers(1, 40) | st.sampled_from([64, 65, 128, 200, 256, 264, 777])
SHAPES = [(1, 520, 1000), (3, 64, 77), (33, 1000, 256), (300, 520, 264), (20, 24, 9000)]


def factors(random, m, n, k, dtype, leading=()):
    """`b` is the transpose of a weight."""
    make = codes if dtype == "int8" else lambda random, shape: normal(random, shape, dtype, 0.5)
    return make(random, (m, k)), make(random, (*leading, n, k)).mT


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("precision", ["strict", "fast"])
def test_matmul(run, random, dtype, shape, precision):
    a, b = factors(random, *shape, dtype)
    terms = {"bias": normal(random, shape[1], "float16"), "add": normal(random, shape[:2], dtype)}
    assert run.check(tw.matmul, a, b, precision=precision).dtype == dtype
    run.check(tw.matmul, a, b.copy(), **terms, precision=precision)
    assert run.check(tw.matmul, a, b, **terms, out_dtype="float32").dtype == "float32"


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("shape", [*SHAPES, (7, 70, 33), (17, 130, 1100), (70, 64, 50)], ids=str)
def test_fast_bfloat16_on_every_instruction_set(random, shape):
    run = Runner("cpu")
    a, b = factors(random, *shape, "bfloat16")
    for stored in (b, b.copy()):
        run.check(tw.matmul, a, stored, out_dtype="float32", precision="fast")
    weight = tw.pack_weight(b.T)
    run.check(tw.linear, a, weight, out_dtype="float32", precision="fast")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [
        (999, 2, 2, 2),
        (37, 2, 3, 333),
        (50, 9, 17, 30),
        (7, 300, 3, 3),
        (1, 20_001, 1, 5),
        (3, 5, 700, 8),
    ],
)
def test_narrow_products_have_the_bits_of_wide_ones(run, random, dtype, batch, m, n, k):
    a, wide = normal(random, (batch, m, k), dtype), normal(random, (batch, k, 1100), dtype)
    bias = normal(random, 1100)
    assert tw.plan(tw.matmul, a, wide[..., :n], target="cpu").strategy == "narrow"
    for b in (wide[..., :n], wide[..., :n].mT.copy().mT):
        assert_same_bits(run(tw.matmul, a, b), run(tw.matmul, a, wide)[..., :n])
        assert_same_bits(
            run(tw.matmul, a, b, bias=bias[:n]), run(tw.matmul, a, wide, bias=bias)[..., :n]
        )


@seeded(120)
@given(data=st.data())
def test_batches_and_layouts(run, random, data):
    """Whole numbers sum exactly in any order, so every element must be equal."""
    m, n, k = (data.draw(SIZES) for _ in range(3))
    dtype = data.draw(st.sampled_from([*FLOATS, "int8"]))
    batches = data.draw(st.lists(st.integers(1, 3), max_size=3 if m * n * k < 1e6 else 0))

    def operand(*shape):
        own = [data.draw(st.sampled_from([1, size])) for size in batches]
        own = own[data.draw(st.integers(0, len(own))) :]
        values = random.integers(-8, 9, (*own, *shape)).astype(dtype)
        return data.draw(st.sampled_from(list(LAYOUTS.values())))(values)

    a, b = operand(m, k), operand(n, k).mT if data.draw(st.booleans()) else operand(k, n)
    if dtype == "int8":
        result = run(tw.quant_matmul, a, b, out_dtype="int32")
    else:
        result = run(tw.matmul, a, b, out_dtype="float32")
    np.testing.assert_array_equal(
        result, (a.astype("f8") @ b.astype("f8")).astype(result.dtype), strict=True
    )


@pytest.mark.parametrize("shapes", [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,))], ids=str)
def test_vectors_follow_numpy(run, random, shapes):
    a, b = (normal(random, shape) for shape in shapes)
    assert run.check(tw.matmul, a, b).shape == np.shape(a @ b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("n", "k"), [(1096, 712), (40, 8300), (2, 5000), (1, 13001)])
def test_a_rows_bits_depend_on_no_other_row(run, random, threads, dtype, n, k):
    a, b = factors(random, 1100, n, k, dtype)
    whole = run(tw.matmul, a, b, out_dtype="float32")
    for count, rows in enumerate([1, 2, 3, 4, 17, 48, 65, 129, 300]):
        threads(1 + count % 4)
        weights = b.copy() if count % 2 else b
        assert_same_bits(run(tw.matmul, a[-rows:], weights, out_dtype="float32"), whole[-rows:])
    rounded = run(tw.matmul, a, b)
    assert_same_bits(rounded, whole.astype(dtype))
    assert_same_bits(run(tw.grouped_matmul, a, np.stack([b, b]), np.array([5, 1095])), rounded)


def test_a_sum_that_underflows_is_positive_zero(run):
    tiny = np.full((1, 32), 1e-30, np.float32)
    assert_same_bits(run(tw.matmul, tiny, -tiny.T), np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_stays_in_its_row_and_column(run, random, dtype):
    a, b = factors(random, 70, 72, 100, dtype)
    a[3, 99], b[0, 70] = np.nan, np.inf
    spoiled = ~np.isfinite(run.check(tw.matmul, a, b).astype("f4"))
    assert spoiled.sum() == 70 + 72 - 1


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("out_dtype", [*FLOATS, "int8", "int32"])
def test_quant_matmul(run, random, shape, out_dtype):
    m, n, _ = shape
    a, b = factors(random, *shape, "int8")
    options = {"out_dtype": out_dtype, "bias": random.integers(-9999, 9999, n, np.int32)}
    if out_dtype != "int32":
        options |= {
            "a_scale": positive(random, m, size=0.01),
            "b_scale": positive(random, n, "bfloat16", 0.01),
        }
    if out_dtype == "int8":
        options |= {"out_scale": positive(random, n, size=0.3), "out_offset": 3}
    assert_same_bits(
        run.check(tw.quant_matmul, a, b, **options), tw.quant_matmul(a, b.copy(), **options)
    )
    if out_dtype != "int32":
        run.check(tw.quant_matmul, a, b, **options | {"bias": normal(random, n, spread=30)})


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1), (6,), (6, 1), (3,), (3, 1), (1,), ()])
def test_row_scales_of_a_batch(run, random, shape):
    run.check(
        tw.quant_matmul,
        codes(random, (2, 3, 16)),
        codes(random, (16, 5)),
        positive(random, shape),
        0.5,
    )


def test_takes_the_scales_that_dynamic_quant_gives(run, random):
    (a, a_scale), (w, w_scale) = (
        tw.dynamic_quant(normal(random, shape)) for shape in ((9, 32), (2, 32, 32))
    )
    grouped = run.check(
        tw.grouped_matmul, a, w.mT, np.array([0, 9]), a_scale=a_scale, b_scale=w_scale
    )
    assert_same_bits(run.check(tw.quant_matmul, a, w[1].T, a_scale, w_scale[1]), grouped)
    assert_same_bits(run.check(tw.quant_matmul, a, w[1, 0], a_scale, w_scale[1, 0]), grouped[:, 0])


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(("left", "right"), [(127, 127), (-128, -128), (-128, 127), (127, -128)])
def test_int8_never_saturates(run, rows, left, right):
    for k in (64, 131_071):
        a, b = np.full((rows, k), left, np.int8), np.full((64, k), right, np.int8).T
        assert (run(tw.quant_matmul, a, b, out_dtype="int32") == k * left * right).all()


@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
@pytest.mark.parametrize("sizes", [[16, 0, 16], [0, 700, 1, 65, 0], [1, 0, 2] * 30, []], ids=len)
def test_grouped_matmul(run, random, dtype, sizes):
    """The rows after the groups hold NaN."""
    rows = sum(sizes)
    a, b = factors(random, rows + 70, 264, 136, dtype, (len(sizes),))
    options = {"bias": normal(random, (len(sizes), 264))}
    if dtype == "int8":
        options |= {
            "a_scale": positive(random, rows + 70),
            "b_scale": positive(random, (len(sizes), 264)),
        }
    options.get("a_scale", a)[rows:] = np.nan
    result = run.check(tw.grouped_matmul, a, b, np.array(sizes, np.int32), **options)
    assert result.dtype == ("bfloat16" if dtype == "int8" else dtype)
    assert not result[rows:].view("u1").any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_empty_axes(run, random, dtype):
    bias = normal(random, 5, dtype)
    assert_same_bits(
        run(tw.matmul, ones(3, 0, dtype=dtype), ones(0, 5, dtype=dtype), bias=bias),
        np.tile(bias, (3, 1)),
    )
    a, b = ones(3, 0, dtype="int8"), ones(0, 5, dtype="int8")
    assert_same_bits(
        run(tw.quant_matmul, a, b, 2, 2, bias=bias, out_dtype=dtype), np.tile(bias, (3, 1))
    )
    for a, b in [((0, 256), (256, 8)), ((4, 8), (8, 0)), ((0, 4, 8), (8, 2)), ((4, 8), (0, 8, 2))]:
        assert (
            run(tw.matmul, ones(*a, dtype=dtype), ones(*b, dtype=dtype)).shape
            == (ones(*a) @ ones(*b)).shape
        )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_output(run, random, layout):
    a, b = factors(random, 200, 136, 64, "bfloat16", (2,))
    sizes = np.array([150, 40])
    out = run.place(LAYOUTS[layout](ones(200, 136, dtype="bfloat16")))
    tw.grouped_matmul(*map(run.place, (a, b, sizes)), out=out)
    assert_same_bits(to_numpy(out), run(tw.grouped_matmul, a, b, sizes))


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [[2, 3, 6], [-5, 2, 2**62]])
def test_bad_group_sizes_stay_in_bounds(sizes):
    a, b, buffer = (
        torch.ones(shape, device="cuda").half() for shape in ((6, 8), (3, 8, 8), (20, 8))
    )
    tw.grouped_matmul(a, b, torch.tensor(sizes, device="cuda"), out=buffer[7:13])
    assert buffer[:, 0].tolist() == [1] * 7 + [8] * 6 + [1] * 7


@pytest.mark.gpu
def test_graph_replay_with_new_group_sizes(random):
    """Enough tiles that blocks draw them from a counter."""
    a, b = factors(random, 9000, 2048, 64, "int8", (9,))
    sizes = torch.full((9,), 1000, device="cuda")
    placed, graph = (to_torch(a, "cuda"), to_torch(b, "cuda")), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tw.grouped_matmul(*placed, sizes)
    for counts in ([1000] * 9, [0, 5000, 1, 33, 0, 700, 257, 2, 90]):
        sizes.copy_(torch.tensor(counts))
        graph.replay()
        assert_same_bits(to_numpy(result), tw.grouped_matmul(a, b, np.array(counts)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize("n", [4096, 6000, 17000])
def test_every_height_of_tile_and_of_last_box(random, dtype, n):
    a, b = (to_torch(factor, "cuda") for factor in factors(random, 1100, n, 1024, dtype))
    multiply = tw.matmul if dtype == "bfloat16" else lambda x, y: tw.quant_matmul(x, y, 1.0, 1.0)
    expected = torch.cat([multiply(rows, b) for rows in a.split(16)])
    for m in range(17, 1100, 7):
        assert torch.equal(multiply(a[:m], b), expected[:m]), m


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_offsets_beyond_32_bits(dtype):
    a, b = (torch.ones(shape, dtype=dtype, device="cuda") for shape in ((70_000, 64), (64, 65536)))
    result = tw.matmul(a, b)
    assert result.min() == result.max() == 64
    assert tw.matmul(result, b.T).eq(64 * 65536).all()


def plan(m, n, k, dtype="bfloat16", target="h100", batch=(), **options):
    op = tw.quant_matmul if dtype == "int8" else tw.matmul
    weight = np.lib.stride_tricks.as_strided(
        ones(16, dtype=dtype), (n, k), np.array([k, 1]) * np.dtype(dtype).itemsize
    )
    return tw.plan(op, tw.Spec((*batch, m, k), dtype), weight.T, target=target, **options)


@pytest.mark.parametrize(
    ("shape", "dtype", "on_h100", "on_cpu"),
    [
        ((4096, 4096, 4096), "bfloat16", "wgmma", "packed"),
        ((1, 28672, 4096), "int8", "wgmma_small_m", "matrix_vector"),
        ((4096, 4096, 4096), "float32", "fma", "packed"),
        ((2, 3, 1000), "float32", "fma", "dots"),
        (
            (60, 64, 131072),
            "bfloat16",
            "wgmma_small_m+split_k_workspace",
            "packed+split_k_workspace",
        ),
        ((65536, 128, 8192), "bfloat16", "wgmma+split_k_in_order", "packed+split_k_in_order"),
    ],
)
def test_strategies(threads, shape, dtype, on_h100, on_cpu):
    threads(4)
    assert plan(*shape, dtype).strategy == on_h100
    assert plan(*shape, dtype, "cpu").strategy == on_cpu


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_four_blocks_share_a_where_the_last_ones_hang_over(run, random, dtype):
    assert plan(90, 4000, 2048, dtype).tiling["cluster"] == 4
    op = tw.quant_matmul if dtype == "int8" else tw.matmul
    a, b = factors(random, 90, 4000, 2048, dtype)
    last_rows = run.check(op, a[-3:], b)
    whole = run(op, a, b)
    assert_same_bits(whole[-3:], last_rows)
    assert_same_bits(
        whole[:-3], np.vstack([run(op, part, b) for part in np.array_split(a[:-3], 5)])
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
@pytest.mark.parametrize("shape", [(8192, 8192, 8192), (16384, 4096, 14336)])
def test_large_products_take_the_tiling_that_reads_least(shape, dtype):
    tiling = plan(*shape, dtype).tiling
    fields = ("tile_rows", "tile_columns", "cluster", "cluster_rows")
    assert [tiling[field] for field in fields] == [256, 128, 2, 1]


def test_plans():
    assert plan(100, 256, 512, batch=(4, 3)).shape == (1, 1200, 256, 512)
    assert plan(1, 256, 512, batch=(7,)).shape == (1, 7, 256, 512)
    assert plan(2, 256, 512, batch=(64,), add=tw.Spec((2, 256), "float32")).shape[:2] == (2, 64)
    assert plan(4096, 1, 4096, target="cpu").strategy.startswith("matrix_vector")
    assert plan(10**6, 128, 128).tiling["resident"]
    assert plan(4096, 4096, 4096).workspace == 0
    assert "a is first copied" in plan(64, 64, 1001).reason
    assert [plan(8, 8, 8, dtype).tier for dtype in ("int8", "float32", "float16")] == [1, 1, 2]
    assert plan(8, 8, 8, "float32", precision="fast").tier == 2


def int8(*shape):
    return ones(*shape, dtype="int8")


SQUARE, SIZES_OF_TWO = ones(4, 4), np.array([1, 3])


@pytest.mark.parametrize(
    ("op", "args", "options", "message"),
    [
        (tw.matmul, (ones(2, 3), ones(4, 5)), {}, "matmul: b must be [..., K, N] with K = 3"),
        (
            tw.matmul,
            (ones(2, 4, 4), ones(6, 4, 4)),
            {},
            "batch axes that broadcast with those of a, [2], got [6]",
        ),
        (tw.matmul, (ones(), SQUARE), {}, "a must have at least one axis"),
        (tw.matmul, (SQUARE, ones(4, 4, dtype="f2")), {}, "b must have the dtype of a, float32"),
        (tw.matmul, (int8(4, 4), int8(4, 4)), {}, "a must be float32, float16 or bfloat16"),
        (tw.matmul, (SQUARE, ones(4, 4)), {"out": SQUARE}, "out must not overlap a"),
        (tw.matmul, (ones(4, 4), ones(4, 4)), {"add": SQUARE, "out": SQUARE}, "not overlap add"),
        (
            tw.matmul,
            (SQUARE, SQUARE),
            {"bias": ones(4, 1)},
            "bias must have one value for each column",
        ),
        (tw.matmul, (SQUARE, SQUARE), {"add": ones(2, 4, 4)}, "add must broadcast to [4, 4]"),
        (tw.matmul, (SQUARE, SQUARE), {"out_dtype": "int8"}, "out_dtype must be float32"),
        (
            tw.quant_matmul,
            (int8(1, 2**17), int8(2**17, 1)),
            {},
            "no int32 sum can overflow, got K = 131072",
        ),
        (
            tw.quant_matmul,
            (int8(2, 4), int8(4, 3), ones(3)),
            {},
            "a_scale must have one value for each row, as [2] or [2, 1]",
        ),
        (
            tw.quant_matmul,
            (int8(2, 4), int8(4, 3), 1, ones(2)),
            {},
            "b_scale must have one value for each column",
        ),
        (
            tw.quant_matmul,
            (int8(2, 4), int8(4, 3), 1),
            {"out_dtype": "int32"},
            "a_scale must be absent",
        ),
        (
            tw.quant_matmul,
            (int8(2, 4), int8(4, 3)),
            {"out_dtype": "int32", "bias": ones(3)},
            "bias must be int32",
        ),
        (
            tw.quant_matmul,
            (int8(2, 4), int8(4, 3)),
            {"out_dtype": "int8"},
            "out_scale must be given",
        ),
        (tw.quant_matmul, (int8(2, 4), int8(4, 3)), {"out_scale": 2}, "out_dtype must be int8"),
        (
            tw.grouped_matmul,
            (SQUARE, ones(3, 4, 4), SIZES_OF_TWO),
            {},
            "a matrix for each of the 2 group_sizes",
        ),
        (
            tw.grouped_matmul,
            (ones(2, 2, 4), ones(2, 4, 4), SIZES_OF_TWO),
            {},
            "a must have two axes",
        ),
        (
            tw.grouped_matmul,
            (SQUARE, ones(2, 4, 4), np.array([1, 4])),
            {},
            "not cumulative offsets",
        ),
        (
            tw.grouped_matmul,
            (SQUARE, ones(2, 4, 4), SIZES_OF_TWO),
            {"b_scale": 1},
            "a must be int8",
        ),
        (
            tw.grouped_matmul,
            (SQUARE, ones(2, 4, 4), SIZES_OF_TWO),
            {"bias": ones(3, 4)},
            "bias must have shape [2, 4] or [4]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(op, args, options, message):
    with refused(message):
        op(*args, **options)
    assert (SQUARE == 1).all()
