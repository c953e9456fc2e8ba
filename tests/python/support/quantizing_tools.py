"""Quantizes a float model's folder with each format's own tool. They patch transformers, so this
runs in a process of its own: quantizing_tools.py SOURCE FOLDER SCHEME...
"""

import sys
from pathlib import Path

import datasets
import torch
import transformers
from auto_round import AutoRound
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier

source, folder, *schemes = sys.argv[1:]
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source, pad_token="<|end|>")
torch.manual_seed(0)
samples = {"input_ids": torch.randint(300, (8, 64)).tolist(), "attention_mask": [[1] * 64] * 8}
for scheme in schemes:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="auto")
    target = str(Path(folder, scheme))
    if scheme.startswith("auto_"):
        format, bits, kind = scheme.split("-")
        options = {"bits": int(bits), "sym": kind == "symmetric", "group_size": 64}
        tool = AutoRound(model, tokenizer, iters=0, disable_opt_rtn=True, **options)
        tool.quantize_and_save(target, format=format)
        continue
    recipe = QuantizationModifier(targets="Linear", scheme=scheme, ignore=["lm_head"])
    calibration = {"dataset": datasets.Dataset.from_dict(samples), "max_seq_length": 64}
    oneshot(
        model=model, processor=tokenizer, recipe=recipe, **calibration if scheme == "FP8" else {}
    )
    model.save_pretrained(target, save_compressed=True)
