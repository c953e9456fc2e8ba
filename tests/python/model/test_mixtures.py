"""Models with experts: against transformers, the promise, formats, saving and updating."""

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from decoder_support import EXPERTS, GRANITE, copied, distance, float_model, prompts_of, saved
from support import assert_same_bits, refused

import tilewright as tw

QWEN = EXPERTS | {"moe_intermediate_size": 72}
CASES = {
    "mixtral": ("mixtral", EXPERTS),
    "qwen3_moe": ("qwen3_moe", QWEN | {"norm_topk_prob": True}),
    "some dense": (
        "qwen3_moe",
        QWEN | {"decoder_sparse_step": 2, "mlp_only_layers": [3], "num_hidden_layers": 4},
    ),
    "windows": ("qwen3_moe", QWEN | {"use_sliding_window": True, "sliding_window": 40}),
    "granitemoe": ("granitemoe", EXPERTS | GRANITE | {"tie_word_embeddings": True}),
    "granite": ("granite", GRANITE),
    "gpt_oss": ("gpt_oss", EXPERTS | {"sliding_window": 40}),
}
KINDS = ["mixtral", "qwen3_moe", "granitemoe", "gpt_oss"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: saved(tmp_path_factory.mktemp(kind), kind, **CASES[kind][1]) for kind in KINDS}


def distances(model, folder, tokens):
    """For each token. A near tie in a router may go either way, which moves all that follow."""
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        wanted = theirs(torch.tensor([tokens])).logits[0].numpy()
    return [*map(distance, model.logits(tokens), wanted)]


@pytest.mark.parametrize(("kind", "changes"), CASES.values(), ids=CASES)
def test_logits_agree_with_transformers(tmp_path, device, random, kind, changes):
    folder, (tokens,) = saved(tmp_path, kind, torch.float32, **changes), prompts_of(random, 200)
    found = distances(tw.load_model(folder, device=device), folder, tokens)
    assert np.median(found) < 0.002


@pytest.mark.parametrize("kind", KINDS)
def test_int8_stays_near_and_leaves_the_router_alone(folders, random, kind):
    model, (tokens,) = tw.load_model(folders[kind], weights="int8"), prompts_of(random, 100)
    assert np.median(distances(model, folders[kind], tokens)) < 0.1
    assert model._weights.for_decoder().layers[0].router[0].weight.format == "bfloat16"


@pytest.mark.parametrize("weights", ["int8", "int4", "float8", "bfloat16"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_promise(folders, device, random, kind, weights):
    """In a batch on this device, alone on the CPU, and scored."""
    prompts, options = prompts_of(random, 1, 150, 64, 9, 30), {"max_tokens": 8, "temperature": 0.9}
    model = tw.load_model(folders[kind], device=device, weights=weights, step_tokens=100)
    together = model.generate(prompts, **options)
    on_cpu = tw.load_model(folders[kind], weights=weights)
    assert together == [on_cpu.generate([prompt], **options)[0] for prompt in prompts]
    for one, score in zip(
        together, model.score([one.prompt_tokens + one.tokens for one in together]), strict=True
    ):
        assert_same_bits(score[-8:], one.logprobs)


@pytest.mark.parametrize("weights", [None, "int8", "mxfp4"])
@pytest.mark.parametrize("kind", KINDS)
def test_saving(folders, tmp_path, device, random, kind, weights):
    model, (tokens,) = (
        tw.load_model(folders[kind], device=device, weights=weights),
        prompts_of(random, 20),
    )
    model.save(tmp_path / "saved")
    again = tw.load_model(tmp_path / "saved")
    assert again.digest() == model.digest()
    assert_same_bits(again.logits(tokens), model.logits(tokens))


@pytest.mark.parametrize("source", ["memory", "files"])
@pytest.mark.parametrize("kind", KINDS)
def test_updating_by_transformers_names(folders, tmp_path, kind, source):
    other = float_model(kind, seed=1, **CASES[kind][1]).bfloat16()
    other.save_pretrained(tmp_path)
    model = tw.load_model(folders[kind], weights="int8")
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    model.update_weights(other.state_dict() if source == "memory" else stored)
    assert model.digest() == tw.load_model(tmp_path, weights="int8").digest()


def test_gpt_oss_in_mxfp4(folders, tmp_path, device, random):
    """The same values as floats and as blocks, which transformers' own code unpacks."""
    floats, blocks = {}, {}
    for name, one in safetensors.numpy.load_file(folders["gpt_oss"] / "model.safetensors").items():
        if name.endswith("_proj"):
            grid = len(one), one.shape[2], one.shape[1] // 32
            pairs = random.integers(0, 256, (*grid, 16), np.uint8)
            scales = random.integers(120, 123, grid, np.uint8)
            blocks |= {name: None, f"{name}_blocks": pairs, f"{name}_scales": scales}
            unpack = transformers.integrations.mxfp4.convert_moe_packed_tensors
            floats[name] = (
                unpack(*map(torch.from_numpy, (pairs, scales))).float().cpu().numpy().copy()
            )
    plain = copied(folders["gpt_oss"], tmp_path / "plain", floats)
    packed = copied(
        plain, tmp_path / "packed", blocks, quantization_config={"quant_method": "mxfp4"}
    )
    model, (tokens,) = tw.load_model(packed, device=device), prompts_of(random, 100)
    assert model._weights.for_decoder().layers[0].down[0].weight.format == "mxfp4"
    assert np.median(distances(model, plain, tokens)) < 0.05


def test_float8_experts_with_scales_of_their_own(folders, tmp_path, random):
    changed = {}
    for name, one in safetensors.numpy.load_file(folders["mixtral"] / "model.safetensors").items():
        if ".experts." in name:
            scale = np.float32([abs(one).max() / random.uniform(100, 400)])
            changed |= {name: (one / scale).astype("float8_e4m3fn"), f"{name}_scale": scale}
            changed[name.replace("weight", "input_scale")] = scale
    settings = {"quant_method": "fp8", "activation_scheme": "static"}
    folder = copied(folders["mixtral"], tmp_path / "fp8", changed, quantization_config=settings)
    (tokens,) = prompts_of(random, 100)
    assert np.median(distances(tw.load_model(folder), folders["mixtral"], tokens)) < 0.1
    stored = safetensors.numpy.load_file(folders["mixtral"] / "model.safetensors")
    name = "model.layers.1.block_sparse_moe.experts.4.w2.weight"
    mixed = copied(folder, tmp_path / "mixed", {name: stored[name], f"{name}_scale": None})
    with refused("the experts must all have one format"):
        tw.load_model(mixed)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (
            "mixtral",
            {"num_experts_per_tok": 7},
            "num_experts_per_tok is 7, and must be a whole number from 1 to 6",
        ),
        (
            "mixtral",
            {"num_local_experts": 7},
            "gate.weight has shape [6, 192], and the config needs [7, 192]",
        ),
        ("mixtral", {"residual_multiplier": 0.5}, "mixtral is run without it"),
        ("granitemoe", {"shared_intermediate_size": 64}, "granitemoe is run without it"),
        (
            "granitemoe",
            {"intermediate_size": 64},
            "has shape [6, 192, 192], and the config needs [6, 128, 192]",
        ),
        ("granitemoe", {"logits_scaling": 0}, "logits_scaling is 0, and must be positive"),
        ("qwen3_moe", {"mlp_only_layers": 1}, "must be a list of layers"),
    ],
)
def test_refusals(folders, tmp_path, kind, changes, message):
    with refused(message):
        tw.load_model(copied(folders[kind], tmp_path / "copy", **changes))
