"""What the commands share in printing, and the options for it."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import tilewright as tw
from tilewright._json import to_json
from tilewright._text import escaped, escaped_prose

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Picture = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Also draw to a .png, .svg or .pdf.")
]

_PICTURES = (".png", ".svg", ".pdf")


def say(*lines: object) -> None:
    """Print each as one line, whatever names it holds."""
    sys.stdout.write("".join(f"{escaped(line)}\n" for line in lines))


def say_prose(text: str) -> None:
    """Print some of a longer text, with its own line breaks."""
    sys.stdout.write(escaped_prose(text))


def complain(message: object) -> None:
    """Print an error, as one line."""
    sys.stderr.write(f"error: {escaped(message)}\n")


def say_json(value: Any) -> None:
    """Print a value as strict JSON."""
    say(*to_json(value).splitlines())


def plain_console() -> Console:
    """Return one that takes text literally, and breaks no lines."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def picture_format(path: Path) -> str:
    """Return the format that --plot asks for. Call it early, to refuse before the work is done."""
    if path.suffix.lower() not in _PICTURES:
        raise tw.ArgumentError(f"{path}: a plot must end in one of {', '.join(_PICTURES)}")
    if not path.parent.is_dir():
        raise tw.ArgumentError(f"{path}: there is no folder {path.parent}")
    return path.suffix[1:].lower()
