"""The promise inside transformers: `attention=True` and `make_reproducible`."""

import copy
import pickle

import pytest
import torch
import transformers
from decoder_support import ARCHITECTURES, VOCABULARY, distance, float_model, saved
from support import refused

import tilewright as tw
from tilewright.torch import PackedLinear, QuantMLP, make_reproducible, quantize_model

TOKENS = torch.randint(1, VOCABULARY, (3, 150), generator=torch.Generator().manual_seed(0))
FORMS = {
    "float": None,
    "int8": {},
    "calibrated": {"calibration": TOKENS, "lm_head": True},
    "int4": {"weights": "int4", "rotate": True, "lm_head": True},
    "float8": {"weights": "float8", "calibration": TOKENS, "skip": "model.layers.0"},
    "mxfp4": {"weights": "mxfp4", "kv_cache": "bfloat16"},
}
CASES = [("llama", form) for form in FORMS]
CASES += [(kind, form) for kind in ARCHITECTURES if kind != "llama" for form in ("float", "int8")]


def converted(kind="llama", form="int8", dtype=torch.bfloat16):
    model = float_model(kind, **ARCHITECTURES[kind]).to(dtype)
    if FORMS[form] is None:
        make_reproducible(model)
    else:
        quantize_model(model, attention=True, **FORMS[form])
    return model


def padded(rows, side):
    """Returns the tokens and the mask."""
    pad = lambda rows: torch.nn.utils.rnn.pad_sequence(rows, True, padding_side=side)  # noqa: E731
    return pad(rows), pad([torch.ones_like(row) for row in rows])


def in_steps(model, tokens, mask, cache, edges):
    parts = [
        model(tokens[:, a:b], attention_mask=mask[:, :b], past_key_values=cache).logits
        for a, b in zip(edges, [*edges[1:], tokens.shape[1]], strict=True)
    ]
    return torch.cat(parts, 1)


