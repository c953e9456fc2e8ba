"""quantize_model, on small models that are built from a config."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
from model_support import TOKENS, converted, error, logits, tiny
from support import refused
from torch import nn

from tilewright.torch import QuantLinear, QuantMLP, RMSNorm, quantize_model


def snapshot(model):
    modules = [
        (name, one, one.training, len(one._forward_pre_hooks))
        for name, one in model.named_modules()
    ]
    weights = {name: (one.tolist(), one.requires_grad) for name, one in model.named_parameters()}
    return modules, repr(weights)


@pytest.mark.parametrize("calibration", [None, TOKENS])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"mlp_bias": True, "attention_bias": True}),
        ("llama", {"dtype": "bfloat16", "hidden_act": "gelu"}),
        ("mistral", {}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("phi3", {}),
        ("gemma", {}),
    ],
)
def test_families(device, family, changes, calibration):
    model = tiny(family, **changes).to(device).eval()
    expected = logits(model)
    report = quantize_model(model, calibration)
    assert 0 < error(model, expected) < 0.06
    floats = [name for name, module in model.named_modules() if type(module) is nn.Linear]
    assert floats == ["lm_head"]
    for name, kind in report.converted.items():
        assert type(model.get_submodule(name)).__name__ == kind
    # Gemma's norms multiply by 1 + weight.
    assert isinstance(model.model.norm, RMSNorm) == (family != "gemma")
    assert ("doesn't compute" in report.left_alone.get("model.norm", "")) == (family == "gemma")
    activation = "gelu_tanh" if family == "gemma" else changes.get("hidden_act", "silu")
    assert model.model.layers[1].mlp.swiglu_options["activation"] == activation


def test_the_report():
    model = tiny()
    report = quantize_model(model, TOKENS, skip=["*.1.self_attn", "*.0.mlp.down_proj"])
    assert isinstance(model.model.layers[1].mlp, QuantMLP)
    assert not isinstance(model.model.layers[1].self_attn.k_proj, QuantLinear)
    assert report.left_alone["model.layers.0.mlp"] == "skip names it"
    for line in (
        "Converted, smoothed on 80 tokens:",
        "  model.layers.*.input_layernorm (2): RMSNorm",
        "  model.layers.1.mlp: QuantMLP",
        "  model.embed_tokens: an embedding is looked up, not multiplied",
        "  lm_head: the logits keep their precision unless lm_head=True",
    ):
        assert line in str(report).splitlines()


def test_a_tied_head_is_converted_on_request():
    model = tiny(tie_word_embeddings=True).eval()
    expected, table = logits(model), model.model.embed_tokens.weight.clone()
    assert list(quantize_model(model, TOKENS, lm_head=True).left_alone) == ["model.embed_tokens"]
    assert isinstance(model.lm_head, QuantLinear)
    assert torch.equal(model.model.embed_tokens.weight, table)
    assert error(model, expected) < 0.06


def test_smoothing_tames_outlier_channels():
    model = tiny().eval()
    for layer in model.model.layers:  # The function stays the same.
        layer.post_attention_layernorm.weight.data[:2] *= 60
        layer.mlp.gate_proj.weight.data[:, :2] /= 60
        layer.mlp.up_proj.weight.data[:, :2] /= 60
    expected, plain = logits(model), copy.deepcopy(model)
    quantize_model(plain)
    quantize_model(model, torch.randint(0, 100, (200,)))
    assert error(model, expected) < 0.05 < error(plain, expected) / 3


def test_every_form_of_calibration_is_the_same():
    def tokenizer(text):
        return {"input_ids": [ord(letter) % 100 for letter in text]}

    text = "Some words to calibrate on."
    ids = torch.tensor(tokenizer(text)["input_ids"])
    mapping = {"input_ids": ids[None], "attention_mask": torch.ones_like(ids)[None]}
    lists = {name: value[0].tolist() for name, value in mapping.items()}
    results = []
    for calibration in (text, ["", text], ids, iter([ids[None]]), mapping, [mapping], lists):
        model = tiny()
        assert quantize_model(model, calibration, tokenizer=tokenizer).calibration_tokens == 27
        results.append(logits(model))
    assert all(torch.equal(results[0], other) for other in results)


def test_padding_does_not_count():
    ids, plain, padded = TOKENS[:1], tiny(), tiny()
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    batch = {name: nn.functional.pad(value, (0, 200)) for name, value in batch.items()}
    quantize_model(plain, ids)
    assert quantize_model(padded, batch).calibration_tokens == 40
    scales = [model.model.layers[1].mlp.down.smooth_scale for model in (plain, padded)]
    torch.testing.assert_close(*scales, rtol=1e-4, atol=0)


def test_a_block_with_another_formula_is_left_alone():
    model = tiny()
    block = model.model.layers[0].mlp
    block.act_fn = nn.Sequential(nn.Hardtanh(-1e9, 30), nn.SiLU())
    model.model.layers[1].self_attn.o_proj = nn.Sequential(nn.Linear(64, 64))
    model.model.norm.register_forward_hook(lambda *_: None)
    report = quantize_model(model)
    assert report.left_alone["model.norm"] == "it has hooks, which would be lost"
    assert model.model.layers[0].mlp is block
    assert "doesn't compute" in report.left_alone["model.layers.0.mlp"]
    assert (
        report.left_alone["model.layers.1.self_attn.o_proj"] == "it is a Sequential, not a Linear"
    )


def test_a_shared_layer_stays_shared():
    model = tiny()
    first, second = model.model.layers
    second.mlp = first.mlp
    quantize_model(model, TOKENS)
    assert second.mlp is first.mlp
    assert isinstance(second.mlp, QuantMLP)


def spoiled():
    model = tiny()
    model.model.layers[1].self_attn.v_proj.weight.data[3, 3] = torch.nan
    return model


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: tiny("gpt2"), {}, "GPT2LMHeadModel is not supported: none of its submodules"),
        (lambda: tiny(hidden_act="relu"), {}, "model.layers.0.mlp can't be converted, as it doesn"),
        (lambda: tiny("olmoe"), {}, "OlmoeForCausalLM is not supported"),
        (lambda: tiny().double(), {}, "its weight is torch.float64"),
        (spoiled, {}, "model.layers.1.self_attn.v_proj: QuantLinear: weight must be finite"),
        (spoiled, {"calibration": TOKENS}, "the model gave NaN or infinity in calibration"),
        (converted, {}, "this LlamaForCausalLM is already converted"),
        (tiny, {"skip": "mpl"}, "skip has 'mpl', which matches no module"),
        (tiny, {"calibration": "Text"}, "calibration on text needs a tokenizer"),
        (tiny, {"calibration": {"input_ids": [[1], [2, 3]]}}, "padded to one length"),
        (tiny, {"calibration": []}, "calibration has no tokens"),
        (tiny, {"calibration": [TOKENS, 3]}, "calibration must hold texts"),
        (tiny, {"calibration": TOKENS + 50}, "token ids from 0 to 99"),
    ],
)
def test_a_refusal_leaves_the_model_unchanged(make, options, message):
    model = make()
    before = snapshot(model)
    with refused(message):
        quantize_model(model, **options)
    assert snapshot(model) == before


def test_generates_compiles_and_pickles(device):
    model = converted().to(device)
    tokens = TOKENS.to(device)
    assert not model(tokens).logits.requires_grad
    assert model.generate(tokens, max_new_tokens=5, do_sample=False).shape == (2, 45)
    assert torch.equal(logits(pickle.loads(pickle.dumps(model))), logits(model))
    torch.compiler.reset()
    traced = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert error(traced, logits(model)) < 1e-3


@pytest.mark.parametrize("tied", [False, True])
def test_the_state_round_trips_through_safetensors(tmp_path, tied):
    model, other = converted(tie_word_embeddings=tied), tiny(seed=1, tie_word_embeddings=tied)
    safetensors.torch.save_model(model, tmp_path / "model.safetensors")
    quantize_model(other)
    safetensors.torch.load_model(other, tmp_path / "model.safetensors")
    assert torch.equal(logits(other), logits(model))


def test_format_version_1_loads():
    stored = {
        "format_version": torch.tensor(1, dtype=torch.int32),
        "codes": torch.tensor([[1, 2], [-3, 4], [0, 127]], dtype=torch.int8),
        "scale": torch.tensor([1.0, 0.5, 2.0]),
        "smooth_scale": torch.tensor([1.0, 0.25]),
        "bias": torch.tensor([0.0, 1.0, -1.0]),
    }
    layer = QuantLinear(2, 3)
    layer.load_state_dict(safetensors.torch.load(safetensors.torch.save(stored)))
    assert layer(torch.tensor([127.0, 8.0])).tolist() == [131, -185.5, 507]
    torch.testing.assert_close(layer.state_dict(), stored)
    block = [name for name in converted().state_dict() if ".0.mlp." in name]
    fields = list(stored)[:-1]
    assert block == [f"model.layers.0.mlp.{a}.{b}" for a in ("gate_up", "down") for b in fields]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("mlp.down.format_version", torch.tensor(2), "is 2, but this release of Tilewright reads"),
        ("mlp.down.scale", torch.ones(64).half(), "must be torch.float32, got torch.float16"),
        ("mlp.gate_proj.weight", torch.ones(176, 64), "is from a model that was not converted"),
        ("self_attn.q_proj.weight", torch.ones(64, 64), "is from a model that was not converted"),
    ],
)
def test_a_foreign_state_is_refused_before_anything_is_loaded(name, value, message):
    model = converted()
    expected = logits(model)
    state = converted(seed=1).state_dict() | {f"model.layers.1.{name}": value}
    with refused(f"model.layers.1.{name} {message}"):
        model.load_state_dict(state, strict=False)
    assert torch.equal(logits(model), expected)
