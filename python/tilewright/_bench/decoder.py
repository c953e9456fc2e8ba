"""Models of scrambled weights, and the workloads that time a decoder's step on them."""

import functools
import itertools
import json
import math
import statistics
import time
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _core
from tilewright._arrays import Array
from tilewright._bench import products
from tilewright._memory import allocate_bytes, fetched
from tilewright._model import loading
from tilewright._model.checkpoint import Checkpoint
from tilewright._model.config import Config
from tilewright._model.linears import Linear, Packed, pack
from tilewright._model.model import Surroundings
from tilewright._model.weights import FINAL_NORM, HEAD, Weights

OP = "decoder"
MODELS = {
    "llama3-8b": (128256, 4096, 14336, 32, 32, 8),
    "smollm2-135m": (49152, 576, 1536, 30, 9, 3),
    "tiny": (1000, 256, 640, 4, 4, 2),
}
_SIZES: tuple[str, ...] = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_SIZES += ("num_attention_heads", "num_key_value_heads")
_TIMED_STEPS = 32
_REPEATS = 8
_PREFILLS = 5
_REST_SECONDS = 0.5  # A GPU's clock recovers.
# Making every element would take longer than all the rest. The odd count keeps rows different.
_MADE = 3_000_017


def scrambled(salt: int, *shape: int) -> Array:
    """Return bytes that look random, and that no NumPy release can change."""
    values = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(
        salt << 28 & 0xFFFFFFFF | salt >> 4
    )
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        values *= np.uint32(multiplier)
        values ^= values >> 15
    return (values >> 24).astype(np.int8).reshape(shape)


class _Scrambled(Checkpoint):
    """Has any float tensor that is asked for."""

    nbytes = 0

    def __init__(self) -> None:
        self.folder, self._entries, self.unread = Path(), {}, set()

    def dtype(self, _name: str) -> str:
        return "bfloat16"

    def read(self, name: str, dtypes: tuple[str, ...], *shapes: tuple[int, ...], **_: Any) -> Array:
        shape = shapes[0]
        values = scrambled(zlib.crc32(name.encode()), min(math.prod(shape), _MADE)) + np.float32(
            0.5
        )
        values = (
            values / 512 + 1 if len(shape) == 1 else values / np.float32(64 * math.sqrt(shape[1]))
        )
        return np.resize(values.astype(dtypes[0]), shape)


def _copied(packed: Packed, device: str) -> Packed:
    storage, description = packed.weight._parts
    copy = allocate_bytes((packed.weight.nbytes,), device, by_torch=False)
    _core.stream_copy(copy, storage)
    return replace(packed, weight=tw.Weight((copy, description)))


def scrambled_model(
    name: str, device: str, weights: str, head: str | None = None, **options: Any
) -> tw.Model:
    """Return a Llama whose layers are copies of one, which are made on the device."""
    stored = dict(zip(_SIZES, MODELS[name], strict=True))
    stored |= {"model_type": "llama", "max_position_embeddings": 1 << 17}  # type: ignore[dict-item]
    config = Config(stored, name, None)
    single = loading.load(
        Config(stored | {"num_hidden_layers": 1}, name, None),
        _Scrambled(),
        loading.Recipe(weights),
        device,
        None,
    )
    tensors, projections = dict(single.tensors), dict(single.projections)
    for layer, key in itertools.product(
        range(1, config.layers), [*single.tensors, *single.projections]
    ):
        if (own := key.replace("layers.0.", f"layers.{layer}.")) == key:
            continue
        if key in single.tensors:
            tensors[own] = single.tensors[key]
        else:
            projections[own] = [_copied(one, device) for one in single.projections[key]]
    fetched(tensors[FINAL_NORM])  # Waits for the copies.
    if head is not None:
        values = _Scrambled().read("head", ("bfloat16",), (config.vocabulary, config.hidden))
        projections[HEAD] = pack(
            {HEAD: loading.Recipe(head).applied(Linear(values, "bfloat16"), head)}, device
        )
    return tw.Model(Weights(config, device, tensors, projections), Surroundings(), **options)


@functools.lru_cache(1)
def _shared_model(name: str, device: str, weights: str, head: str | None, options: str) -> tw.Model:
    return scrambled_model(name, device, weights, head, **json.loads(options))


