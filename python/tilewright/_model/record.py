"""A record of generations, which another device can check bit for bit."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright._core import ArgumentError, __version__
from tilewright._json import read_json, whole
from tilewright._model.checkpoint import Progress
from tilewright._model.config import Fields
from tilewright._model.generating import Generation, Request, token_array
from tilewright._model.model import CACHES, PRECISIONS, Model

FORMAT, VERSION = "tilewright record", 1
_MOST_BYTES = 1 << 30


def described(generation: Generation) -> dict[str, Any]:
    """Return it as plain values. A float32 survives as the decimal of its float64."""
    return vars(generation) | {"logprobs": generation.logprobs.tolist()}


def sampling_in(fields: Fields, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `generate` that a JSON object gives."""
    options = dict(defaults)
    for name in (one for one in ("temperature", "top_p", "min_p") if fields.get(one) is not None):
        options[name] = fields.number(name)
    for name in (one for one in ("max_tokens", "top_k", "seed") if fields.get(one) is not None):
        least, most = (-(2**63), 2**64 - 1) if name == "seed" else (0, 2**63 - 1)
        options[name] = fields.integer(name, least=least, most=most)
    return options


def tokens_in(fields: Fields, name: str) -> NDArray[np.int32]:
    """Return a list of token ids."""
    tokens = whole(fields.get(name))
    if not isinstance(tokens, list) or any(type(one) is not int for one in tokens):
        raise fields.fail(name, "must be a list of token ids")
    return token_array(tokens, f"{fields.place}: {name}")


def record_of(
    name: str,
    loading: Mapping[str, Any],
    model: Model,
    generations: Sequence[tuple[Mapping[str, Any], Generation]],
    progress: Progress | None = None,
) -> bytes:
    """Return the file, for generations with their options. `loading` has `load_model`'s."""
    own = {one: loading[one] for one in ("weights", "block", "precision")}
    own |= {"kv_cache": model.kv_cache, "max_context": model.max_context}
    record = {
        "format": FORMAT,
        "version": VERSION,
        "tilewright": __version__,
        "device": model.device,
        "model": {
            "name": str(Path(name).resolve()) if Path(name).is_dir() else name,
            "digest": model.digest(progress=progress),
            "options": own,
        },
        "generations": [
            {"options": dict(options)} | described(one) for options, one in generations
        ],
    }
    return json.dumps(record).encode() + b"\n"


@dataclass(frozen=True)
class Difference:
    """The first token at which a generation isn't what the model gives."""

    generation: int
    place: int
    token: int
    problem: str


@dataclass(frozen=True)
class _Recorded:
    request: Request
    tokens: NDArray[np.int32]
    logprobs: NDArray[np.float64]

    @classmethod
    def read(cls, fields: Fields) -> "_Recorded":
        prompt, tokens = tokens_in(fields, "prompt_tokens"), tokens_in(fields, "tokens")
        logprobs = fields.get("logprobs")
        if (
            not isinstance(logprobs, list)
            or len(logprobs) != len(tokens)
            or not all(type(one) in (int, float) and abs(one) < 1e39 for one in logprobs)
        ):
            raise fields.fail("logprobs", "must have a finite number for each token")
        if len(prompt) == 0:
            raise fields.fail("prompt_tokens", "can't be empty")
        options: dict[str, Any] = sampling_in(fields.part("options"), {}) | {"max_tokens": 0}
        request = Request(np.concatenate([prompt, tokens]), scored_from=len(prompt), **options)
        return cls(request, tokens, np.array(logprobs, np.float64))

    def difference(
        self, number: int, drawn: list[int], logprobs: NDArray[np.float32]
    ) -> Difference | None:
        with np.errstate(over="ignore"):
            recorded = self.logprobs.astype(np.float32)
        wrong = np.flatnonzero((self.tokens != drawn) | (recorded != logprobs))
        if len(wrong) == 0:
            return None
        at = int(wrong[0])
        found, claimed = float(logprobs[at]), float(self.logprobs[at])
        problem = f"its log-probability is {found!r}, and the record has {claimed!r}"
        if self.tokens[at] != drawn[at]:
            problem = f"the model draws {drawn[at]} there"
        return Difference(number, at, int(self.tokens[at]), problem)


class Record:
    """One that has been read from a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        fields = Fields(read_json(path, _MOST_BYTES), path)
        if fields.get("format") != FORMAT:
            raise ArgumentError(f"{path}: is no record. `tilewright generate --record` writes one")
        if fields.integer("version") > VERSION:
            raise fields.fail("version", "needs a later Tilewright")
        model = fields.part("model")
        for name in ("name", "digest"):
            if not isinstance(model.get(name), str):
                raise model.fail(name, "must be text")
        self.name: str = model.get("name")
        self.digest: str = model.get("digest")
        self.device = str(fields.get("device", "another device"))
        options = model.part("options")
        self.loading = {
            "weights": options.get("weights"),
            "block": options.get("block"),
            "kv_cache": options.choice("kv_cache", CACHES),
            "precision": options.choice("precision", PRECISIONS),
            "max_context": options.integer("max_context"),
        }
        if not isinstance(listed := fields.get("generations"), list) or not listed:
            raise fields.fail("generations", "must be a list that isn't empty")
        self._generations = [
            _Recorded.read(Fields(one, f"{path}, generation {number}"))
            for number, one in enumerate(listed)
        ]

    @property
    def counts(self) -> tuple[int, int]:
        """Of its generations, and of their tokens."""
        return len(self._generations), sum(len(one.tokens) for one in self._generations)

    def differences(self, model: Model, progress: Progress | None = None) -> list[Difference]:
        """Read each generation in one prefill, and draw each of its tokens again."""
        if (digest := model.digest()) != self.digest:
            raise ArgumentError(
                f"{self.path}: was made with other weights or another config: their digest starts "
                f"with {self.digest[:16]}, and this model's with {digest[:16]}"
            )
        job = model._finished([one.request for one in self._generations], progress)
        found = []
        for number, one in enumerate(self._generations):
            drawn, logprobs, _ = job.result(number, 0)
            found.append(one.difference(number, drawn, logprobs.view(np.float32)))
        return [one for one in found if one]
