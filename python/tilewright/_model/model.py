"""`load_model`, and the model that it gives."""

import contextlib
import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, dtype_name
from tilewright._core import ArgumentError
from tilewright._json import whole
from tilewright._memory import device_named
from tilewright._model import formats, loading, saving
from tilewright._model.checkpoint import SIDE_FILES, Progress, Source, read_object
from tilewright._model.config import Config
from tilewright._model.generating import (
    Follower,
    Generation,
    Prompt,
    Request,
    as_batch,
    is_chat,
    token_array,
)
from tilewright._model.share import Share
from tilewright._model.text import Tokenizer, stop_tokens
from tilewright._model.weights import Weights
from tilewright._text import naming

CACHES = ("auto", "int8", "bfloat16", "float16")
PRECISIONS = ("strict", "fast")

_Value = TypeVar("_Value")
_Method = TypeVar("_Method", bound=Callable[..., Any])
Each: TypeAlias = _Value | Sequence[_Value]
"""One for all prompts, or one for each."""

Stop: TypeAlias = str | int | Iterable[str | int]


def check_run_options(kv_cache: str, precision: str) -> None:
    """Raise unless both are among their choices."""
    for name, value, choices in (
        ("kv_cache", kv_cache, CACHES),
        ("precision", precision, PRECISIONS),
    ):
        if value not in choices:
            raise ArgumentError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def auto_cache(dtype: str, *, suits_int8: bool) -> str:
    """Return what "auto" stands for, beside activations of `dtype`."""
    return "int8" if suits_int8 else "bfloat16" if dtype == "bfloat16" else "float16"


@dataclass(frozen=True)
class Surroundings:
    """What a model's folder has beside its config and its weights."""

    tokenizer: Tokenizer | None = None
    stop_tokens: Sequence[int] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)


def _joint(ranks: Any, doing: str) -> contextlib.AbstractContextManager[None]:
    """Let work fail on all ranks if it fails on one."""
    return ranks.together(doing) if ranks else contextlib.nullcontext()


