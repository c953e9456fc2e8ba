"""Python numbers that change between the calls of a compiled function."""

import uuid

import pytest
import torch
from support import as_tuple
from torch._dynamo.utils import counters

import tilewright as tw
import tilewright.torch
from tilewright import npu


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_a_scale_is_never_stale_with_a_cold_or_a_warm_cache(device):
    x = torch.tensor([30.0], device=device)
    with torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex):
        for dynamic, scales in ((None, (1.0, 2.0, 3.0)), (True, (3.0, 2.0))):
            torch.compiler.reset()
            counters.clear()
            traced = torch.compile(lambda x, s: tw.quantize(x, s) * s, dynamic=dynamic)
            assert [traced(x, s).item() for s in scales] == [30] * len(scales)
    assert counters["aot_autograd"]["autograd_cache_hit"] == 2


def with_graph_cache():
    """A back end that, like PyTorch's cache, reuses a graph's numbers wherever its text recurs."""
    numbers = {}

    def backend(graph, _inputs):
        def run(*inputs):
            first = numbers.setdefault(graph.code, inputs)
            is_float = [getattr(one, "dtype", None) == torch.float64 for one in inputs]
            return graph(
                *(a if old else b for a, b, old in zip(first, inputs, is_float, strict=True))
            )

        return run

    return backend


CALLS = {
    "scale": lambda x, s: tw.dequantize(x.char(), s),
    "offset": lambda x, s: tw.quantize(x, 0.1, s),
    "static scale": lambda x, s: tw.dequant_swiglu_quant(x, scale=s),
    "scales of a product": lambda x, s: tw.quant_matmul(x.char(), x.char(), s, s / 3),
    "eps": lambda x, s: tw.layer_norm(x, eps=s),
    "swiglu": lambda x, s: tw.swiglu(x, clamp=s, alpha=s + 1, linear_bias=-s),
    "operand": lambda x, s: tw.subtract(s, x),
    "bounds": lambda x, s: tw.clip(x, -s, s),
    "fill": lambda x, s: tw.take(x[0], x.long(), fill=s),
    "correction": lambda x, s: tw.var(x, correction=int(s)),
    "exponent": lambda x, s: tw.ldexp(x, int(s)),
    "axis": lambda x, s: tw.softmax(x, int(s) % 2),
    "block": lambda x, s: tw.dynamic_quant(x, block=int(s)),
    "with a size": lambda x, s: tw.add(x, s * x.shape[0]),
    "with a tensor's value": lambda x, s: tw.add(x, s * x.max().item()),
    "dispatcher": lambda x, s: torch.ops.tilewright.rms_norm(x, eps=s),
    "npu epsilon": lambda x, s: npu.npu_rms_norm(x, x[0], s),
    "npu swiglu": lambda x, s: npu.npu_dequant_swiglu_quant(
        x, swiglu_mode=1, clamp_limit=s, glu_alpha=s, glu_bias=s
    ),
}


@pytest.mark.parametrize("kind", [float, int])
@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_argument_follows_its_number(name, kind):
    def function(x, s):
        return *as_tuple(CALLS[name](x, s)), x * s

    x = torch.linspace(-8, 8, 16).view(4, 4)
    traced = torch.compile(function, backend=with_graph_cache(), dynamic=True, fullgraph=True)
    for s in map(kind, (2, 3)):
        torch.testing.assert_close(traced(x, s), function(x, s), rtol=0, atol=0)


@pytest.mark.parametrize("read", [lambda s: s, lambda s: s.item()], ids=["tensor", "item"])
def test_a_number_in_a_tensor_needs_one_graph(read):
    traced = torch.compile(
        lambda x, s: tw.quantize(x, read(s)) * s, backend="aot_eager", fullgraph=True
    )
    for s, stance in ((1.0, "default"), (2.0, "fail_on_recompile"), (3.0, "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            assert traced(torch.tensor([30.0]), torch.tensor(s)).item() == 30
