"""Finds source files, and hands each to the audit of its language."""

import json
from collections.abc import Iterator
from pathlib import Path

import tilewright as tw
from tilewright._audit.findings import Report
from tilewright._audit.tiers import audit_cpp
from tilewright._audit.triton import audit_python

_LANGUAGES = {
    **dict.fromkeys([".asc", ".cce"], "Ascend C"),
    **dict.fromkeys([".cu", ".cuh"], "CUDA"),
    **dict.fromkeys([".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".hh", ".hxx", ".inl"], "C++"),
    ".py": "Python",
}


def find_sources(path: Path) -> list[Path]:
    """Return a file itself, or the sources under a folder, without hidden ones.

    Raises:
        ArgumentError: If there are none.
    """
    if not path.exists():
        raise tw.ArgumentError(f"{path}: no such file or folder")
    files = sorted(_walk(path)) if path.is_dir() else [path]
    sources = [file for file in files if file.suffix.lower() in _LANGUAGES]
    if not sources:
        raise tw.ArgumentError(f"{path}: no kernel source, which ends in {', '.join(_LANGUAGES)}")
    return sources


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise tw.ArgumentError(f"{error.filename}: {error.strerror}")

    for folder, folders, names in top.walk(on_error=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (folder / name for name in names if not name.startswith("."))


def audit_file(path: Path) -> Report:
    """Audit one source file.

    Raises:
        ArgumentError: If it can't be read, or doesn't parse.
    """
    language = _LANGUAGES[path.suffix.lower()]
    try:
        # Code is ASCII, so the comments may be in any encoding that extends it, such as GBK.
        text = path.read_text(json.detect_encoding(path.read_bytes()), errors="replace")
        return audit_python(text) if language == "Python" else audit_cpp(text, language)
    except OSError as error:
        raise tw.ArgumentError(f"{path}: {error.strerror}") from error
    except SyntaxError as error:
        place = f"{path}:{error.lineno}" if error.lineno else path
        raise tw.ArgumentError(f"{place}: doesn't parse: {error.msg}") from error
    except RecursionError as error:
        raise tw.ArgumentError(f"{path}: an expression is nested too deeply to audit") from error