def _together(doing: str) -> Callable[[_Method], _Method]:
    """Do that for a whole method."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def joint(self: "Model", *args: Any, **options: Any) -> Any:
            with _joint(self._weights.ranks, doing):
                return method(self, *args, **options)

        return cast(_Method, joint)

    return decorate


class Model:
    """A language model on one device, from `load_model`. Any threads may share it.

    A token's logits depend on the model and the tokens before it, and on nothing else.
    """

    __module__ = "tilewright"

    def __init__(
        self,
        weights: Weights,
        surroundings: Surroundings,
        kv_cache: str = "auto",
        precision: str = "strict",
        **limits: int | None,
    ) -> None:
        if not isinstance(weights, Weights):
            raise TypeError("a Model is made by load_model")
        if kv_cache == "auto":
            suits_int8 = weights.is_quantized and not weights.has_uneven_keys()
            kv_cache = auto_cache(weights.dtype, suits_int8=suits_int8)
        config, share = weights.config, weights.share
        self._weights, self._surroundings, self._kv_cache = weights, surroundings, kv_cache
        self._updating = threading.Lock()
        options = {"cache_tokens": None, "step_tokens": None, "max_sequences": 256} | limits
        self._decoder = _core.Decoder(
            weights.for_decoder(),
            config.mathematics()
            | options
            | {"max_context": config.max_context, "kv_cache": kv_cache, "precision": precision}
            | {"heads": len(share.own(share.heads)), "kv_heads": len(share.kv_heads)}
            | {"ranks": weights.ranks},
        )

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return self._weights.device

    @property
    def vocabulary(self) -> int:
        """The number of different tokens."""
        return self._weights.config.vocabulary

    @property
    def max_context(self) -> int:
        """The most tokens in a sequence, with those that are generated."""
        return self._weights.config.max_context

    @property
    def kv_cache(self) -> str:
        """The dtype that keys and values are stored in."""
        return self._kv_cache

    @property
    def nbytes(self) -> int:
        """The memory that its weights take, on this rank."""
        return self._weights.nbytes

    @property
    def has_chat_template(self) -> bool:
        """Whether a prompt may be chat messages."""
        tokenizer = self._surroundings.tokenizer
        return tokenizer is not None and tokenizer.chat is not None

    def __repr__(self) -> str:
        kind = self._weights.config.stored["model_type"]
        return (
            f"<Model {kind}, {self.nbytes / 1e6:,.0f} MB on {self.device}, {self.kv_cache} cache>"
        )

    def __reduce__(self) -> str:
        raise TypeError("a Model can't be pickled or copied. Save it, and load that folder")

    def _tokenizer(self, purpose: str) -> Tokenizer:
        if self._surroundings.tokenizer is None:
            raise ArgumentError(
                f"{purpose} needs a tokenizer.json in the model's folder. Token ids work without"
            )
        return self._surroundings.tokenizer

    def _tokens(self, prompt: Any, subject: str = "the prompt") -> NDArray[np.int32]:
        with naming(subject):
            if isinstance(prompt, str):
                prompt = self._tokenizer("text").encode(self._within_reason(prompt))
            elif is_chat(prompt):
                if (chat := self._tokenizer("a chat").chat) is None:
                    raise ArgumentError("the model has no chat template, so give text or token ids")
                self._within_reason(str(prompt))
                prompt = chat.encode(prompt)
        return token_array(prompt, subject)

    def _within_reason(self, text: str) -> str:
        """No token has this many characters, and tokenizing takes a hundred bytes for each."""
        if len(text) > 256 * self.max_context:
            raise ArgumentError(
                f"its {len(text)} characters are far more than the model's max_context of "
                f"{self.max_context} tokens"
            )
        return text

    def _batch(self, prompts: list[Prompt]) -> list[NDArray[np.int32]]:
        return [
            self._tokens(one, f"prompt {index}" if len(prompts) > 1 else "the prompt")
            for index, one in enumerate(prompts)
        ]

    def encode(self, prompt: Prompt) -> list[int]:
        """Return the tokens that the model reads for a prompt."""
        tokens: list[int] = self._tokens(prompt).tolist()
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of some tokens, without the special ones."""
        given = token_array(tokens, "decode")
        if len(bad := given[(given < 0) | (given >= self.vocabulary)]):
            raise ArgumentError(f"decode: token {bad[0]} is outside the vocabulary")
        return self._tokenizer("text").decode(given.tolist())

    @contextlib.contextmanager
    def _submitted(self, requests: list[Request], stops: Sequence[str] = ()) -> Iterator[Any]:
        if ranks := self._weights.ranks:
            ranks.check_same("a call", _fingerprints(requests) | {"the stop strings": stops})
        job = self._decoder.submit(requests)
        try:
            yield job
        finally:  # A traceback would keep the job alive.
            for index in range(len(requests)):
                job.cancel(index)

    def _finished(self, requests: list[Request], progress: Progress | None = None) -> Any:
        with self._submitted(requests) as job:
            while job.advance():
                if progress:
                    progress(*job.progress())
        return job

    @_together("scores")
    def logits(self, tokens: Prompt) -> NDArray[np.float32]:
        """Return [T, vocabulary]: what the model expects after each token."""
        job = self._finished([Request(self._tokens(tokens), 1, scored_from=1, keeps_logits=True)])
        raw: NDArray[np.uint8] = job.take_logits(0)
        return raw.view(np.float32).reshape(-1, self.vocabulary)

    @_together("scores")
    def score(
        self, sequences: Iterable[Prompt], *, progress: Progress | None = None
    ) -> list[NDArray[np.float32]]:
        """Return, for each sequence, the log-probability of every token after its first."""
        requests = [Request(tokens, scored_from=1) for tokens in self._batch(as_batch(sequences))]
        job = self._finished(requests, progress)
        return [job.result(index, 0)[1].view(np.float32) for index in range(len(requests))]

    def _followers(
        self, prompts: list[Prompt], stop: Stop | None, ignore_eos: bool, **options: Any
    ) -> list[Follower]:
        stop = () if stop is None else stop
        stops = [stop] if isinstance(stop, str | int | np.integer) else list(stop)
        strings = [one for one in stops if isinstance(one, str)]
        if "" in strings:
            raise ArgumentError("generate: a stop string can't be empty")
        own = [one for one in self._surroundings.stop_tokens if 0 <= one < self.vocabulary]
        tokens = token_array(
            [one for one in stops if not isinstance(one, str)] + ([] if ignore_eos else own), "stop"
        )
        tokenizer = self._tokenizer("a stop string") if strings else self._surroundings.tokenizer
        for name, value in options.items():
            value = value.tolist() if hasattr(value, "tolist") else value
            options[name] = (
                value if isinstance(value, list | tuple | range) else [value] * len(prompts)
            )
            if len(options[name]) != len(prompts):
                raise ArgumentError(
                    f"generate: {name} must be one value, or one for each of {len(prompts)} "
                    f"prompts, got {len(value)}"
                )
        return [
            Follower(
                Request(
                    given, stop=tokens, **{name: values[index] for name, values in options.items()}
                ),
                tokenizer,
                strings,
                is_reply=is_chat(prompts[index]),
            )
            for index, given in enumerate(self._batch(prompts))
        ]

    @_together("generates")
    def generate(
        self,
        prompts: Iterable[Prompt],
        *,
        max_tokens: Each[int],
        temperature: Each[float] = 0.0,
        top_k: Each[int | None] = None,
        top_p: Each[float | None] = None,
        min_p: Each[float | None] = None,
        seed: Each[int] = 0,
        stop: Stop = (),
        ignore_eos: bool = False,
        progress: Progress | None = None,
    ) -> list[Generation]:
        """Continue each prompt. Its result is the same alone, or among any others.

        Args:
            prompts: Each is text, chat messages or token ids.
            max_tokens: The most new tokens. Like the next five, it may be a list, with one for each
                prompt.
            temperature: 0 takes the likeliest token.
            top_k: As for `sample`, like `top_p` and `min_p`.
            seed: Equal prompts with equal seeds give equal results.
            stop: Strings and tokens that end a generation, beside the model's own end tokens.
            ignore_eos: Whether to go on past the model's own end tokens.
            progress: Is called after each step, with the tokens that are done and the most there
                can be.
        """
        sampling = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "seed": seed,
        }
        followers = self._followers(
            as_batch(prompts), stop, ignore_eos, max_tokens=max_tokens, **sampling
        )
        stops = followers[0].stops if followers else ()
        with self._submitted([one.request for one in followers], stops) as job:
            while job.advance():
                for index in job.changed() if stops else ():
                    followers[index].poll(job, index)
                if progress:
                    progress(*job.progress())
            for index, follower in enumerate(followers):
                follower.poll(job, index)
        return [one.generation() for one in followers]

    def stream(
        self,
        prompt: Prompt,
        *,
        max_tokens: int,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int = 0,
        stop: Stop = (),
        ignore_eos: bool = False,
    ) -> Iterator[Generation]:
        """Yield what `generate` gives for one prompt, in pieces that print as their text."""
        sampling = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "seed": seed,
        }
        ranks = self._weights.ranks
        with contextlib.ExitStack() as stack:
            with _joint(ranks, "starts a stream"):
                (follower,) = self._followers(
                    [prompt], stop, ignore_eos, max_tokens=max_tokens, **sampling
                )
                job = stack.enter_context(self._submitted([follower.request], follower.stops))
            pieces = follower.pieces(job)
            while True:  # Another thread may ask for the next piece.
                with ranks.turn() if ranks else contextlib.nullcontext():
                    piece = next(pieces, None)
                if piece is None:
                    return
                yield piece

    def update_weights(
        self, named_float_tensors: Mapping[str, Array] | Iterable[tuple[str, Array]]
    ) -> None:
        """Take new values for some tensors, by transformers' names. All change, or none does.

        Each is brought to the format that it has now. Unfinished sequences are read again.
        """
        with self._updating:
            with _joint(self._weights.ranks, "updates the weights"):
                weights = self._weights.updated(dict(named_float_tensors))
            # Both stay alive until the decoder has one of them, whatever interrupts this.
            self._candidates = self._weights, weights
            self._decoder.update_weights(weights.for_decoder())
            self._weights = weights
            del self._candidates

    @_together("saves the model")
    def save(self, folder: str | os.PathLike[str], *, progress: Progress | None = None) -> None:
        """Write a new folder, from which `load_model` gives the same results on any device."""
        saving.save(self._weights, self._surroundings.files, Path(folder), progress)

    def digest(self, *, progress: Progress | None = None) -> str:
        """Return a SHA-256 of the weights and the config, which is the same on any device."""
        return saving.digest_of(self._weights, progress)


