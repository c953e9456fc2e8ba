"""Converts a Llama-style model to W8A8, and compares its text, perplexity and speed.

python examples/llama/w8a8.py [MODEL] [--device cuda] [--dtype bfloat16]
"""

import argparse
import math
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tilewright.torch import quantize_model

HERE = Path(__file__).parent
WINDOW = 1024
"""Perplexity is measured in pieces of this many tokens."""


def text_file(name: str) -> str:
    """Read a UTF-8 file that is named on the command line."""
    try:
        return Path(name).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise argparse.ArgumentTypeError(f"can't read {name} as UTF-8 text: {error}") from error


@torch.inference_mode()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    """Return the exponential of the mean surprise at each token after the first."""
    surprise = 0.0
    for first in range(0, len(tokens) - 1, WINDOW):
        piece = tokens[first : first + WINDOW + 1]
        logits = model(piece[None, :-1]).logits[0].float()
        surprise += torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum").item()
    return math.exp(surprise / (len(tokens) - 1))


@torch.inference_mode()
def generate(model: Any, tokenizer: Any, prompt: str, count: int) -> tuple[str, float]:
    """Return the greedy answer to a prompt, and the tokens a second of the best of five runs."""
    if tokenizer.chat_template:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
        )
    inputs = tokenizer(prompt, return_tensors="pt", add_special_tokens=not tokenizer.chat_template)
    inputs = inputs.to(model.device)
    rates = []
    for _ in range(5):
        start = time.perf_counter()
        tokens = model.generate(
            **inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False
        )
        answer = tokens[0, -count:].tolist()
        rates.append(count / (time.perf_counter() - start))
    return tokenizer.decode(answer, skip_special_tokens=True), max(rates)


def main() -> None:
    """Measure the model, convert it, and measure it again."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or folder")
    add("--device", default="cpu")
    add("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    add("--prompt", default="Why is the sky blue?")
    add("--tokens", type=int, default=64, help="how many to generate")
    add("--text", type=text_file, default=str(HERE / "evaluation.txt"), help="for the perplexity")
    add("--calibration", type=text_file, default=str(HERE / "calibration.txt"))
    add("--no-calibration", action="store_const", const=None, dest="calibration")
    add("--keep-head", action="store_false", dest="lm_head", help="leave lm_head in floats")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be 1 or more")
    try:
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
        tokenizer = AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"can't load {options.model}: {error}")
    model.to(options.device)
    tokens = torch.tensor(tokenizer(options.text)["input_ids"], device=model.device)
    if len(tokens) < 2:
        parser.error("--text must have at least two tokens")

    def measure(label: str) -> tuple[float, float]:
        answer, rate = generate(model, tokenizer, options.prompt, options.tokens)
        score = perplexity(model, tokens)
        print(f"{label}: perplexity {score:.3f}, {rate:.1f} tokens a second\n{answer}\n")
        return score, rate

    score, rate = measure(options.dtype)
    try:
        report = quantize_model(
            model, options.calibration, tokenizer=tokenizer, lm_head=options.lm_head
        )
    except ValueError as error:
        parser.error(str(error))
    print(report, end="\n\n")
    new_score, new_rate = measure("W8A8")
    print(f"Perplexity {new_score / score - 1:+.2%} on {len(tokens):,} tokens.", end=" ")
    print(f"Generation is {new_rate / rate:.2f} times as fast.")


if __name__ == "__main__":
    main()
