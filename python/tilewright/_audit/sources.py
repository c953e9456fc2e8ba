"""Finds source files, and hands each to the audit of its language."""

import json
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import tilewright as tw
from tilewright._audit.cpp import audit_cpp
from tilewright._audit.findings import Gap, Report
from tilewright._audit.fragments import audit_fragment
from tilewright._audit.triton import audit_python

_LANGUAGES = {
    **dict.fromkeys([".asc", ".cce"], "Ascend C"),
    **dict.fromkeys([".cu", ".cuh"], "CUDA"),
    **dict.fromkeys([".cpp", ".cc", ".cxx", ".c++", ".c", ".hip"], "C++"),
    **dict.fromkeys([".h", ".hpp", ".hh", ".hxx", ".h++"], "C++"),
    **dict.fromkeys([".inl", ".ipp", ".tpp", ".tcc", ".inc"], "C++"),
    ".ptx": "PTX",
    ".py": "Python",
}
_FRAGMENTS = {".inc", ".ptx"}
_MOST_MEBIBYTES = 8
# PEP 263's declaration, of anything but the default.
_PYTHON_CODING = re.compile(rb"(?:[ \t]*+(?:#.*)?\r?\n)??[ \t]*#.*?coding[:=] *+(?!utf-8)([-\w.]+)")


class Audit:
    """The audit of some files and folders. Each path in them ends up in one of the attributes.

    Attributes:
        reports: For the files that were read.
        errors: Messages about those that should have been, and couldn't be.
        skipped: What was passed over by design, whether a path or a part of a file.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.reports: dict[Path, Report] = {}
        self.errors: list[str] = []
        self.skipped: list[tuple[Path, Gap]] = []
        self._passed_over: dict[Path, str] = {}
        self._folders: set[str] = set()
        files: dict[tuple[str, str], Path] = {}
        for path in paths:
            for file in self._find(path):
                files.setdefault((os.path.realpath(file), file.suffix.lower()), file)
        for file in files.values():
            try:
                self.reports[file] = audit_file(file)
            except tw.ArgumentError as error:
                self.errors.append(str(error))
        self._list_skipped({real for real, _ in files})

    def _find(self, path: Path) -> list[Path]:
        """Return a file itself, or the sources under a folder."""
        errors = len(self.errors)
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode)
        except OSError as error:
            self._fail(error)
            return []
        files = sorted(self._walk(path)) if is_folder else [path]
        sources = [file for file in files if file.suffix.lower() in _LANGUAGES]
        if not sources and len(self.errors) == errors:
            self.errors.append(f"{path}: no kernel source, which ends in {', '.join(_LANGUAGES)}")
        return sources

    def _walk(self, top: Path) -> Iterator[Path]:
        seen: set[str] = set()
        # Links wait their turn, so that a folder is known by its own name where it can be.
        pending = deque([top])
        while pending:
            folder = pending.popleft()
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            try:
                paths = sorted(folder.iterdir())
            except OSError as error:
                self._fail(error)
                continue
            for path in paths:
                try:
                    is_folder = stat.S_ISDIR(path.stat().st_mode)
                    reason = f"unknown suffix {path.suffix}" if path.suffix else "no suffix"
                except OSError as error:
                    is_folder, reason = False, f"can't be reached: {error.strerror}"
                if path.name.startswith("."):
                    self._passed_over[path] = "hidden"
                elif is_folder:
                    pending.insert(len(pending) if path.is_symlink() else 0, path)
                elif path.suffix.lower() in _LANGUAGES:
                    yield path
                else:
                    self._passed_over[path] = reason
        self._folders |= seen

    def _fail(self, error: OSError) -> None:
        cause = "no such file or folder" if isinstance(error, FileNotFoundError) else error.strerror
        self.errors.append(f"{error.filename}: {cause}")

    def _list_skipped(self, read: set[str]) -> None:
        for path, reason in self._passed_over.items():
            if (real := os.path.realpath(path)) not in read and real not in self._folders:
                self.skipped.append((path, Gap(0, reason)))
        paths = [Path(one).parts for one in read] + [one.absolute().parts for one in self.reports]
        endings = {parts[start:] for parts in paths for start in range(len(parts))}
        for file, report in self.reports.items():
            self.skipped += [(file, gap) for gap in report.gaps]
            for name, line in report.includes.items():
                # Compilers look beside the file first, and then in folders that we don't know.
                beside = file.parent / name
                if os.path.exists(beside):  # noqa: PTH110 - Path.exists may raise.
                    is_read = os.path.realpath(beside) in read
                else:
                    is_read = Path(name).parts in endings
                if not is_read:
                    self.skipped.append((file, Gap(line, f"the header {name}")))


def audit_file(path: Path) -> Report:
    """Audit one source file.

    Raises:
        ArgumentError: If it can't be read, or doesn't parse.
    """
    suffix = path.suffix.lower()
    language = _LANGUAGES[suffix]
    try:
        text = _read(path, language)
        if suffix in _FRAGMENTS:
            return audit_fragment(text, language)
        return audit_python(text) if language == "Python" else audit_cpp(text, language)
    except OSError as error:
        raise tw.ArgumentError(f"{path}: {error.strerror}") from error
    except SyntaxError as error:
        place = f"{path}:{error.lineno}" if error.lineno else path
        raise tw.ArgumentError(f"{place}: doesn't parse: {error.msg}") from error
    except RecursionError as error:
        raise tw.ArgumentError(f"{path}: the code is nested too deeply to audit") from error
    except MemoryError as error:  # Python's parser also raises it when its own stack is full.
        raise tw.ArgumentError(f"{path}: out of memory, or nested too deeply to audit") from error


def _read(path: Path, language: str) -> str:
    if not stat.S_ISREG(path.stat().st_mode):  # A pipe or a device may never end.
        raise tw.ArgumentError(f"{path}: not a regular file")
    with path.open("rb") as file:
        data = file.read((_MOST_MEBIBYTES << 20) + 1)
    if len(data) > _MOST_MEBIBYTES << 20:
        raise tw.ArgumentError(f"{path}: over the limit of {_MOST_MEBIBYTES} MiB for a source file")
    # Code is ASCII, so the comments may be in any encoding that extends it, such as GBK.
    declared = language == "Python" and _PYTHON_CODING.match(data)
    encoding = declared[1].decode() if declared else json.detect_encoding(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding, errors="replace"))
    except (LookupError, UnicodeError) as error:
        raise tw.ArgumentError(f"{path}: can't be read in its encoding, {encoding}") from error