@pytest.mark.parametrize(("kind", "form"), CASES)
def test_logits_depend_only_on_the_tokens_before(device, kind, form):
    """Alone on the CPU, and in every other way on this device."""
    model, rows = converted(kind, form), [TOKENS[0], TOKENS[1, :77], TOKENS[2, :2]]
    alone = torch.cat([model(row[None], use_cache=False).logits[0] for row in rows])
    assert alone.isfinite().all()
    model.to(device)
    for side in ("left", "right"):
        tokens, mask = (one.to(device) for one in padded(rows, side))
        caches = (
            transformers.DynamicCache(),
            transformers.DynamicCache(config=model.config),
            transformers.StaticCache(model.config, max_cache_len=160),
        )
        found = [
            in_steps(model, tokens, mask, one, [0, 63, 64, 65, 147, 148, 149]) for one in caches
        ]
        for logits in [*found, model(tokens, mask).logits]:
            assert torch.equal(logits[mask == 1].cpu(), alone)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_float_logits_are_near_transformers_and_equal_the_decoders(tmp_path, kind):
    """A near tie in a router may go either way, which moves all that follow it in its row."""
    model = float_model(kind, **ARCHITECTURES[kind])
    wanted = model(TOKENS).logits.flatten(0, 1).numpy()
    model.save_pretrained(tmp_path)
    make_reproducible(model)
    found = model(TOKENS).logits.flatten(0, 1).numpy()
    assert sorted(map(distance, found, wanted))[len(found) // 2] < 0.002
    if "granite" not in kind:  # PyTorch divides its logits, and the decoder multiplies them.
        assert (found[:150] == tw.load_model(tmp_path).logits(TOKENS[0])).all()


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gpt_oss"])
def test_bfloat16_logits_are_the_decoders_rounded(tmp_path, kind):
    wanted = tw.load_model(saved(tmp_path, kind, **ARCHITECTURES[kind])).logits(TOKENS[0])
    found = converted(kind, "float")(TOKENS[:1]).logits[0]
    assert torch.equal(found, torch.from_numpy(wanted).bfloat16())


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_quantized_logits_stay_near(kind):
    wanted = float_model(kind, **ARCHITECTURES[kind])(TOKENS[:1]).logits[0].numpy()
    found = converted(kind, "int8", torch.float32)(TOKENS[:1]).logits[0].numpy()
    assert sorted(map(distance, found, wanted))[75] < 0.1


@pytest.mark.parametrize("kind", ["llama", "mistral", "gpt_oss"])
def test_generating(device, kind):
    model, rows = converted(kind).to(device), [TOKENS[0, :70].to(device), TOKENS[1, :9].to(device)]
    tokens, mask = padded(rows, "left")
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    for search in ({}, {"num_beams": 3}):
        alone = [
            model.generate(row[None], use_cache=False, **options, **search)[0, -6:] for row in rows
        ]
        for cache in ("dynamic", "static"):
            found = model.generate(
                tokens,
                attention_mask=mask,
                cache_implementation=cache,
                disable_compile=True,
                **options,
                **search,
            )
            assert torch.equal(found[:, -6:], torch.stack(alone))
    repeating = rows[1].repeat(4)[None]  # Guesses that are dropped crop the cache.
    guessed = model.generate(repeating, prompt_lookup_num_tokens=3, **options)
    assert torch.equal(guessed, model.generate(repeating, **options))


@pytest.mark.parametrize(
    ("kind", "form", "backend"),
    [
        ("llama", "int8", "inductor"),
        ("granitemoe", "int4", "aot_eager"),
        ("qwen3", "float", "aot_eager"),
    ],
)
def test_compiled(device, kind, form, backend):
    torch.compiler.reset()
    model = converted(kind, form).to(device)
    tokens, mask = (one.to(device) for one in padded([TOKENS[0, :70], TOKENS[1, :20]], "left"))
    wanted = model(tokens, mask).logits[mask == 1]
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    assert torch.equal(compiled(tokens, mask).logits[mask == 1], wanted)
    for cache in (
        transformers.StaticCache(model.config, max_cache_len=80),
        transformers.DynamicCache(),
    ):
        first = model(tokens[:, :67], mask[:, :67], past_key_values=cache).logits
        rest = in_steps(compiled, tokens, mask, cache, [67, 68, 69])
        assert torch.equal(torch.cat([first, rest], 1)[mask == 1], wanted)


@pytest.mark.gpu
def test_generate_compiles_a_static_cache_into_a_cuda_graph():
    torch.compiler.reset()
    model = converted().cuda()
    tokens, mask = (one.cuda() for one in padded([TOKENS[0, :60], TOKENS[1, :20]], "left"))
    options = {"attention_mask": mask, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    found = model.generate(tokens, cache_implementation="static", **options)
    assert torch.equal(found, model.generate(tokens, **options))


def test_a_cache_is_copied_and_reset():
    model, cache = converted(), transformers.DynamicCache()
    wanted = model(TOKENS[:1]).logits
    with torch.inference_mode():
        model(TOKENS[:1, :100], past_key_values=cache)
    model(TOKENS[1:2], past_key_values=copy.deepcopy(cache))
    assert torch.equal(model(TOKENS[:1, 100:], past_key_values=cache).logits, wanted[:, 100:])
    cache.reset()
    assert torch.equal(model(TOKENS, past_key_values=cache).logits[:1], wanted)


@pytest.mark.parametrize("form", ["float", "int4"])
def test_a_model_is_copied_and_pickled(form):
    model = converted("mixtral", form)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(TOKENS).logits, model(TOKENS).logits)


def test_float_weights_stay_parameters():
    model, other = converted(form="float"), float_model(seed=1).bfloat16()
    model.load_state_dict(other.state_dict())
    make_reproducible(other)
    assert torch.equal(model(TOKENS).logits, other(TOKENS).logits)


def test_a_model_that_shares_the_config_is_unchanged():
    first = float_model()
    second = type(first)(first.config).eval()
    with torch.no_grad():
        before = second(TOKENS).logits
        make_reproducible(first)
        assert torch.equal(second(TOKENS).logits, before)


def test_experts_are_converted_without_attention_unless_dense_blocks_are():
    model = float_model("mixtral", **ARCHITECTURES["mixtral"])
    wanted = model(TOKENS[:1]).logits[0].numpy()
    assert quantize_model(model).converted["model.layers.0.mlp.experts"] == "QuantMLP"
    found = model(TOKENS[:1], output_router_logits=True)
    assert len(found.router_logits) == 2
    assert sorted(map(distance, found.logits[0].numpy(), wanted))[75] < 0.1
    mixed = float_model("qwen3_moe", mlp_only_layers=[0], **ARCHITECTURES["qwen3_moe"])
    assert "model.layers.1.mlp.experts" in quantize_model(mixed).left_alone
    assert isinstance(mixed.model.layers[0].mlp, QuantMLP)


def test_a_packed_layer_stands_for_its_weight():
    weight, x = torch.randn(40, 200), torch.randn(5, 200)
    layer = PackedLinear.from_weight(weight, format="float8", smooth_scale=torch.rand(200) + 0.5)
    assert distance(layer.weight.numpy(), weight.numpy()) < 0.04
    layer.weight = -weight
    assert distance(layer(x).numpy(), -(x @ weight.T).numpy()) < 0.06
    with refused("isn't from a layer of [40, 100] in float8"):
        PackedLinear(100, 40, bias=False, format="float8").load_state_dict(layer.state_dict())
    with refused("isn't from a layer in float8_e4m3fn with rotated=True"):
        PackedLinear(200, 40, bias=False, format="float8", rotated=True).load_state_dict(
            layer.state_dict()
        )


def test_inputs_that_would_be_misread():
    model, ones = converted(), torch.ones_like(TOKENS)
    filled = lambda by: by(TOKENS).past_key_values  # noqa: E731
    hidden = torch.cat([ones.tril(), ones], 1)
    for message, arguments in {
        "attention_mask must be [3, tokens]": {"attention_mask": torch.zeros(3, 1, 150, 150)},
        "attention_mask has 150 columns": {
            "attention_mask": ones,
            "past_key_values": filled(model),
        },
        "must begin with the mask": {"attention_mask": hidden, "past_key_values": filled(model)},
        "position_ids start again": {"position_ids": torch.arange(150)[None] % 50},
        "always causal": {"is_causal": False},
        "max_context is 2048": {"position_ids": torch.arange(150)[None] + 2000},
        "filled by another model": {"past_key_values": filled(float_model().bfloat16())},
        "room for 100": {
            "past_key_values": transformers.StaticCache(model.config, max_cache_len=100)
        },
    }.items():
        with refused(message):
            model(TOKENS, **arguments)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: float_model("gemma"), {}, "model_type is 'gemma', and must be one of"),
        (lambda: float_model().double(), {}, "its weight is torch.float64"),
        (lambda: torch.nn.Sequential(float_model()), {}, "Sequential is not one of transformers'"),
        (lambda: converted(form="float"), {}, "already has our attention"),
        (float_model, {"kv_cache": "int4"}, "kv_cache must be one of"),
        (float_model, {"weights": "bfloat16"}, "weights must be one of int8, int4"),
        (float_model, {"attention": False, "precision": "fast"}, "need attention=True"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(make, options, message):
    model = make()
    before = repr(model)
    with refused(message):
        quantize_model(model, **{"attention": True} | options)
    assert repr(model) == before
