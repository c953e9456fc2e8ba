"""Code that was written for float layers, and looks at their weights."""

import copy
import pickle

import pytest
import torch
from model_support import TOKENS, converted, error, logits, tiny
from support import refused
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.integrations.flash_attention import get_target_dtype

import tilewright as tw
from tilewright.torch import QuantLinear, QuantMLP, quantize_model


def known_layer(device="cpu"):
    """Its weight is exactly [[127, 1], [-254, 3]]."""
    weight, smooth = torch.tensor([[127.0, 1], [-254, 3]]), torch.tensor([1, 0.5])
    return QuantLinear.from_weight(weight.to(device), smooth_scale=smooth), weight.to(device)


def test_the_weight_has_its_values_in_any_use(device):
    layer, expected = known_layer(device)
    x = torch.ones(1, 2, device=device)
    assert layer.weight.tolist() == layer.weight.data.cpu().numpy().tolist() == expected.tolist()
    assert functional.linear(x, layer.weight).tolist() == [[128, -251]]
    assert tw.matmul(x, layer.weight.T).tolist() == [[128, -251]]
    assert torch.equal(torch.cat([layer.weight, layer.weight])[2:], expected)
    for same in (
        copy.deepcopy(layer.weight),
        pickle.loads(pickle.dumps(layer.weight)),
        nn.Parameter(layer.weight, False),
        QuantLinear.from_weight(layer.weight, smooth_scale=layer.smooth_scale).weight,
        QuantLinear.from_float(layer).weight,
    ):
        assert torch.equal(same, expected)


def test_reading_the_weight_does_not_break_a_graph():
    layer, x = known_layer()[0], torch.ones(2, dtype=torch.float64)
    traced = torch.compile(
        lambda x: layer.weight @ x.to(layer.weight.dtype), backend="aot_eager", fullgraph=True
    )
    assert traced(x).tolist() == [128, -251]


def test_describing_the_weight_computes_nothing():
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **kwargs)

    layer, calls = QuantLinear(8, 4, groups=3).half(), []
    with Recording():
        weight = layer.weight
        found = weight.dtype, weight.device.type, weight.shape, weight.size(1), weight.requires_grad
    assert (found, calls) == ((torch.float16, "cpu", (3, 4, 8), 4, False), [])


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.mul_(2),
        lambda weight: weight.data.copy_(torch.ones(2, 2)),
        lambda weight: weight.detach().__setitem__(0, 1),
        lambda weight: weight.__iadd__(1),
        lambda weight: setattr(weight, "data", torch.ones(2, 2)),
        lambda weight: torch.add(torch.ones(2, 2), 1, out=weight),
        nn.init.normal_,
    ],
)
def test_a_write_to_the_weight_is_refused_and_not_lost(write):
    with refused("weight is computed from codes, and can't be changed in place"):
        write(known_layer()[0].weight)


def test_an_assigned_weight_is_quantized():
    layer, weight = known_layer()
    layer.weight = nn.Parameter(torch.cat([weight * 2, weight]))
    assert layer(torch.tensor([127.0, 2])).tolist() == [32262, -64504, 16131, -32252]
    assert list(layer.state_dict()) == ["format_version", "codes", "scale", "smooth_scale"]


def test_transformers_finds_the_dtype_of_converted_attention(device):
    model = converted(dtype="bfloat16").to(device)
    layer, query = model.model.layers[0], torch.ones(1, device=device)
    for dtype in (torch.bfloat16, torch.float16):
        assert get_target_dtype(query, layer.self_attn) == dtype
        for module in (layer.self_attn, layer.mlp):
            first = next(module.parameters())
            assert (first.dtype, first.device) == (dtype, query.device)
        model.half()


def test_a_converted_head_can_be_tied_saved_and_resized(tmp_path):
    model = tiny(tie_word_embeddings=True)
    quantize_model(model, TOKENS, lm_head=True)
    state, expected = copy.deepcopy(model.state_dict()), logits(model)
    model.tie_weights()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    head, table = model.get_output_embeddings(), model.get_input_embeddings().weight
    assert ((head.weight - table).abs() <= 0.501 * head.scale[:, None] * head.smooth_scale).all()
    model.save_pretrained(tmp_path)
    model.resize_token_embeddings(108, mean_resizing=False)
    assert (logits(model)[..., :100] - expected).norm() < 0.02 * expected.norm()


class Reader(nn.Module):
    """Computes its block twice: by calling it, and from its parts."""

    def __init__(self):
        super().__init__()
        source = tiny().model
        self.mlp, self.norm, self.lm_head = source.layers[0].mlp, source.norm, nn.Linear(64, 9)

    def forward(self, x):
        mlp = self.mlp
        x = x.to(mlp.down_proj.weight.dtype) + self.norm.variance_epsilon
        inner = mlp.act_fn(mlp.gate_proj(x)) * functional.linear(x, mlp.up_proj.weight)
        by_parts = inner.view(-1, mlp.intermediate_size) @ mlp.down_proj.weight.T
        return self.lm_head(mlp(x).to(self.lm_head.weight.dtype)), by_parts @ self.lm_head.weight.T


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_parent_may_read_the_parts_of_a_block(device, is_compiled):
    model, x = Reader().to(device), torch.randn(5, 64, dtype=torch.float64, device=device)
    expected = model(x)
    assert list(quantize_model(model, lm_head=True).converted) == ["mlp", "norm", "lm_head"]
    torch.compiler.reset()
    run = torch.compile(model, backend="aot_eager") if is_compiled else model
    for actual, exact in zip(run(x), expected, strict=True):
        assert 0 < (actual - exact).norm() < 0.03 * exact.norm()  # Five roundings to 8 bits.


