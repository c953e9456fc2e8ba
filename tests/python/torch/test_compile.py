"""The operators under torch.library and torch.compile."""

import inspect

import numpy as np
import pytest
import torch
from support import as_tuple, assert_same_bits, refused, to_numpy

import tilewright as tw
import tilewright.torch
from tilewright._ops import OPERATORS, family_of


class Maker:
    """Makes the tensors of calls whose sizes are multiples of m and n."""

    def __init__(self, device, m=6, n=10):
        self.device, self.m, self.n = device, m, n
        self.random = torch.Generator().manual_seed(m)

    def __call__(self, *shape, dtype=torch.float32):
        values = torch.rand(shape, generator=self.random) * 0.8 + 0.1
        return (values if dtype.is_floating_point else values * 99).to(self.device, dtype)

    def codes(self, *shape):
        return self(*shape, dtype=torch.int8)

    def groups(self):
        return torch.tensor([2, 0, self.m - 3], device=self.device)


def call(*args, **options):
    return args, options


def elementwise_calls(f):
    for name, function in OPERATORS.items():
        if family_of(name) == "elementwise":
            first = next(iter(inspect.signature(function).parameters))
            if first == "a":
                yield name, call(f(f.m, 1), f(f.n))
            elif name not in ("cast", "take", "ldexp"):
                yield name, call(f(f.m, f.n, dtype=torch.bfloat16) + (name == "acosh"))


def listed_calls(f):
    m, n, half = f.m, f.n, torch.float16
    x, cube = f(m, 2 * n), f(m, 3, n, dtype=half)
    a, b = f.codes(m, n), f.codes(4 * n, n).T
    block = [f.codes(4 * n, n), f(4 * n), f.codes(n, 2 * n), 0.01]
    experts = [f.codes(3, 4 * n, n), f(3, 4 * n), f.codes(3, n, 2 * n), f(3, n)]
    choices = f.codes(m, 2).int() % 4 - 1
    return [
        *elementwise_calls(f),
        ("swiglu", call(x, gate="even", clamp=7, alpha=1.702)),
        ("dequant_swiglu_quant", call(f(m, 2 * n, dtype=torch.int32), weight_scale=f(2 * n))),
        ("dequant_swiglu_quant", call(x, scale=f(n), offset=1, group_sizes=None)),
        ("dynamic_quant", call(x, smooth_scale=f(3, 2 * n), group_sizes=f.groups())),
        ("dynamic_quant", call(cube, block=4)),
        ("quantize", call(x, 0.01, f(2 * n))),
        ("dequantize", call(a, f(m, 1), dtype="bfloat16")),
        ("sum", call(a, 0)),
        ("sum", call(cube, (0, -1), keepdims=True)),
        ("mean", call(cube, axis=[1])),
        ("max", call(x)),
        ("min", call(x, ())),
        ("var", call(x, -1, correction=1)),
        ("var_mean", call(cube, (0, 2))),
        ("argmax", call(x, keepdims=True)),
        ("argmin", call(x, 0)),
        ("max_with_index", call(cube, 1)),
        ("min_with_index", call(x, None)),
        ("softmax", call(x.T, 0)),
        ("log_softmax", call(cube, precision="fast")),
        ("rms_norm", call(x, eps=1e-3)),
        ("rms_norm_with_rstd", call(cube, f(n))),
        ("layer_norm", call(cube, f(3, n), f(3, n))),
        ("batch_norm", call(cube, mean=f(3), var=f(3))),
        ("add_rms_norm", call(x, x * 2, f(2 * n))),
        ("add_rms_norm_with_rstd", call(x, x * 2, f(2 * n))),
        ("add_rms_norm_quant", call(cube, cube * 2, f(n), smooth_scale=f(n))),
        ("matmul", call(f(3, 1, m, n), f(4, n, 2 * n), bias=f(2 * n), out_dtype="float16")),
        ("matmul", call(f(n), f(3, n, m))),
        ("matmul", call(f(m, n), f(n))),
        ("quant_matmul", call(a, b, f(m), 0.5)),
        ("quant_matmul", call(a, b, out_dtype="int8", out_scale=500.0)),
        ("grouped_matmul", call(a, f.codes(3, n, 2 * n), f.groups(), b_scale=f(3, 2 * n))),
        ("grouped_matmul", call(x, f(3, 2 * n, n), f.groups())),
        ("linear", call(cube, f(2 * m, n, dtype=half), f(2 * m))),
        ("quant_mlp", call(cube, *block, out_dtype="float32")),
        ("quant_mlp", call(a, *experts, x_scale=f(m), group_sizes=f.groups())),
        ("rope", call(cube, f(m, 4), torch.arange(m, device=f.device), interleaved=True)),
        ("attention", call(f(2, m, 6, 8), f(2, n, 3, 8), f(2, n, 3, 8), sinks=f(6), window=5)),
        ("topk", call(cube, 2, 1)),
        ("moe_route", call(f(m, 8), 2, bias=f(8), groups=2, top_groups=1, scale=2.5)),
        ("moe", call(x, f(3, 4 * n, 2 * n), f(3, 2 * n, 2 * n), f(m, 2), choices)),
        ("moe_permute", call(x, choices, 3)),
        ("moe_combine", call(x, choices, f(m, 2))),
        ("index_select", call(cube, torch.arange(n, device=f.device) - 1, -1)),
        (
            "sample",
            call(x, temperature=f(m), top_k=5, top_p=0.9, seeds=torch.arange(m, device=f.device)),
        ),
        ("transpose", call(cube)),
        ("transpose", call(cube.double(), (0, -1, 1))),
        ("batch_to_space", call(f(6, m, n, 3), (2, 3))),
        ("space_to_batch", call(f(3, 2 * m, 3 * n, 5), (2, 3))),
        ("to_nz", call(f(3, 6 * m, 2 * n))),
        ("from_nz", call(f(m, 2, 3, 16, 8), (40, 11))),
        ("cast", call(x, "int32")),
        ("take", call(f(n, dtype=torch.int64), f.codes(m, 3), fill=2**60 + 1)),
        ("ldexp", call(f(n, dtype=half), f.codes(m, n) % 5)),
        ("ldexp", call(x, -3)),
        ("add", call(f(m, 1, dtype=half), f(n, dtype=torch.bfloat16))),
        ("subtract", call(3, a)),
        ("clip", call(x, 0.3, f(m, 1))),
        ("gelu", call(x, approximate="tanh")),
    ]


