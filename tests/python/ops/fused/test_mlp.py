import numpy as np
import pytest
import torch
from support import (
    FLOATS,
    GPT_OSS,
    assert_same_bits,
    codes,
    normal,
    ones,
    positive,
    refused,
    to_numpy,
    to_torch,
)

import tilewright as tw


def weights(random, hidden, inner, groups=()):
    """Scales that bring the gates to the order of 1."""
    size = 1 / (100 * max(hidden, 1) ** 0.5)
    return {
        "gate_up": codes(random, (*groups, 2 * inner, hidden)),
        "gate_up_scale": positive(random, (*groups, 2 * inner), size=size),
        "down": codes(random, (*groups, hidden, inner)),
        "down_scale": positive(random, (*groups, hidden), "bfloat16", size),
    }


def in_steps(
    x, gate_up, gate_up_scale, down, down_scale, gate_up_bias=None, down_bias=None, **options
):
    """The separate operators, on the CPU."""
    sizes = options.get("group_sizes")
    product, groups = (tw.quant_matmul, ()) if sizes is None else (tw.grouped_matmul, (sizes,))
    q, scale = tw.dynamic_quant(x)
    sums = product(q, gate_up.mT, *groups, out_dtype="int32")
    q, scale = tw.dequant_swiglu_quant(
        sums, weight_scale=gate_up_scale, activation_scale=scale, bias=gate_up_bias, **options
    )
    return product(
        q, down.mT, *groups, a_scale=scale, b_scale=down_scale, bias=down_bias, out_dtype=x.dtype
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "inner"), [((1, 512), 1408), ((2, 150, 264), 1000), ((5, 77), 33), ((64,), 8)]
)
@pytest.mark.parametrize("options", [{}, GPT_OSS, {"gate": "second", "activation": "gelu"}])
def test_has_the_bits_of_the_separate_operators(run, random, dtype, shape, inner, options):
    x = normal(random, shape, dtype)
    arguments = weights(random, shape[-1], inner) | options
    if options:
        bias = (
            normal(random, 2 * inner)
            if "clamp" in options
            else random.integers(-9999, 9999, 2 * inner, np.int32)
        )
        arguments |= {
            "gate_up_bias": bias,
            "down_bias": normal(random, shape[-1]),
            "smooth_scale": positive(random, inner),
        }
    assert_same_bits(run.check(tw.quant_mlp, x, **arguments), in_steps(x, **arguments))


@pytest.mark.parametrize(("m", "cluster_rows"), [(121, 1), (257, 2)])
def test_a_gate_in_clusters_of_four(run, random, m, cluster_rows):
    x, arguments = normal(random, (m, 1024), "bfloat16"), weights(random, 1024, 7000)
    tiling = tw.plan(tw.quant_mlp, x, **arguments, target="h100").tiling
    assert (tiling["gate_up.cluster"], tiling["gate_up.cluster_rows"]) == (4, cluster_rows)
    assert_same_bits(run(tw.quant_mlp, x, **arguments), in_steps(x, **arguments))


@pytest.mark.parametrize("sizes", [[16, 0, 16], [300, 1, 0, 70]], ids=str)
def test_groups(run, random, sizes):
    x = normal(random, (sum(sizes) + 9, 128), "bfloat16")
    x[-9:] = np.nan
    arguments = weights(random, 128, 200, (len(sizes),)) | {
        "group_sizes": np.array(sizes),
        "smooth_scale": positive(random, (len(sizes), 200)),
        "down_bias": normal(random, (len(sizes), 128)),
    }
    result = run.check(tw.quant_mlp, x, **arguments)
    assert_same_bits(result, in_steps(x, **arguments))
    assert not result[-9:].view("u1").any()


