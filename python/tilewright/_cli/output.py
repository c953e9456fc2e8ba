"""What the commands share in printing and in writing files."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import tilewright as tw

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Picture = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Also draw to a .png, .svg or .pdf.")
]

_PICTURES = (".png", ".svg", ".pdf")


def plain_console() -> Console:
    """Return one that neither colours numbers nor breaks lines."""
    return Console(highlight=False, soft_wrap=True)


def picture_format(path: Path) -> str:
    """Return the format that --plot asks for. Call it early, to refuse before the work is done."""
    if path.suffix.lower() not in _PICTURES:
        raise tw.ArgumentError(f"{path}: a plot must end in one of {', '.join(_PICTURES)}")
    if not path.parent.is_dir():
        raise tw.ArgumentError(f"{path}: there is no folder {path.parent}")
    return path.suffix[1:].lower()


def write_file(path: Path, data: bytes) -> None:
    """Write a file that an option names."""
    try:
        path.write_bytes(data)
    except OSError as error:
        raise tw.ArgumentError(f"{path}: can't be written: {error.strerror}") from error