def _repeated(model: tw.Model, times: int) -> float:
    """Return the seconds of the last step's kernels."""
    start = time.perf_counter()
    model._decoder.repeat_last_step(times)
    return (time.perf_counter() - start) / times


@dataclass(frozen=True)
class Step:
    """A step of `Model.generate`, by the clock: with the scheduler, sampling, and Python."""

    id: str
    op: str
    model: str
    batch: int
    queries: int
    """1 to decode, or `keys` to prefill."""
    keys: int
    weights: str = "int8"
    head: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def measure(self, device: str) -> tuple[float, float, int, bool]:
        """Return the seconds, those of its kernels, the bytes read, and whether scoring agrees."""
        model = _shared_model(
            self.model,
            "cpu" if device == "cpu" else "cuda:0",
            self.weights,
            self.head,
            json.dumps(self.options),
        )
        seconds, alone, generation = (self._decode if self.queries == 1 else self._prefill)(model)
        (scores,) = model.score([generation.prompt_tokens + generation.tokens])
        config = model._weights.config
        cache = tw.KVCache(1, config.kv_heads, config.head_dim, dtype=model.kv_cache)
        cached = self.batch * self.keys * config.layers * cache.nbytes // cache.page_size
        read = model.nbytes - 2 * config.vocabulary * config.hidden + cached
        return (
            seconds,
            alone,
            read,
            scores[-len(generation.tokens) :].tobytes() == generation.logprobs.tobytes(),
        )

    def _prompts(self, model: tw.Model, length: int) -> Array:
        return np.random.default_rng(0).integers(0, model.vocabulary, (self.batch, length))

    def _prefill(self, model: tw.Model) -> tuple[float, float, tw.Generation]:
        prompts, seconds = self._prompts(model, self.keys), []
        for _ in range(_PREFILLS):
            time.sleep(_REST_SECONDS)
            start = time.perf_counter()
            generations = model.generate(prompts, max_tokens=1)
            seconds.append(time.perf_counter() - start)
        alone: list[float] = []

        def repeat(_done: int, _total: int) -> None:
            time.sleep(_REST_SECONDS)
            alone.append(_repeated(model, 1))

        model.generate(prompts, max_tokens=1, progress=repeat)
        return statistics.median(seconds), sum(alone), generations[0]

    def _decode(self, model: tw.Model) -> tuple[float, float, tw.Generation]:
        """The first sequences decode while the last are read, so the contexts vary a little."""
        lead = self.batch * self.keys // (512 if model.device == "cpu" else 4096) * 9 // 8
        length = max(self.keys - (lead * (self.batch > 1) + _TIMED_STEPS) // 2, 2)
        steps: list[float] = []
        alone: list[float] = []
        start, before = time.perf_counter(), 0

        def time_step(done: int, _total: int) -> None:
            nonlocal start, before
            if done - before == self.batch:
                steps.append(time.perf_counter() - start)
                if len(steps) % _REPEATS == 1:
                    alone.append(_repeated(model, _REPEATS))
            start, before = time.perf_counter(), done

        generations = model.generate(
            self._prompts(model, length),
            max_tokens=lead * (self.batch > 1) + _TIMED_STEPS,
            progress=time_step,
        )
        if not steps:
            raise tw.ArgumentError(f"{self.id}: so many sequences don't fit one step")
        return statistics.median(steps), statistics.median(alone), generations[0]


def parse(entry: dict[str, Any]) -> Step:
    """Return the workload that an entry of a list describes."""
    products.check_entry(
        {"dtype": ""} | entry, ("batch", "queries", "keys"), ("model", "weights", "head")
    )
    options = entry.get("options", {})
    if not (isinstance(options, dict) and options.keys() <= {"kv_cache", "precision"}):
        raise tw.ArgumentError(f'"options" may give a kv_cache and a precision, got {options!r}')
    step = Step(**entry)
    if step.model not in MODELS:
        raise tw.ArgumentError(f'"model" must be one of {", ".join(MODELS)}, got {step.model!r}')
    if step.queries not in (1, step.keys):
        raise tw.ArgumentError(f'"queries" must be 1 or "keys", got {step.queries}')
    for format in (step.weights, step.head):
        loading.Recipe(format)
    return step
