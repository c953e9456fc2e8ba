"""QuantLinear, QuantMLP and RMSNorm."""

import copy

import pytest
import torch
from support import refused
from torch import nn

import tilewright as tw
from tilewright.torch import QuantLinear, QuantMLP, RMSNorm


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()


def experts(count=4, hidden=256, inner=384):
    """A block, and the float64 function of its rows and one expert that it stands for."""
    first, bias = torch.randn(count, 2 * inner, hidden) / 16, torch.randn(count, 2 * inner)
    second = torch.randn(count, hidden, inner) / 20
    block = QuantMLP(
        QuantLinear.from_weight(first, bias, smooth_scale=torch.rand(count, hidden) + 0.5),
        QuantLinear.from_weight(second, smooth_scale=torch.rand(count, inner) + 0.5),
    )

    def exact(x, expert):
        gate, term = (x.double() @ first[expert].double().T + bias[expert]).chunk(2, -1)
        return (gate * gate.sigmoid() * term) @ second[expert].double().T

    return block, exact


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (0,)])
def test_linear_follows_its_formula(device, dtype, shape):
    linear, smooth = nn.Linear(200, 70, device=device), torch.rand(200, device=device) + 0.5
    layer = QuantLinear.from_float(linear, smooth_scale=smooth)
    weight = layer.codes * layer.scale[:, None].double() * smooth
    assert ((weight - linear.weight).abs() <= 0.501 * layer.scale[:, None] * smooth).all()
    x = torch.randn(*shape, 200, device=device, dtype=dtype)
    codes, scale = tw.dynamic_quant(x, smooth_scale=smooth)
    expected = (codes * scale.double() / smooth) @ weight.T + linear.bias
    y = layer(x)
    assert y.dtype == dtype
    assert tw.compare(y, expected, atol=1e-6)


def test_each_group_has_its_own_expert(device):
    block, exact = experts()
    x, sizes = torch.randn(40, 256), [7, 0, 20, 10]
    inputs = x.to(device), torch.tensor(sizes, device=device)
    y = block.to(device)(*inputs).cpu()
    expected = torch.cat([exact(rows, expert) for expert, rows in enumerate(x[:37].split(sizes))])
    assert relative_error(y[:37], expected) < 0.03  # Four roundings to 8 bits.
    assert not y[37:].any()
    by_steps = block.down(tw.swiglu(block.gate_up(*inputs)), inputs[1])
    assert torch.equal(by_steps.cpu(), y)


def test_a_change_of_dtype_leaves_the_scales_alone():
    model = nn.Sequential(RMSNorm(64), QuantLinear.from_float(nn.Linear(64, 8)))
    before = copy.deepcopy(model[1].state_dict())
    model.bfloat16()
    torch.testing.assert_close(model[1].state_dict(), before, rtol=0, atol=0)
    assert model[0].weight.dtype == model(torch.ones(64).bfloat16()).dtype == torch.bfloat16


def test_an_empty_layer_takes_a_state():
    layer, empty = QuantLinear.from_float(nn.Linear(64, 8)), QuantLinear(64, 8)
    empty.load_state_dict(layer.state_dict())
    x = torch.randn(3, 64)
    assert torch.equal(empty(x), layer(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: QuantLinear.from_weight(torch.ones(3)), "weight must be [N, K] or [G, N, K]"),
        (lambda: QuantLinear.from_weight(torch.ones(2, 3) / 0), "weight must be finite"),
        (lambda: QuantLinear.from_weight(torch.ones(2, 3), torch.ones(3)), "bias must be [2]"),
        (
            lambda: QuantLinear.from_weight(torch.ones(2, 3), smooth_scale=torch.zeros(3)),
            "smooth_scale must be positive",
        ),
        (lambda: QuantLinear(3, 2, groups=2)(torch.ones(1, 3)), "group_sizes must be given"),
        (lambda: QuantMLP(QuantLinear(4, 6), QuantLinear(6, 4)), "gate_up must go from H to 2I"),
        (
            lambda: QuantMLP(QuantLinear(4, 6), QuantLinear(3, 4), activation="relu"),
            "activation must be one of",
        ),
        (lambda: RMSNorm(3)(torch.ones(3, requires_grad=True)), "x requires a gradient"),
    ],
)
def test_bad_arguments(make, message):
    with refused(message):
        make()


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [16, 700])
def test_a_graph_replays_with_other_inputs_and_group_sizes(rows):
    on_cpu = experts()[0]
    block = copy.deepcopy(on_cpu).cuda()
    x = torch.zeros(rows, 256, dtype=torch.bfloat16, device="cuda")
    sizes = torch.tensor([rows, 0, 0, 0], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = block(x, sizes)
    for counts in ([rows // 4] * 4, [0, 1, rows - 6, 5], [0, 0, 0, rows], [3, 0, 2, 0], [0] * 4):
        inputs = torch.randn(rows, 256).bfloat16(), torch.tensor(counts)
        x.copy_(inputs[0])
        sizes.copy_(inputs[1])
        graph.replay()
        assert torch.equal(y.cpu(), on_cpu(*inputs))


@pytest.mark.gpu
def test_a_side_stream_keeps_its_order():
    on_cpu = experts()[0]
    block = copy.deepcopy(on_cpu).cuda()
    inputs = torch.randn(300, 256), torch.tensor([100, 0, 150, 50])
    source, sizes = (one.cuda() for one in inputs)
    x = torch.zeros_like(source)
    block(x, sizes)  # Loading a kernel would wait for the stream.
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000_000)  # On any other stream, the block would still read zeros.
        y = block(x.copy_(source), sizes)
        assert not side.query()
    side.synchronize()
    assert torch.equal(y.cpu(), on_cpu(*inputs))
