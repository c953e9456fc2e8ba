"""Runs a mixture of experts in int8 on the CPU, beside transformers in bfloat16.

python examples/granite/int8.py
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import tilewright as tw

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = Path(__file__).parents[1] / "llama/evaluation.txt"
WINDOW = 1024
"""Perplexity is measured in pieces of this many tokens."""
STEPS = 64


def tokens_a_second(generate: Callable[[int], object]) -> float:
    """Time only the decoding, by taking away a call that just reads the prompt."""
    seconds = []
    for count in (1, 1, 1 + STEPS):
        start = time.perf_counter()
        generate(count)
        seconds.append(time.perf_counter() - start)
    return STEPS / (seconds[2] - seconds[1])


@torch.inference_mode()
def main() -> None:
    """Print a reply, and each side's perplexity and speed."""
    ours = tw.load_model(MODEL, weights="int8")
    theirs = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    prompt = ours.encode([{"role": "user", "content": "Why is the sky blue?"}])
    print(ours.generate([prompt], max_tokens=STEPS)[0].text)

    tokens = ours.encode(TEXT.read_text("utf-8"))
    pieces = [tokens[first : first + WINDOW] for first in range(0, len(tokens) - 1, WINDOW)]
    losses = [theirs(ids, labels=ids).loss for ids in (torch.tensor([one]) for one in pieces)]
    their_loss = np.average(losses, weights=[len(piece) - 1 for piece in pieces])
    our_loss = -np.concatenate(ours.score(pieces)).mean()
    print(f"Perplexity of {len(tokens)} tokens: {np.exp(our_loss):.3f} in int8, ", end="")
    print(f"and {np.exp(their_loss):.3f} in bfloat16")

    our_speed = tokens_a_second(lambda n: ours.generate([prompt], max_tokens=n, ignore_eos=True))
    their_speed = tokens_a_second(
        lambda n: theirs.generate(torch.tensor([prompt]), max_new_tokens=n, min_new_tokens=n)
    )
    print(f"Tokens a second: {our_speed:.1f} in int8, and {their_speed:.1f} in bfloat16")


if __name__ == "__main__":
    main()
