"""What the commands that load a model share: options, inputs and progress bars."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import rich.progress
import typer
from rich.console import Console

import tilewright as tw
from tilewright._cli import ranks
from tilewright._cli.output import say
from tilewright._json import read_list, strict
from tilewright._model.checkpoint import Progress
from tilewright._model.config import Fields
from tilewright._model.record import tokens_in
from tilewright._writing import target_of, write_files, writing


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Name = Annotated[str, typer.Argument(metavar="MODEL", help="A folder, or a name on the hub.")]
Device = Annotated[str | None, _option("D", "cpu or cuda. By default a GPU, if there is one.")]
Weights = Annotated[
    str | None, _option("FORMAT", "Such as int8, int4, float8 or bfloat16. By default, as stored.")
]
Block = Annotated[int | None, _option("N", "The columns that share a scale, for --weights.")]
KvCache = Annotated[str, _option("DTYPE", "auto, int8, bfloat16 or float16.")]
Precision = Annotated[str, _option("P", "strict, or fast to let floats differ between devices.")]
MaxContext = Annotated[int | None, _option("N", "The most tokens in a sequence.")]
Input = Annotated[Path | None, _option("FILE", "Read many from JSON Lines.", "--input", "-i")]
Output = Annotated[
    Path | None, _option("FILE", "Write JSON Lines there.", "--out", "--output", "-o")
]


@contextlib.contextmanager
def bar(title: str) -> Iterator[Progress]:
    """Show progress on a terminal, and leave nothing behind."""
    columns = (
        title,
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    shown = rich.progress.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (sys.stderr.isatty() and ranks.is_first()),
    )
    task = shown.add_task(title)

    def advance(done: int, total: int) -> None:
        shown.update(task, completed=done, total=total)
        shown.start()  # Not before, as a download has bars of its own.

    try:
        yield advance
    finally:
        if not shown.disable:
            shown.stop()


def load(name: str, device: str | None, **options: Any) -> tw.Model:
    """Call `load_model`, with a progress bar. From now on, only the first rank prints."""
    if not ranks.is_first():
        sys.stdout = io.StringIO()
    with bar("Loading") as progress:
        device = device or ("cuda" if tw.cuda_device_count() else "cpu")
        return tw.load_model(name, progress=progress, **ranks.joined(device), **options)


def write(files: Mapping[Path, bytes]) -> None:
    """Write files, unless the first rank does."""
    if ranks.is_first():
        write_files(files)


def check_writable(source: Path | None, *paths: Path | None) -> None:
    """Refuse now what could only fail after the work, or would replace the input."""
    given = [path for path in paths if path is not None and ranks.is_first()]
    for path in given:
        if path.is_dir() or not path.parent.is_dir():
            problem = "is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise tw.ArgumentError(f"{path}: {problem}")
        with writing(path):
            target_of(path)
        if [one.resolve() for one in (source, *given) if one].count(path.resolve()) > 1:
            raise tw.ArgumentError(f"{path}: is named for two different files")


def read_prompts(text: str | None, path: Path | None, known: Sequence[str] = ()) -> list[Fields]:
    """Return the one prompt, or a file's. Each has "prompt", "messages" or "tokens"."""
    if (text is None) == (path is None):
        raise tw.ArgumentError("give either a text or --input FILE")
    items = [("the prompt", text)] if path is None else list(read_list(path, "item"))
    if not items:
        raise tw.ArgumentError(f"{path}: has no prompts")
    found = []
    for place, item in items:
        fields = Fields({"prompt": item} if isinstance(item, str) else item, place)
        kinds = [name for name in ("prompt", "text", "messages", "tokens") if name in fields.values]
        if len(kinds) != 1:
            raise tw.ArgumentError(f'{place}: must have one of "prompt", "messages" and "tokens"')
        for name in sorted(fields.values.keys() - {"id", *kinds, *known}):
            raise fields.fail(
                name, f"a prompt has only these other keys: {', '.join(['id', *known])}"
            )
        if kinds == ["text"]:
            fields.values["prompt"] = fields.values.pop("text")
        found.append(fields)
    return found


def prompt_of(fields: Fields, *, as_chat: bool, system: str | None = None) -> Any:
    """Return a prompt as `generate` takes it."""
    if "tokens" in fields.values:
        if system is not None:
            raise fields.fail("tokens", "so --system can't be added")
        return tokens_in(fields, "tokens")
    if "messages" in fields.values:
        messages = fields.get("messages")
        if not isinstance(messages, list) or not messages or not isinstance(messages[0], dict):
            raise fields.fail("messages", "must be a list of objects")
    elif not isinstance(text := fields.get("prompt"), str):
        raise fields.fail("prompt", "must be text")
    elif as_chat:
        messages = [{"role": "user", "content": text}]
    else:
        return text
    if system is None:
        return messages
    if messages[0].get("role") == "system":
        raise fields.fail("messages", "has a system message, so --system can't be added")
    return [{"role": "system", "content": system}, *messages]


@contextlib.contextmanager
def naming_lines(prompts: Sequence[Fields]) -> Iterator[None]:
    """Let an error about a prompt name its place in its file."""
    try:
        yield
    except tw.ArgumentError as error:
        subject, _, problem = str(error).partition(": ")
        places = {f"prompt {index}": one.place for index, one in enumerate(prompts)}
        if (place := (places | {"the prompt": prompts[0].place}).get(subject)) is None:
            raise
        raise tw.ArgumentError(f"{place}: {problem}") from error


def emit(
    prompts: Sequence[Fields],
    results: Sequence[Mapping[str, Any]],
    out: Path | None,
    others: Mapping[Path, bytes],
) -> None:
    """Print JSON Lines, or write them along with other files."""
    ids = ({"id": one.values["id"]} if "id" in one.values else {} for one in prompts)
    lines = [
        json.dumps(strict(own) | dict(result)) for own, result in zip(ids, results, strict=True)
    ]
    if out is None:
        say(*lines)
    write({**others, **({out: "".join(f"{line}\n" for line in lines).encode()} if out else {})})
