"""Converting, building and loading under PyTorch's modes."""

import copy
import pickle
from contextlib import contextmanager

import pytest
import torch
from model_support import TOKENS, converted, logits, tiny
from torch import nn

from tilewright.torch import QuantLinear, RMSNorm, quantize_model


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "inference": lambda _: torch.inference_mode(),
    "no_grad": lambda _: torch.no_grad(),
    "autocast": torch.autocast,
    "float64": lambda _: default_dtype(torch.float64),
    "bfloat16": lambda _: default_dtype(torch.bfloat16),
    "meta": lambda _: torch.device("meta"),
}


def assert_same_state(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES)
def test_a_conversion_is_the_same_in_any_mode_and_loads_outside(device, mode):
    model, plain = (tiny(attention_bias=True).to(device).train() for _ in range(2))
    with MODES[mode](device):
        report = quantize_model(model, lm_head=True)
    assert report == quantize_model(plain, lm_head=True)
    assert_same_state(model, plain)
    assert not any(one.is_inference() for one in (*model.parameters(), *model.buffers()))
    assert not any(module.training for module in model.modules())

    saved = tiny(seed=1, attention_bias=True).to(device)
    quantize_model(saved, TOKENS, lm_head=True)
    model.load_state_dict(saved.state_dict())
    assert torch.equal(logits(model), logits(saved))


@pytest.mark.parametrize("mode", ["inference", "float64", "meta"])
def test_calibration_is_the_same_in_these_modes(mode):
    model = tiny()
    with MODES[mode]("cpu"):
        quantize_model(model, TOKENS)
    assert_same_state(model, converted())


def test_autocast_does_not_hide_another_formula(device):
    model = tiny().to(device)
    model.model.layers[0].mlp.act_fn.forward = lambda x: nn.functional.silu(x) * 1.0005
    with torch.autocast(device, torch.bfloat16):
        assert "doesn't compute" in quantize_model(model).left_alone["model.layers.0.mlp"]


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda _: converted(tie_word_embeddings=True),
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.double().float(),
    ],
    ids=["built", "deepcopy", "pickle", "to"],
)
def test_a_model_made_under_inference_mode_loads_outside(make, assign):
    model, saved = (converted(seed=seed, tie_word_embeddings=True) for seed in range(2))
    with torch.inference_mode():
        model = make(model)
    layer = model.model.layers[0].mlp.down
    address = layer.codes.data_ptr()
    model.load_state_dict(saved.state_dict(), assign=assign)
    assert torch.equal(logits(model), logits(saved))
    if not assign:
        assert layer.codes.data_ptr() == address
        assert model.lm_head.weight is model.model.embed_tokens.weight


def test_a_float_model_from_inference_mode_converts_outside_and_loads_inside():
    with torch.inference_mode():
        model = tiny()
    quantize_model(model, TOKENS)
    assert_same_state(model, converted())
    saved = converted(seed=1)
    with torch.inference_mode():
        model.load_state_dict(saved.state_dict())
    assert torch.equal(logits(model), logits(saved))


@pytest.mark.parametrize(
    "make",
    [
        lambda: QuantLinear(8, 4),
        lambda: QuantLinear.from_float(nn.Linear(8, 4)),
        lambda: QuantLinear.from_weight(torch.randn(2, 4, 8), smooth_scale=torch.rand(8) + 1),
        lambda: RMSNorm(8),
    ],
)
def test_a_module_made_under_inference_mode_loads_outside(make):
    with torch.inference_mode():
        module = make()
    assert not any(one.is_inference() for one in (*module.parameters(), *module.buffers()))
    saved = make()
    module.load_state_dict(saved.state_dict())
    assert_same_state(module, saved)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: QuantLinear(8, 4), lambda: QuantLinear.from_float(nn.Linear(8, 4))]
)
def test_a_layer_on_the_meta_device_takes_a_state(device, make, assign):
    saved = QuantLinear.from_float(nn.Linear(8, 4, device=device))
    with torch.device("meta"):
        layer = make()
    if not assign:
        layer.to_empty(device=device)
    layer.load_state_dict(saved.state_dict(), assign=assign)
    x = torch.randn(3, 8, device=device)
    assert torch.equal(layer(x), saved(x))
    assert next(layer.parameters()).device == layer.weight.device == x.device
