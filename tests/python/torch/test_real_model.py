"""SmolLM2, converted."""

import copy
import re
import subprocess
import sys

import pytest
import torch
import transformers
from real_model import MODEL, load_or_skip
from support import ROOT

import tilewright as tw
from tilewright.torch import quantize_model

EXAMPLE = ROOT / "examples" / "llama"
# Its inner activations reach 3,000 on a text's first token, and about 10 on the others.
LAYER = 11


@pytest.fixture(scope="module")
def model():
    return load_or_skip()


@pytest.fixture(scope="module")
def layer(model):
    """A converted block with its norm, 512 tokens' real inputs, and the float block's results."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer((EXAMPLE / "evaluation.txt").read_text("utf-8"))["input_ids"][:512]
    own, seen = model.model.layers[LAYER], []
    with (
        own.post_attention_layernorm.register_forward_pre_hook(lambda _, x: seen.append(x[0][0])),
        own.mlp.register_forward_hook(lambda _, _x, y: seen.append(y[0])),
        torch.no_grad(),
    ):
        model.model(torch.tensor([tokens]))
    quantize_model(model, (EXAMPLE / "calibration.txt").read_text("utf-8"), tokenizer=tokenizer)
    return torch.nn.Sequential(own.post_attention_layernorm, own.mlp), *seen


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_real_block_has_the_same_bits_anywhere_and_in_any_batch(layer, device, dtype):
    block, x, exact = layer
    expected = block(x.to(dtype))
    assert ((expected - exact).norm(dim=1) / exact.norm(dim=1)).mean() < 0.04
    placed, x = copy.deepcopy(block).to(device), x.to(device, dtype)
    for batch in (512, 33, 1):
        y = torch.cat([placed(rows) for rows in x.split(batch)]).cpu()
        assert torch.equal(y.view(torch.uint8), expected.view(torch.uint8))


def test_attention_barely_moves_the_distribution():
    def attention(_module, *qkv_and_mask, scaling, kv_dtype, **_):
        q, k, v = (one.transpose(1, 2) for one in qkv_and_mask[:3])
        return tw.attention(q, k, v, causal=True, scale=scaling, kv_dtype=kv_dtype), None

    transformers.AttentionInterface.register("only_attention", attention)
    model = load_or_skip()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer((EXAMPLE / "evaluation.txt").read_text("utf-8"))["input_ids"][:1024]

    @torch.no_grad()
    def predict(**options):
        return model(torch.tensor([tokens]), **options).logits[0].log_softmax(-1)

    exact = predict()
    model.set_attn_implementation("only_attention")
    for kv_dtype, limit in (("int8", 0.0006), ("bfloat16", 0.0001)):
        assert 0 < (exact.exp() * (exact - predict(kv_dtype=kv_dtype))).sum(-1).mean() <= limit


@pytest.mark.usefixtures("model")
def test_the_example_keeps_the_perplexity_within_3_percent():
    command = [sys.executable, EXAMPLE / "w8a8.py", MODEL, "--tokens", "8"]
    printed = subprocess.check_output(command, text=True)
    before, after = map(float, re.findall(r"perplexity ([\d.]+), [\d.]+ tokens a second", printed))
    assert after == pytest.approx(before, rel=0.03)
    assert "on 2,700 tokens" in printed
    assert "model.layers.*.mlp (30): QuantMLP" in printed


def test_logits_in_transformers_depend_only_on_the_tokens_before():
    own = load_or_skip().bfloat16()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer((EXAMPLE / "evaluation.txt").read_text("utf-8"))["input_ids"])
    quantize_model(own, attention=True)
    alone, batch = own(tokens[None, 10:150]).logits[0], torch.stack([tokens[:150], tokens[150:300]])
    mask = torch.ones_like(batch)
    mask[0, :10] = 0
    assert torch.equal(own(batch, mask).logits[0, 10:], alone)
    for cache in (
        transformers.DynamicCache(),
        transformers.StaticCache(own.config, max_cache_len=150),
    ):
        own(batch[:, :130], mask[:, :130], past_key_values=cache)
        for end in range(131, 151):
            logits = own(batch[:, end - 1 : end], mask[:, :end], past_key_values=cache).logits
            assert torch.equal(logits[0, 0], alone[end - 11])
    assert torch.equal(torch.compile(own, fullgraph=True)(batch, mask).logits[0, 10:], alone)