def test_takes_what_the_quantizers_give(run, random):
    x, residual = normal(random, (2, 300, 256), "bfloat16")
    q, scale, _ = tw.add_rms_norm_quant(x, residual, ones(256))
    parameters = [
        one
        for shape in ((1024, 256), (256, 512))
        for one in tw.dynamic_quant(normal(random, shape, spread=0.05))
    ]
    whole = run.check(tw.quant_mlp, q, *parameters, x_scale=scale)
    assert whole.dtype == "bfloat16"
    assert_same_bits(run(tw.quant_mlp, q[7:8], *parameters, x_scale=scale[7:8]), whole[7:8])


def test_a_row_of_nan_or_zeros_affects_no_other(run, random):
    x, arguments = normal(random, (4, 64)), weights(random, 64, 48)
    clean = run(tw.quant_mlp, x, **arguments)
    x[1, 5], x[2] = np.nan, 0
    result = run(tw.quant_mlp, x, **arguments)
    assert_same_bits(result[::3], clean[::3])
    assert np.isnan(result[1]).all()
    assert not result[2].any()


@pytest.mark.parametrize(("rows", "hidden", "inner"), [(0, 256, 64), (3, 0, 64), (3, 32, 0)])
def test_empty_axes(run, random, rows, hidden, inner):
    result = run(tw.quant_mlp, ones(rows, hidden), **weights(random, hidden, inner))
    assert_same_bits(result, np.zeros((rows, hidden), np.float32))


def test_hopper_keeps_the_sums_out_of_memory():
    specs = [tw.Spec((28672, 4096), "int8"), 1, tw.Spec((4096, 14336), "int8"), 1]
    plan = tw.plan(tw.quant_mlp, tw.Spec((2048, 4096), "int8"), *specs, x_scale=1, target="h100")
    assert (plan.strategy, plan.tier, plan.shape) == ("gate_in_product", 1, (2048, 4096, 14336))
    assert plan.workspace < 2048 * 28672 * 4


@pytest.mark.gpu
def test_graph_replay_with_new_inputs(random):
    arguments = {"x": normal(random, (40, 128)), "group_sizes": np.array([40, 0])} | weights(
        random, 128, 256, (2,)
    )
    placed = {name: to_torch(value, "cuda") for name, value in arguments.items()}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tw.quant_mlp(**placed)
    for name, value in {"x": normal(random, (40, 128)), "group_sizes": np.array([3, 30])}.items():
        arguments[name] = value
        placed[name].copy_(torch.from_numpy(value))
    graph.replay()
    assert_same_bits(to_numpy(result), tw.quant_mlp(**arguments))


X = ones(4, 16)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": ones()}, "x must have at least one axis"),
        ({"x": ones(4, 16, dtype="int8")}, "x_scale must be given if and only if x is int8"),
        ({"x_scale": 1}, "x_scale must be given if and only if x is int8"),
        ({"gate_up": ones(16, 24, dtype="int8")}, "gate_up must have shape [2I, 16]"),
        ({"gate_up": ones(23, 16, dtype="int8")}, "gate_up must have shape [2I, 16]"),
        ({"gate_up": ones(24, 16)}, "gate_up must be int8"),
        ({"down": ones(12, 16, dtype="int8")}, "down must have shape [16, 12]"),
        ({"gate_up_scale": ones(12)}, "gate_up_scale must have one value for each column, as [24]"),
        ({"down_bias": ones(12)}, "down_bias must have one value for each column, as [16]"),
        ({"smooth_scale": ones(16)}, "smooth_scale must have shape [12]"),
        ({"group_sizes": np.array([2, 2])}, "gate_up must have shape [2, 2I, 16]"),
        ({"gate_up": ones(2, 24, 16, dtype="int8")}, "group_sizes must be given"),
        ({"out_dtype": "int8"}, "out_dtype must be float32"),
        ({"clamp": -1}, "clamp must be positive"),
        ({"out": X}, "out must not overlap x"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(random, changes, message):
    with refused(f"quant_mlp: {message}"):
        tw.quant_mlp(**{"x": X} | weights(random, 16, 12) | changes)
