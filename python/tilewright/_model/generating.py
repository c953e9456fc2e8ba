"""Requests to the decoder, and following them to their ends."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright._arrays import Array
from tilewright._core import ArgumentError
from tilewright._model.text import Tokenizer, Transcript

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int] | Array
"""Text, chat messages, or token ids."""


@dataclass(frozen=True, eq=False)
class Generation:
    """What a model added to one prompt."""

    __module__ = "tilewright"

    tokens: list[int]
    """With the one that stopped it, if any."""
    text: str | None
    """Without what stopped it. None if the model has no tokenizer."""
    logprobs: NDArray[np.float32]
    """Of each token, in the model's own distribution: before temperature, top-k and the like."""
    finish_reason: str | None
    """"stop", "length", or "nan" if the logits weren't finite. In a stream, None until the end."""
    prompt_tokens: list[int]

    def __eq__(self, other: object) -> bool:
        def bits(one: Generation) -> dict[str, Any]:
            return vars(one) | {"logprobs": one.logprobs.tobytes()}

        return isinstance(other, Generation) and bits(self) == bits(other)

    def __str__(self) -> str:
        return self.text or ""


def token_array(tokens: Any, subject: str) -> NDArray[np.int32]:
    """Return token ids as the decoder takes them."""
    items = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    if not isinstance(items, Sequence) or isinstance(items, str | bytes):
        raise TypeError(
            f"{subject}: must be text, chat messages or token ids, got {type(tokens).__name__}"
        )
    for place, token in enumerate(items):
        if type(token) is not int and not isinstance(token, np.integer):
            raise TypeError(
                f"{subject}: a token must be an integer, got {token!r:.80} at place {place}"
            )
        if not -(2**31) <= token < 2**31:
            raise ArgumentError(
                f"{subject}: token {token} at place {place} is outside the vocabulary"
            )
    return np.array(items, np.int32)


def is_chat(prompt: Any) -> bool:
    """Return whether a prompt is a list of messages."""
    return isinstance(prompt, Sequence) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def as_batch(prompts: Any) -> list[Prompt]:
    """Return several prompts as a list, and one alone as a list of one."""
    if isinstance(prompts, str) or is_chat(prompts) or getattr(prompts, "ndim", None) == 1:
        return [prompts]
    items = list(prompts)
    return [items] if items and isinstance(items[0], numbers.Integral) else items


@dataclass
class Request:
    """As in include/tilewright/model.h."""

    tokens: NDArray[np.int32]
    max_tokens: int = 0
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int = 0
    stop: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    scored_from: int | None = None
    keeps_logits: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.seed, numbers.Integral):
            raise TypeError(f"generate: seed must be an integer, got {type(self.seed).__name__}")
        if not -(2**63) <= (seed := int(self.seed)) < 2**64:
            raise ArgumentError(f"generate: seed must fit 64 bits, got {seed}")
        self.seed = seed % 2**64


class Follower:
    """Collects one request's tokens, and ends it where its text has a stop string."""

    def __init__(
        self, request: Request, tokenizer: Tokenizer | None, stops: Sequence[str], *, is_reply: bool
    ) -> None:
        self.request, self.stops = request, stops
        self._prompt: list[int] = request.tokens.tolist()
        context = [] if is_reply else self._prompt
        self._transcript = Transcript(tokenizer, context) if tokenizer else None
        self._tokens, self._logprobs = list[int](), list[float]()
        self.finish_reason: str | None = None

    def poll(self, job: Any, index: int) -> None:
        """Take the new tokens. A stop string cuts at the same one, however many have come."""
        if self.finish_reason:
            return
        tokens, logprobs, reason = job.result(index, len(self._tokens))
        spoken = tokens[:-1] if reason == "stop" else tokens
        for count, part in enumerate([[token] for token in spoken] if self.stops else [spoken], 1):
            if self._is_stopped_by(part):
                tokens, reason = tokens[:count], "stop"
                job.cancel(index)
                break
        else:
            if reason and self._is_stopped_by([], is_last=True):
                reason = "stop"
        self._tokens += tokens
        self._logprobs += logprobs.view(np.float32)[: len(tokens)].tolist()
        self.finish_reason = reason or None

    def _is_stopped_by(self, tokens: list[int], *, is_last: bool = False) -> bool:
        if (transcript := self._transcript) is None:
            return False
        known = len(transcript.text)
        if is_last:
            transcript.finish()
        else:
            transcript.add(tokens)
        places = [transcript.text.find(stop, max(known - len(stop), 0)) for stop in self.stops]
        if found := [place for place in places if place >= 0]:
            transcript.text = transcript.text[: min(found)]
        return bool(found)

    def _settled(self, text: str) -> str:
        """Leaves out an end that could still become a stop string."""
        if self.finish_reason:
            return text
        starts = (stop[:size] for stop in self.stops for size in range(1, len(stop)))
        held = max((len(one) for one in starts if text.endswith(one)), default=0)
        return text[: len(text) - held]

    def generation(self, tokens: int = 0, characters: int = 0) -> Generation:
        """Return what has come after this many tokens and characters."""
        text = self._settled(self._transcript.text)[characters:] if self._transcript else None
        logprobs = np.array(self._logprobs[tokens:], np.float32)
        return Generation(self._tokens[tokens:], text, logprobs, self.finish_reason, self._prompt)

    def pieces(self, job: Any) -> Iterator[Generation]:
        """Advance a job of this one request, and yield what each step adds."""
        tokens = characters = 0
        while not self.finish_reason:
            job.advance()
            self.poll(job, 0)
            piece = self.generation(tokens, characters)
            if piece.tokens or piece.finish_reason:
                tokens, characters = tokens + len(piece.tokens), characters + len(piece.text or "")
                yield piece
