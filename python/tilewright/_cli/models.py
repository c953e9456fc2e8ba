"""The commands `generate`, `score`, `quantize` and `recheck`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import tilewright as tw
from tilewright._cli import model_options as shared
from tilewright._cli.output import AsJson, say, say_json, say_prose
from tilewright._json import strict
from tilewright._model import record as records
from tilewright._model.saving import check_is_free

_SHOWN_DIFFERENCES = 10


def _stream(model: tw.Model, prompt: Any, **options: Any) -> tw.Generation:
    """Print the text as it comes, or the tokens if there is none."""
    pieces = []
    try:
        for piece in model.stream(prompt, **options):
            text = (
                "".join(f"{token} " for token in piece.tokens) if piece.text is None else piece.text
            )
            say_prose(text)
            pieces.append(piece)
    finally:
        if pieces:
            say("")
    last = pieces[-1]
    return tw.Generation(
        [token for one in pieces for token in one.tokens],
        None if last.text is None else "".join(map(str, pieces)),
        np.concatenate([one.logprobs for one in pieces]),
        last.finish_reason,
        last.prompt_tokens,
    )


def generate(
    name: shared.Name,
    prompt: Annotated[
        str | None, typer.Argument(metavar="PROMPT", help="What to answer or continue.")
    ] = None,
    source: shared.Input = None,
    out: shared.Output = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write what `recheck` reads.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(metavar="N", help="The most new tokens.")] = 256,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="0 takes the likeliest token.")
    ] = 0.0,
    top_k: Annotated[int | None, typer.Option(metavar="K", help="Keep this many tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="P", help="Keep this share of the probability.")
    ] = None,
    min_p: Annotated[
        float | None, typer.Option(metavar="P", help="Keep tokens this likely, beside the first.")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Of every prompt that has none of its own.")
    ] = 0,
    stop: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="End at this. May be repeated.")
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A chat's system message.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no chat template.")
    ] = False,
    device: shared.Device = None,
    weights: shared.Weights = None,
    block: shared.Block = None,
    kv_cache: shared.KvCache = "auto",
    precision: shared.Precision = "strict",
    max_context: shared.MaxContext = None,
    as_json: AsJson = False,
) -> None:
    """Generate text, with the same tokens on any device."""
    defaults = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "seed": seed,
    }
    lines = shared.read_prompts(prompt, source, list(defaults))
    options = [records.sampling_in(one, defaults) for one in lines]
    shared.check_writable(source, out, record)
    if raw and system is not None:
        raise tw.ArgumentError("--system is part of a chat, and --raw has none")
    loading = {"weights": weights, "block": block, "precision": precision}
    model = shared.load(name, device, kv_cache=kv_cache, max_context=max_context, **loading)
    as_chat = system is not None or (model.has_chat_template and not raw)
    prompts = [shared.prompt_of(one, as_chat=as_chat, system=system) for one in lines]
    streams = source is None and out is None and not as_json
    with shared.naming_lines(lines), shared.bar("Generating") as progress:
        if streams:
            generations = [_stream(model, prompts[0], stop=stop, **options[0])]
        else:
            each: dict[str, Any] = {key: [one[key] for one in options] for key in defaults}
            generations = model.generate(prompts, stop=stop or (), progress=progress, **each)
    files = {}
    if record:
        with shared.bar("Hashing") as progress:
            pairs = [
                (one | {"stop": stop or []}, result)
                for one, result in zip(options, generations, strict=True)
            ]
            files[record] = records.record_of(name, loading, model, pairs, progress)
    if streams:
        shared.write(files)
    else:
        shared.emit(lines, list(map(records.described, generations)), out, files)
    if any(one.finish_reason == "nan" for one in generations):
        raise tw.ArgumentError(
            "the model's logits weren't finite, which ended a generation. Try --weights bfloat16"
        )


def score(
    name: shared.Name,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="What to score.")] = None,
    source: shared.Input = None,
    out: shared.Output = None,
    device: shared.Device = None,
    weights: shared.Weights = None,
    block: shared.Block = None,
    kv_cache: shared.KvCache = "auto",
    precision: shared.Precision = "strict",
    max_context: shared.MaxContext = None,
    as_json: AsJson = False,
) -> None:
    """Give the log-probability of each token after the first, and the perplexity."""
    lines = shared.read_prompts(text, source)
    shared.check_writable(source, out)
    model = shared.load(
        name,
        device,
        weights=weights,
        block=block,
        kv_cache=kv_cache,
        precision=precision,
        max_context=max_context,
    )
    with shared.naming_lines(lines), shared.bar("Scoring") as progress:
        sequences = model._batch([shared.prompt_of(one, as_chat=False) for one in lines])
        scores = model.score(sequences, progress=progress)
    results = []
    for tokens, logprobs in zip(sequences, scores, strict=True):
        total = math.fsum(logprobs)
        perplexity = math.exp(min(-total / len(logprobs), 700)) if len(logprobs) else None
        results.append(
            strict(
                {
                    "tokens": tokens.tolist(),
                    "logprobs": logprobs.tolist(),
                    "logprob": total,
                    "perplexity": perplexity,
                }
            )
        )
    if source or out or as_json:
        shared.emit(lines, results, out, {})
    elif perplexity is None:
        say("1 token, so there is none to score")
    else:
        say(f"{len(tokens):,} tokens: log-probability {total:.6f}, perplexity {perplexity:.4f}")


def quantize(
    name: shared.Name,
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="A new one, to write.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FOLDER", help="The same.")
    ] = None,
    weights: Annotated[
        str, typer.Option(metavar="FORMAT", help="int8, int4, float8 or mxfp4.")
    ] = "int8",
    block: shared.Block = None,
) -> None:
    """Quantize a model, with no calibration, and save it."""
    if (target := folder or out) is None or (folder and out):
        raise tw.ArgumentError("name one folder to write")
    check_is_free(target)
    model = shared.load(name, "cpu", weights=weights, block=block)
    with shared.bar("Saving") as progress:
        model.save(target, progress=progress)
    size = sum(one.stat().st_size for one in target.glob("*.safetensors"))
    say(f"Wrote {target}: {weights} weights, {size / 1e6:,.1f} MB")


def recheck(
    path: Annotated[Path, typer.Argument(metavar="RECORD", help="From `generate --record`.")],
    name: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Where the model is now.")
    ] = None,
    device: shared.Device = None,
    as_json: AsJson = False,
) -> None:
    """Confirm every bit of a record, or name the first token that differs."""
    record = records.Record(path)
    model = shared.load(name or record.name, device, **record.loading)
    with shared.bar("Checking") as progress:
        differences = record.differences(model, progress)
    generations, tokens = record.counts
    if as_json:
        say_json(
            {
                "confirmed": not differences,
                "generations": generations,
                "tokens": tokens,
                "differences": list(map(vars, differences)),
            }
        )
    elif differences:
        for one in differences[:_SHOWN_DIFFERENCES]:
            say(
                f"FAILED: generation {one.generation} first differs at token {one.place} (id "
                f"{one.token}): {one.problem}"
            )
        say(f"{len(differences):,} of {generations:,} generations differ.")
        if record.loading["precision"] == "fast":
            say("The record was made with --precision fast, whose bits may differ between devices.")
    else:
        say(
            f"Confirmed on {model.device}: all {tokens:,} tokens from {record.device}, and every "
            "bit of their log-probabilities."
        )
    if differences:
        raise typer.Exit(1)
