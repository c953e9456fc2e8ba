"""From chat messages to tokens, by a checkpoint's template. A message's text stays text."""

import functools
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from tilewright._core import ArgumentError

# Some tokenizers don't mark the tokens of their roles as special.
_ROLE = re.compile(r"<[|\uff5c].*[|\uff5c]>")
# These tags only mark the assistant's part for training.
_GENERATION_TAG = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def checked_text(text: str) -> str:
    """Return a text that a tokenizer can take."""
    if found := re.search(r"[\ud800-\udfff]", text):
        near = text[max(found.start() - 20, 0) : found.end()]
        raise ArgumentError(f"it must be valid Unicode, and isn't at {near!r}. Save it as UTF-8")
    return text


def _checked(message: Any) -> Mapping[str, Any]:
    """Only a call of a tool needs no content. A template would print None."""
    if isinstance(message, Mapping) and isinstance(message.get("role"), str):
        if isinstance(message.get("content"), str):
            return message
        if message.get("content") is None and message.get("tool_calls"):
            return {**message, "content": ""}
    raise ArgumentError(
        f'a message must have a "role" and a "content" of text, got {message!r:.80}'
    )


class Chat:
    """A template, with the tokenizer and the names of tokens that it uses."""

    def __init__(self, template: str, tokenizer: Any, named: Mapping[str, str]) -> None:
        self._template, self._tokenizer, self._named = template, tokenizer, named
        self._added = {
            one.content: token for token, one in tokenizer.get_added_tokens_decoder().items()
        }
        special = {
            one.content for one in tokenizer.get_added_tokens_decoder().values() if one.special
        }
        names = sorted(special | set(filter(_ROLE.fullmatch, self._added)), key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._mark = secrets.token_hex(16)

    @functools.cached_property
    def _compiled(self) -> Any:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        jinja.globals |= {"tools": None, "documents": None, "add_generation_prompt": True}
        return jinja.from_string(_GENERATION_TAG.sub(r"\1with\2", self._template))

    def _renamed(self, text: str) -> str:
        return self._control.sub(lambda name: f"{name[0][0]}{self._mark}{name[0][1:]}", text)

    @functools.cached_property
    def _literal(self) -> tuple[Any, dict[int, int]]:
        """The tokenizer with other names for its control tokens, and what its added tokens were."""
        stored = json.loads(self._tokenizer.to_str()) | {"post_processor": None}
        for token in stored["added_tokens"]:
            token["content"] = self._renamed(token["content"])
        copy = type(self._tokenizer).from_str(json.dumps(stored))
        return copy, {
            copy.token_to_id(self._renamed(name)): token for name, token in self._added.items()
        }

    def encode(self, messages: Sequence[Any]) -> list[int]:
        """Return the tokens that ask for a reply."""
        renamed = _mapped(list(map(_checked, messages)), self._renamed)
        try:
            text = self._compiled.render(messages=renamed, **self._named)
        except Exception as error:  # A template can fail in any way.
            raise ArgumentError(f"the chat template failed: {error}") from error
        if self._mark not in checked_text(text):
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
        # The template's control tokens take the other names, and the messages get theirs back.
        swapped = "".join(map(self._renamed, text.split(self._mark)))
        tokenizer, originals = self._literal
        return [originals.get(token, token) for token in tokenizer.encode(swapped).ids]
