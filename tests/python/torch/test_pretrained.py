"""`save_pretrained` and `from_pretrained` of converted models."""

import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers
from decoder_support import ARCHITECTURES, VOCABULARY, copied, distance, float_model, saved
from support import refused

import tilewright as tw
from tilewright.torch import make_reproducible, quantize_model

TOKENS = torch.randint(VOCABULARY, (1, 60), generator=torch.Generator().manual_seed(0))
FORMS = {
    "plain": {},
    "calibrated": {"calibration": TOKENS, "lm_head": True, "skip": "model.layers.1.self_attn"},
    "whole": {"attention": True},
    "int4": {"attention": True, "weights": "int4", "rotate": True, "lm_head": True},
    "float8": {"weights": "float8", "calibration": TOKENS},
    "mxfp4": {"weights": "mxfp4", "skip": "*.self_attn"},
}
CASES = [("llama", form) for form in (*FORMS, "float")] + [
    ("mixtral", "mxfp4"),
    ("mixtral", "float"),
]
CASES += [(kind, form) for kind in ARCHITECTURES if kind != "llama" for form in ("plain", "int4")]
load = transformers.AutoModelForCausalLM.from_pretrained


def converted(kind, form, folder, **changes):
    model = load(saved(folder / "float", kind, **ARCHITECTURES[kind] | changes))
    make_reproducible(model) if form == "float" else quantize_model(model, **FORMS[form])
    model.save_pretrained(folder / "saved", max_shard_size="300KB")
    return model, folder / "saved"


@pytest.mark.parametrize(("kind", "form"), CASES)
def test_the_round_trip_is_exact(tmp_path, kind, form):
    model, folder = converted(kind, form, tmp_path, tie_word_embeddings=kind != "qwen2")
    wanted = model(TOKENS).logits
    loaded, report = load(folder, output_loading_info=True)
    assert not any(report.values())
    assert repr(loaded) == repr(model)
    assert torch.equal(loaded(TOKENS).logits, wanted)
    loaded.save_pretrained(tmp_path / "again")
    assert torch.equal(load(tmp_path / "again")(TOKENS).logits, wanted)
    found = tw.load_model(folder).logits(TOKENS[0])
    assert sorted(map(distance, found, wanted[0].float().numpy()))[30] < 0.15


@pytest.mark.gpu
def test_loading_onto_a_gpu(tmp_path):
    model, folder = converted("mixtral", "int4", tmp_path)
    loaded = load(folder).cuda()
    assert torch.equal(loaded(TOKENS.cuda()).logits.cpu(), model(TOKENS).logits)
    loaded.save_pretrained(tmp_path / "again")
    assert torch.equal(load(tmp_path / "again")(TOKENS).logits, model(TOKENS).logits)


def test_no_float_weight_is_made(tmp_path):
    _, folder = converted("llama", "plain", tmp_path)
    shapes = set()

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if (
                isinstance(result, torch.Tensor)
                and result.is_floating_point()
                and not result.is_meta
            ):
                shapes.add(tuple(result.shape))
            return result

    with Watch():
        load(folder)
    assert (2 * 328,) in shapes
    assert shapes.isdisjoint({(328, 192), (2 * 328, 192), (192, 328), (192, 192)})


def test_without_the_import_loading_fails(tmp_path):
    cases = [("llama", "plain"), ("llama", "mxfp4"), ("mixtral", "mxfp4"), ("gpt_oss", "mxfp4")]
    folders = [converted(*case, tmp_path / "-".join(case))[1] for case in cases]
    tw.load_model(folders[0]).save(tmp_path / "ours")
    script = (
        "import sys, pytest, transformers\n"
        "for folder in sys.argv[1:]:\n"
        "    with pytest.raises(RuntimeError, match='mismatch'):\n"
        "        transformers.AutoModelForCausalLM.from_pretrained(folder)\n"
    )
    subprocess.run([sys.executable, "-c", script, *folders, tmp_path / "ours"], check=True)
    with refused("Open it with tilewright.load_model"):
        load(tmp_path / "ours")


def test_the_file_still_loads_into_a_converted_model(tmp_path):
    model, other = float_model(), float_model(seed=1)
    quantize_model(model, TOKENS)
    model.save_pretrained(tmp_path)
    quantize_model(other)
    safetensors.torch.load_model(other, tmp_path / "model.safetensors")
    assert torch.equal(other(TOKENS).logits, model(TOKENS).logits)


def test_damaged_folders(tmp_path):
    model, layer = float_model(), "model.layers.1.self_attn.v_proj"
    quantize_model(model, weights="int4")
    model.save_pretrained(folder := tmp_path / "saved")
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    cases = {
        "Missing key(s) in state_dict": ({f"{layer}.scale": None}, {}),
        "isn't from a layer of [64, 192] in int4": ({f"{layer}.scale": [[1.0]]}, {}),
        "needs a later Tilewright": (None, {"format_version": 2}),
        "has no such module": (None, {"modules": {"model.nothing": {}}}),
        "class is 'Other'": (None, {"modules": settings["modules"] | {layer: {"class": "Other"}}}),
    }
    for index, (message, (tensors, changes)) in enumerate(cases.items()):
        with refused(message):
            load(
                copied(
                    folder, tmp_path / str(index), tensors, quantization_config=settings | changes
                )
            )


def test_a_converted_part_and_other_heads(tmp_path):
    model = float_model()
    quantize_model(model.model)
    model.save_pretrained(tmp_path / "whole")
    model.model.save_pretrained(tmp_path / "base")
    assert not hasattr(model.config, "quantization_config")
    wanted = model.model(TOKENS).last_hidden_state
    for folder in tmp_path.iterdir():
        for loaded in (load(folder).model, transformers.AutoModel.from_pretrained(folder)):
            assert torch.equal(loaded(TOKENS).last_hidden_state, wanted)


def test_a_given_state_dict_is_the_one_saved(tmp_path):
    model, other = float_model(), float_model(seed=1)
    for one in (model, other):
        quantize_model(one, attention=True, kv_cache="float16", max_context=100)
    model.save_pretrained(tmp_path, state_dict=other.state_dict())
    assert torch.equal(load(tmp_path)(TOKENS).logits, other(TOKENS).logits)
    assert (tw.load_model(tmp_path).logits(TOKENS[0]) == other(TOKENS).logits[0].numpy()).all()


def test_a_model_that_wraps_another():
    class Reward(transformers.PreTrainedModel):
        def __init__(self, inner):
            super().__init__(transformers.LlamaConfig())
            self.backbone = inner

    assert quantize_model(Reward(float_model())).converted["backbone.model.norm"] == "RMSNorm"
