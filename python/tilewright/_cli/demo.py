"""The `demo` command."""

import hashlib
import textwrap
from functools import partial
from typing import Any

import numpy as np
import typer
from rich.console import Console
from rich.text import Text

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._bench.decoder import scrambled, scrambled_model
from tilewright._bench.devices import Device, devices_present
from tilewright._cli.output import plain_console

# The block of TinyLlama 1.1B, for a prompt of 256 tokens.
_TOKENS, _HIDDEN, _INNER = 256, 2048, 5632


def _scales(salt: int, count: int, size: float) -> Array:
    return ((scrambled(salt, count) / 256 + 1) * size).astype(np.float32)


class _Steps:
    """Runs operators on one device, and prints each one's plan, time and error."""

    def __init__(self, device: Device, console: Console) -> None:
        self.device, self.console, self.passed = device, console, True

    def _place(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return self.device.put(value) if value.flags.c_contiguous else self.device.put(value.T).mT

    def _show(self, heading: str, text: str) -> None:
        lines = textwrap.fill(text, 96, initial_indent=f"  {heading:7}", subsequent_indent=" " * 9)
        self.console.print(lines)

    def run(self, title: str, op: str, *args: Array, **options: Any) -> tuple[Array, ...]:
        placed = {name: self._place(value) for name, value in options.items()}
        call = partial(getattr(tw, op), *map(self._place, args), **placed)
        outputs = _reference.as_tuple(call())
        results = tuple(map(self.device.get, outputs))
        seconds = self.device.time([partial(call, out=outputs)])
        plan = tw.plan(op, *args, target=self.device.name, **options)
        verdicts = _reference.judge(op, results, *args, **options)
        self.passed = self.passed and all(verdicts)

        self.console.print(Text.assemble("\n", (op, "bold"), f": {title}"))
        self._show("plan", f"{plan.strategy}, on {plan.cores} cores: {plan.reason}")
        self._show("tiling", " ".join(f"{name}={n}" for name, n in plan.tiling.items() if n))
        self._show("time", f"{seconds * 1e6:,.1f} µs")
        errors = ", ".join(map(_error, results, verdicts))
        self._show(
            "error", f"against float64: {errors} ({'passed' if all(verdicts) else 'FAILED'})"
        )
        return results


def _error(result: Array, verdict: tw.Comparison) -> str:
    if result.dtype.kind == "i":
        return f"{result.dtype} within {verdict.max_abs_error:.0f}"
    largest = abs(result.astype(np.float32)).max()
    return f"{result.dtype} within {verdict.max_abs_error / largest:.1e} of its largest value"


def _digest(steps: _Steps) -> str:
    """Run the block in steps and then fused. Bits that differ between the two fail it."""
    x, residual = ((scrambled(salt, _TOKENS, _HIDDEN) / 32).astype("bfloat16") for salt in (0, 1))
    gate_up, gate_up_scale = scrambled(2, 2 * _INNER, _HIDDEN), _scales(3, 2 * _INNER, 2.0**-12)
    down, down_scale = scrambled(4, _HIDDEN, _INNER), _scales(5, _HIDDEN, 2.0**-12)
    weight = _scales(6, _HIDDEN, 1).astype("bfloat16")

    codes, scale, total = steps.run(
        "add the residual, normalize and quantize", "add_rms_norm_quant", x, residual, weight
    )
    (sums,) = steps.run("multiply by gate_up", "quant_matmul", codes, gate_up.T, out_dtype="int32")
    inner, inner_scale = steps.run(
        "dequantize, apply SwiGLU and quantize",
        "dequant_swiglu_quant",
        sums,
        weight_scale=gate_up_scale,
        activation_scale=scale,
    )
    (y,) = steps.run("multiply by down", "quant_matmul", inner, down.T, inner_scale, down_scale)
    weights = (gate_up, gate_up_scale, down, down_scale)
    (fused,) = steps.run("the last three as one call", "quant_mlp", codes, *weights, x_scale=scale)
    same = fused.tobytes() == y.tobytes()
    steps.console.print(f"  bits   {'the same as' if same else 'FAILED: not those of'} the steps")
    steps.passed = steps.passed and same
    return hashlib.sha256(fused.tobytes() + total.tobytes()).hexdigest()[:16]


def _model_digest(device: Device, console: Console) -> tuple[str, bool]:
    """Also returns whether the bits were the same in a batch, alone, and when scored."""
    model = scrambled_model("tiny", "cpu" if device.name == "cpu" else "cuda:0", "int8")
    prompts = [
        (scrambled(salt, length).astype(int) + 128).tolist()
        for salt, length in enumerate([700, 5, 130])
    ]
    options: dict[str, Any] = {"max_tokens": 24, "temperature": 0.8, "top_p": 0.9, "seed": 7}
    together = model.generate(prompts, **options)
    scores = model.score([one.prompt_tokens + one.tokens for one in together])
    same = together == [model.generate([one], **options)[0] for one in prompts] and all(
        (score[-len(one.tokens) :] == one.logprobs).all()
        for score, one in zip(scores, together, strict=True)
    )
    console.print(f"  {device.name:7}samples {' '.join(map(str, together[0].tokens[:8]))} ...")
    console.print(
        f"  bits   {'the same' if same else 'FAILED: not the same'} in a batch, alone and when "
        "scored"
    )
    return hashlib.sha256(b"".join(score.tobytes() for score in scores)).hexdigest()[:16], same


def demo() -> None:
    """Run a feed-forward block and a small model on built-in weights, on each device present."""
    console, devices = plain_console(), devices_present()
    console.print(
        f"A W8A8 feed-forward block: {_TOKENS} tokens of {_HIDDEN:,} values, "
        f"through {_INNER:,} gated ones."
    )
    blocks, models, passed = set(), set(), True
    for device in devices:
        console.print()
        console.rule(f"{device.name}: {device.description}", align="left")
        steps = _Steps(device, console)
        digest = _digest(steps)
        console.print(f"\ndigest  {digest}")
        blocks.add(digest)
        passed = passed and steps.passed
    console.print()
    console.rule("A whole model: four Llama layers in int8 continue three prompts", align="left")
    for device in devices:
        console.print()
        digest, same = _model_digest(device, console)
        console.print(f"\ndigest  {digest}")
        models.add(digest)
        passed = passed and same
    if differ := len(blocks) > 1 or len(models) > 1:
        console.print("\nFAILED: the digests differ.")
    if differ or not passed:
        raise typer.Exit(1)
    console.print("\nEvery CPU and GPU gives these digests.")