def calls(f):
    """An operator that isn't listed is given one matrix."""
    listed = listed_calls(f)
    others = OPERATORS.keys() - dict(listed).keys()
    return listed + [(name, call(f(f.m, f.n))) for name in sorted(others)]


NAMES = [name for name, _ in calls(Maker("cpu"))]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def assert_same(actual, expected):
    assert_same_bits(*(tuple(map(to_numpy, as_tuple(one))) for one in (actual, expected)))


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


@pytest.mark.parametrize("index", range(len(NAMES)), ids=NAMES)
def test_traces_once_for_any_sizes_and_passes_opcheck(device, index):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph  # opcheck takes it through the later stages.

    operator = OPERATORS[NAMES[index]]
    traced = compiled(lambda args, options: operator(*args, **options), backend=backend)
    for sizes in ((7, 11), (13, 17), (19, 23)):
        args, options = calls(Maker(device, *sizes))[index][1]
        assert_same(traced(args, options), operator(*args, **options))
    assert len(graphs) <= 2  # The first is for its own sizes.

    overload = getattr(torch.ops.tilewright, NAMES[index]).default
    (node,) = graphs[0].graph.find_nodes(op="call_function", target=overload)
    tensors = iter(value for value in (*args, *options.values()) if isinstance(value, torch.Tensor))
    arguments = torch.fx.map_arg(node.kwargs, lambda _: next(tensors))
    assert set(torch.library.opcheck(overload, (), dict(arguments)).values()) == {"SUCCESS"}


def test_a_block_under_inductor_with_dynamic_sizes(device):
    def block(x, residual, weight, gate_up, gate_up_scale, down, down_scale):
        codes, scale, total = tw.add_rms_norm_quant(x * 2, residual, weight, eps=1e-5)
        y = tw.quant_mlp(
            codes, gate_up, gate_up_scale, down, down_scale, x_scale=scale, out_dtype=x.dtype
        )
        return tw.dynamic_quant(y + total, dtype=torch.float8_e4m3fn)

    f = Maker(device)
    weights = [f(64), *tw.dynamic_quant(f(96, 64) - 0.5), *tw.dynamic_quant(f(64, 48) - 0.5)]
    traced = compiled(block, backend="inductor", dynamic=True)
    for rows, stance in ((5, "default"), (9, "fail_on_recompile"), (300, "fail_on_recompile")):
        inputs = f(rows, 64), f(rows, 64), *weights
        with torch.compiler.set_stance(stance):
            assert_same(traced(*inputs), block(*inputs))