def _fingerprints(requests: list[Request]) -> dict[str, object]:
    """Return a hash of each field, over all the requests."""
    digests = {one.name: hashlib.sha256() for one in fields(Request)}
    for request, (name, digest) in itertools.product(requests, digests.items()):
        value = np.asarray(getattr(request, name)).tolist()
        digest.update(repr(whole(value) if isinstance(value, float) else value).encode())
    names = {"tokens": "the prompts"}
    return {names.get(name, name): digest.digest() for name, digest in digests.items()}


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    device: Any = "cpu",
    weights: DTypeLike | None = None,
    block: int | None = None,
    kv_cache: DTypeLike = "auto",
    precision: str = "strict",
    max_context: int | None = None,
    cache_tokens: int | None = None,
    step_tokens: int | None = None,
    max_sequences: int = 256,
    progress: Progress | None = None,
    group: Any = None,
) -> Model:
    """Load a model of one of the architectures in docs/checkpoints.md. None of its code is run.

    Args:
        name_or_folder: A folder with config.json and safetensors files, or a name on the Hugging
            Face hub.
        device: "cpu", "cuda" or such as "cuda:1".
        weights: The format to bring all linear layers to, such as "int8", "int4", "float8" or
            "bfloat16". By default they run as they are stored.
        block: The columns that share a scale. By default a whole row, or 128 for "int4".
        kv_cache: "int8", "bfloat16" or "float16". "auto" is int8 beside quantized weights.
        precision: "fast" lets products of floats differ between devices, and is quicker on a CPU.
        max_context: The most tokens in a sequence. By default, the config's.
        cache_tokens: The tokens that the cache holds, of all sequences. By default it grows as
            needed.
        step_tokens: The most tokens in one step. Like `cache_tokens`, it changes no result.
        max_sequences: The most sequences in one step.
        progress: Is called with the layers that are loaded, and their number.
        group: A `torch.distributed` process group, whose ranks each load a share of the model. All
            of them must then make the same calls.
    """
    place, _ = device_named("load_model", device)
    limits = {
        "cache_tokens": cache_tokens,
        "step_tokens": step_tokens,
        "max_sequences": max_sequences,
    }
    ranks = None
    if group is not None:
        from tilewright._model.ranks import Ranks

        ranks = Ranks(group, place)
    with _joint(ranks, "loads the model"):
        recipe = loading.Recipe(loading.format_named(weights), block)
        check_run_options(dtype_name(kv_cache), precision)
        source = Source(name_or_folder)
        folder = source.folder
        config = Config(read_object(folder / "config.json"), folder / "config.json", max_context)
        if (saved := config.quantization.part("attention")).values:  # As it ran in transformers.
            kv_cache = saved.choice("kv_cache", CACHES) if kv_cache == "auto" else kv_cache
            config = Config(
                config.stored, folder / "config.json", max_context or saved.integer("max_context")
            )
        formats.reader_for(config.quantization)  # Refuses before any weights are downloaded.
        tokenizer = Tokenizer(folder) if (folder / "tokenizer.json").exists() else None
        files = {
            name: (folder / name).read_bytes() for name in SIDE_FILES if (folder / name).exists()
        }
        surroundings = Surroundings(tokenizer, stop_tokens(folder, config.stored, tokenizer), files)
        checkpoint = source.checkpoint()
        if ranks:
            options = {"weights": recipe.format, "block": block, "precision": precision}
            options |= {"kv_cache": dtype_name(kv_cache), "max_context": config.max_context}
            options |= {
                "the kind of device": place.partition(":")[0],
                "the release": _core.__version__,
            }
            stored = {f"the config's {name}": one for name, one in config.stored.items()}
            ranks.check_same("load_model", options | limits | stored | files)
            ranks.check_same_weights(checkpoint)
            ranks.share = Share(config, ranks.rank, ranks.count)
        loaded = loading.load(config, checkpoint, recipe, place, progress, ranks)
        return Model(loaded, surroundings, dtype_name(kv_cache), precision, **limits)
