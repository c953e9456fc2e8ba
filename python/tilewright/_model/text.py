"""Between text and tokens: a model's tokenizer, its chat template, and its stop tokens."""

import functools
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from tilewright._core import ArgumentError
from tilewright._model.checkpoint import read_object

# A sequence's text can depend on a few tokens before it, as for a leading space.
_CONTEXT_TOKENS = 4
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


def _refuse_chat(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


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
        named = {
            name: one.get("content") if isinstance(one, dict) else one
            for name, one in settings.items()
        }
        self._named = {
            name: one
            for name, one in named.items()
            if name.endswith("_token") and isinstance(one, str)
        }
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
        self.template = template if isinstance(template, str) else None
        self.end_token: int | None = self._tokenizer.token_to_id(self._named.get("eos_token", ""))

    def encode(self, text: str, *, adds_special: bool = True) -> list[int]:
        """Return a text's tokens, by default with any that the tokenizer puts before every text."""
        return self._encode(self._tokenizer, text, adds_special)

    @staticmethod
    def _encode(tokenizer: Any, text: str, adds_special: bool) -> list[int]:
        if found := re.search(r"[\ud800-\udfff]", text):
            raise ArgumentError(
                f"a prompt must be valid Unicode, and character {found.start()} isn't"
            )
        return list(tokenizer.encode(text, add_special_tokens=adds_special).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of all but the special tokens."""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    @functools.cached_property
    def _special(self) -> re.Pattern[str]:
        added = self._tokenizer.get_added_tokens_decoder().values()
        names = sorted((one.content for one in added if one.special), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    @functools.cached_property
    def _literal(self) -> Any:
        """The same tokenizer, for which a special token's name is plain text."""
        copy = type(self._tokenizer).from_str(self._tokenizer.to_str())
        copy.encode_special_tokens = True
        return copy

    @functools.cached_property
    def _compiled(self) -> Any:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals |= {
            "raise_exception": _refuse_chat,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        # These tags only mark the assistant's part for training.
        return jinja.from_string(
            re.sub(
                r"(\{%-?\s*)(end)?generation(\s*-?%\})",
                lambda tag: f"{tag[1]}{tag[2] or ''}with{tag[3]}",
                self.template or "",
            )
        )

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """Return the tokens that ask for a reply. A special token's name stays text."""
        if self.template is None:
            raise ArgumentError(
                "the model has no chat template, so a prompt must be text or token ids"
            )
        for message in messages:
            if (
                not isinstance(message, Mapping)
                or not isinstance(message.get("role"), str)
                or "content" not in message
            ):
                raise ArgumentError(
                    f'a message must have a "role" and a "content", got {message!r:.80}'
                )
        mark = secrets.token_hex(16)
        marked = _mapped(
            messages,
            lambda text: self._special.sub(lambda name: name[0][0] + mark + name[0][1:], text),
        )
        try:
            text = self._compiled.render(messages=marked, add_generation_prompt=True, **self._named)
        except Exception as error:  # A template can fail in any way.
            raise ArgumentError(f"the chat template failed: {error}") from error
        if mark not in text:
            return self.encode(text, adds_special=False)
        tokens = []
        for index, piece in enumerate(self._special.split(text)):
            tokenizer = self._tokenizer if index % 2 else self._literal
            tokens += self._encode(tokenizer, piece.replace(mark, ""), False)
        return tokens


class Transcript:
    """The text of a sequence's new tokens, as they come."""

    def __init__(self, tokenizer: Tokenizer | None, prompt: Sequence[int]) -> None:
        self._tokenizer, self.text = tokenizer, ""
        self._context, self._pending = list(prompt[-_CONTEXT_TOKENS:]), list[int]()

    def add(self, tokens: Sequence[int], *, is_last: bool = False) -> None:
        """A character whose bytes aren't all there yet waits for them."""
        if self._tokenizer is None:
            return
        self._pending += tokens
        before = self._tokenizer.decode(self._context).rstrip(_UNFINISHED)
        new = self._tokenizer.decode(self._context + self._pending)[len(before) :]
        if is_last or (new and not new.endswith(_UNFINISHED)):
            self.text += new
            self._context, self._pending = self._pending, []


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
