"""SmolLM2. TILEWRIGHT_MODEL names a folder with it, where the hub can't be reached."""

import os

import pytest
import transformers

MODEL = os.environ.get("TILEWRIGHT_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


def load_or_skip():
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    except OSError as error:
        pytest.skip(f"{MODEL} can't be had: {error}")