@pytest.mark.parametrize(
    ("gate", "gates", "others"),
    [("first", [0, 1], [2, 3]), ("second", [2, 3], [0, 1]), ("even", [0, 2], [1, 3])],
)
def test_the_halves_of_a_block_follow_its_gate(gate, gates, others):
    gate_up = QuantLinear.from_weight(torch.randn(4, 3), torch.randn(4))
    block, x = QuantMLP(gate_up, QuantLinear(2, 3), gate=gate), torch.randn(3)
    for layer, rows in ((block.gate_proj, gates), (block.up_proj, others)):
        assert torch.equal(layer.weight, gate_up.weight[rows])
        assert torch.equal(layer(x), gate_up(x)[rows])


def test_an_assignment_to_part_of_a_block_is_refused_and_not_lost():
    block = QuantMLP(QuantLinear(3, 4), QuantLinear(2, 3))
    for name in ("gate_proj", "up_proj", "gate_up_proj", "down_proj"):
        with refused(f"QuantMLP: {name} is read-only"):
            setattr(block, name, QuantLinear(3, 2))
    for name, value in (("weight", torch.ones(2, 3)), ("bias", torch.ones(2))):
        with refused("this layer is half of a block's gate_up"):
            setattr(block.up_proj, name, value)
    block.down_proj.weight = torch.full((3, 2), 127.0)
    assert block.down.codes.tolist() == [[127] * 2] * 3


class Tagged(torch.Tensor):
    pass


class Special(nn.Linear):
    pass


def replace_weight(change):
    return lambda layer: setattr(layer, "weight", nn.Parameter(change(layer.weight.data), False))


@pytest.mark.parametrize("name", ["self_attn.o_proj", "mlp.up_proj"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda layer: delattr(layer, "weight"), "has no weight"),
        (lambda layer: setattr(layer, "weight", None), "has no weight"),
        (lambda layer: delattr(layer, "bias"), "has no bias"),
        (lambda layer: setattr(layer, "__class__", Special), "is a Special, not a Linear"),
        (parametrizations.weight_norm, "is a ParametrizedLinear, not a Linear"),
        (lambda layer: prune.identity(layer, "weight"), "it has hooks"),
        (lambda layer: setattr(layer, "forward", lambda x: 2 * x @ layer.weight.T), "compute"),
        (replace_weight(lambda weight: weight.to(torch.int8)), "its weight is torch.int8"),
        (replace_weight(lambda weight: weight.as_subclass(Tagged)), "its weight is a Tagged"),
        (replace_weight(lambda weight: weight.to_sparse()), "not dense"),
        (replace_weight(lambda weight: weight.flatten()), "has a weight of ["),
    ],
)
def test_an_unusual_linear_is_left_alone_with_a_reason(name, change, reason):
    model = tiny()
    layer = model.model.layers[0].get_submodule(name)
    change(layer)
    report = quantize_model(model)
    assert reason in report.left_alone[f"model.layers.0.{name.removesuffix('.up_proj')}"]
    assert model.model.layers[0].get_submodule(name) is layer


def test_weights_that_are_tied_or_buffers_are_converted():
    model = tiny().eval()
    first, second = (layer.mlp for layer in model.model.layers)
    first.up_proj.weight = first.gate_proj.weight
    weight = second.down_proj.weight.data
    del second.down_proj.weight
    second.down_proj.register_buffer("weight", weight)
    expected = logits(model)
    assert list(quantize_model(model).left_alone) == ["model.embed_tokens", "lm_head"]
    assert error(model, expected) < 0.06


def test_from_float_needs_a_weight():
    linear = nn.Linear(2, 2)
    del linear.weight
    with refused("QuantLinear: this Linear has no weight"):
        QuantLinear.from_float(linear)


def test_an_older_pickle_runs_and_loads():
    layer, weight = known_layer()
    del layer._like
    stored = pickle.dumps(layer, protocol=2).replace(b"torch._linear\n", b"torch._modules\n")
    assert b"tilewright.torch._modules\nQuantLinear\n" in stored
    assert b"tilewright.torch._stored\n_check\n" in stored
    with torch.inference_mode():
        layer = pickle.loads(stored)
    assert torch.equal(layer.weight, weight)
    layer.load_state_dict(known_layer()[0].state_dict() | {"scale": torch.tensor([2.0, 4])})
    assert layer(torch.tensor([127.0, 2])).tolist() == [32262, -64504]
