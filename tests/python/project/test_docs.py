"""The documents' examples run, and their links and paths lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from cli_support import cli, succeed
from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SOURCE_FOLDERS = (".ci", "cmake", "docs", "examples", "include", "python", "src", "tests")
SOURCE_FILE = re.compile(r"[\w*/-]+\.(h|cuh|cu|cpp|py|pyi|cmake)")


def blocks(page, *languages):
    return [block for block in BLOCK.findall(page.read_text("utf-8")) if block[0] in languages]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def run_python(code):
    exec(code, {})


def run_commands(script):
    """Runs only our own commands, and of those not the benchmark, which takes minutes."""
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("tilewright ") and not line.startswith("tilewright bench"):
            command, _, file = line.partition(" > ")
            printed = succeed(shlex.split(command, comments=True)[1:])
            if file:
                Path(file.split()[0]).write_text(printed, "utf-8")


def run_transcript(transcript):
    """`cat` makes the file that it shows, and a command must print just what follows it."""
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        program, *words = shlex.split(command)
        if program == "cat":
            Path(*words).write_text(shown, "utf-8")
        else:
            assert (program, cli(words).out) == ("tilewright", shown)


RUNNERS = {"python": run_python, "sh": run_commands, "console": run_transcript}


def pages(selected):
    return pytest.mark.parametrize("page", selected, ids=lambda page: page.name)


@pages([page for page in PAGES if blocks(page, *RUNNERS)])
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, code in blocks(page, *RUNNERS):
        RUNNERS[language](code)


def test_cpp_is_quoted_from_the_compiled_examples():
    def flowed(code):
        return " ".join(code.split())

    sources = [flowed(path.read_text("utf-8")) for path in (ROOT / "examples/cpp").glob("*.cpp")]
    snippets = [flowed(code) for page in PAGES for _, code in blocks(page, "cpp", "c++")]
    assert snippets
    assert [code for code in snippets if not any(code in source for source in sources)] == []


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages(PAGES)
def test_links_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


@pages(PAGES)
def test_source_paths_exist(page):
    """A page may leave out a path's first folders, as in `runtime/openmp.h`."""
    paths = [ROOT / top for top in SOURCE_FOLDERS]
    paths += [path for top in paths for path in top.rglob("*")]
    code = [*re.findall(r"`([^`]+)`", prose(page)), *(code for _, code in blocks(page, "sh"))]
    named = {
        word
        for word in " ".join(code).split()
        if SOURCE_FILE.fullmatch(word) or ("/" in word and word.split("/")[0] in SOURCE_FOLDERS)
    }
    assert [word for word in named if not any(path.match(word) for path in paths)] == []