def test_sizes_as_arguments():
    def round_trip(x):
        return tw.multiply(tw.from_nz(tw.to_nz(x), x.shape), x.shape[0])

    traced = compiled(round_trip, dynamic=True)
    for rows, stance in ((40, "default"), (70, "fail_on_recompile")):
        x = torch.rand(rows, 21)
        with torch.compiler.set_stance(stance):
            assert_same(traced(x), x * rows)


def test_sizes_that_depend_on_data():
    def chosen(x):
        return tw.dynamic_quant(tw.swiglu(x[x[:, 0] > 0.5]))

    x = Maker("cpu")(20, 8)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_same(compiled(chosen)(x), chosen(x))


def test_out_in_a_graph():
    def in_place(x, residual, codes):
        y, _, total = tw.add_rms_norm_quant(x, residual, x[0], out=(None, None, residual))
        static = tw.dequant_swiglu_quant(x, scale=0.01, out=codes)
        return y, total, static[0], tw.exp(x, out=x)

    inputs = [torch.rand(4, 8), torch.rand(4, 8), torch.empty(4, 4, dtype=torch.int8)]
    copies = [one.clone() for one in inputs]
    assert_same(compiled(in_place)(*inputs), in_place(*copies))
    assert_same(tuple(inputs), tuple(copies))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tw.swiglu(x), "swiglu: x must have"),
        (lambda x: tw.sum(x, 2), "sum: axis must be from -2 to 1"),
        (lambda x: tw.dynamic_quant(x, dtype="int4"), "has no dtype int4"),
        (lambda x: tw.exp(x, out=x.half()), "exp: out must"),
    ],
)
def test_bad_arguments_in_a_graph(function, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(function)(torch.ones(2, 3))


def test_numpy_arguments_run_outside_the_graph():
    traced = compiled(lambda x: tw.add(x, np.float32(2)), fullgraph=False)
    assert traced(torch.ones(1)).tolist() == [3]
    assert isinstance(traced(np.ones(1, np.float32)), np.ndarray)


def test_strict_export():
    layer, x = tilewright.torch.QuantLinear.from_float(torch.nn.Linear(8, 4)), torch.rand(3, 8)
    assert_same(torch.export.export(layer, (x,), strict=True).module()(x), layer(x))


def test_meta_tensors():
    y, scale = torch.ops.tilewright.dynamic_quant(torch.empty(3, 300, device="meta"), block=128)
    assert (y.dtype, scale.shape, scale.device.type) == (torch.int8, (3, 3), "meta")


def test_eager_calls_skip_the_dispatcher():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        tw.exp(torch.ones(3))
        torch.ops.tilewright.log(torch.ones(3))
    names = {event.name for event in profile.events()}
    assert {name for name in names if "tilewright" in name} == {"tilewright::log"}


@pytest.mark.parametrize("way", ["eager", "dispatcher", "compiled"])
def test_a_gradient_is_never_lost_silently(way):
    def run(name, *args):
        if way == "dispatcher":
            return getattr(torch.ops.tilewright, name)(*args)
        operator = OPERATORS[name]
        return (operator if way == "eager" else compiled(lambda *a: operator(*a)))(*args)

    x, weight = torch.ones(2, 4), torch.nn.Parameter(torch.ones(4))
    error = RuntimeError if way == "compiled" else tw.ArgumentError
    with refused("rms_norm: weight requires a gradient, which would be lost", error):
        run("rms_norm", x, weight)
    with refused("quantize: x requires a gradient", error):
        run("quantize", weight, x[0])
    assert run("argmax", weight) == 0  # An index has none to lose.
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not run("rms_norm", x, weight).requires_grad


def test_a_frozen_step_inside_a_training_graph():
    def loss(x, weight):
        with torch.no_grad():
            target = tw.rms_norm(x, weight)
        return (target * weight).sum()

    x, weight = torch.ones(2, 4), torch.nn.Parameter(torch.full((4,), 3.0))
    compiled(loss, backend="inductor")(x, weight).backward()
    assert torch.allclose(weight.grad, torch.full((4,), 6.0))
