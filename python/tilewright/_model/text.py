"""Between text and tokens: a model's tokenizer, and its stop tokens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright._core import ArgumentError
from tilewright._model.chat import Chat, checked_text
from tilewright._model.checkpoint import read_object
from tilewright._text import naming

# A sequence's text can depend on a few tokens before it, as for a leading space.
_CONTEXT_TOKENS = 4
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """A folder's tokenizer.json, with the files that go with it."""

    def __init__(self, folder: Path) -> None:
        import tokenizers

        path = folder / "tokenizer.json"
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # The library raises no narrower kind.
            raise ArgumentError(f"{path}: can't be read: {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = read_object(folder / "special_tokens_map.json", required=False)
        settings |= read_object(folder / "tokenizer_config.json", required=False)
        given = {
            name: one.get("content") if isinstance(one, dict) else one
            for name, one in settings.items()
        }
        named = {
            name: one
            for name, one in given.items()
            if name.endswith("_token") and isinstance(one, str)
        }
        with naming(f"{folder}: the name of a special token"):
            checked_text(" ".join(named.values()))
        template = settings.get("chat_template")
        if (path := folder / "chat_template.jinja").exists():
            template = path.read_text("utf-8-sig", "replace")
        elif isinstance(template, list):
            template = next(
                (
                    one.get("template")
                    for one in template
                    if isinstance(one, dict) and one.get("name") == "default"
                ),
                None,
            )
        self.chat = Chat(template, self._tokenizer, named) if isinstance(template, str) else None
        self.end_token: int | None = self._tokenizer.token_to_id(named.get("eos_token", ""))

    def encode(self, text: str) -> list[int]:
        """Return a text's tokens, with any that the tokenizer puts before every text."""
        return list(self._tokenizer.encode(checked_text(text)).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of all but the special tokens."""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))


class Transcript:
    """The text of a sequence's new tokens. It is the same however many of them come at a time."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._decode, self.text = tokenizer.decode, ""
        # A character has up to four tokens, and the context mustn't cut one.
        last = [token for token in prompt[-_CONTEXT_TOKENS - 3 :] if token >= 0]
        tails = (last[-count:] for count in range(_CONTEXT_TOKENS, _CONTEXT_TOKENS + 4))
        self._context = next((one for one in tails if _UNFINISHED not in self._decode(one)), [])
        self._pending: list[int] = []

    def _new_text(self, tokens: list[int]) -> str:
        before, both = self._decode(self._context), self._decode(self._context + tokens)
        return both[len(before) :] if both.startswith(before) else self._decode(tokens)

    def add(self, tokens: list[int]) -> None:
        """A character whose bytes aren't all there yet waits for them."""
        new = self._new_text(self._pending + tokens)
        if _UNFINISHED in new and len(tokens) > 1:  # One bad byte can spoil its neighbours.
            for token in tokens:
                self.add([token])
            return
        self._pending += tokens
        if new and not new.endswith(_UNFINISHED):
            self.text += new
            self._context, self._pending = self._pending, []

    def finish(self) -> None:
        """Take what still waits, as it is."""
        self.text += self._new_text(self._pending)


def stop_tokens(folder: Path, config: Mapping[str, Any], tokenizer: Tokenizer | None) -> list[int]:
    """Return every token that one of the model's files says ends a text."""
    found = [] if tokenizer is None or tokenizer.end_token is None else [tokenizer.end_token]
    generation = read_object(folder / "generation_config.json", required=False)
    for name, settings in (("config.json", config), ("generation_config.json", generation)):
        given = settings.get("eos_token_id")
        tokens = given if isinstance(given, list) else [] if given is None else [given]
        if not all(type(token) is int for token in tokens):
            raise ArgumentError(f"{folder / name}: eos_token_id must be tokens, got {given!r:.80}")
        found += tokens
    return sorted(set(found))
