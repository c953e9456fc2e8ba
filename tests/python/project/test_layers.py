"""Includes and imports run one way, families keep apart, and folders stay small."""

import ast
import collections
import graphlib
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

BACK_ENDS = {"src/cpu", "src/cuda", "src/ascend"}
# Each has its own problem, and may have a folder of that name in each layer.
FAMILIES = {path.stem for path in (ROOT / "src/core/problems").iterdir()}
MAX_FILES = 25
# What each part of the package may import. The core is `_ops`, `_model` and the top's modules.
MAY_IMPORT = {
    "core": set(),
    "torch": {"core"},
    "npu": {"core", "torch", "_triton"},
    "_reference": {"core"},
    "_audit": {"core"},
    "_bench": {"core", "_reference"},
    "_golden": {"core", "_reference"},
    "_triton": {"core", "_golden"},
    "_cli": {"core", "_reference", "_audit", "_bench", "_golden", "_triton"},
    "__main__": {"_cli"},
}


def test_includes_follow_the_architecture_page():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    order = re.findall(r"^\| `((?:include|src)/\w+)/` \|", page, re.MULTILINE)
    folders = [
        path for top in ("include", "src") for path in (ROOT / top).iterdir() if path.is_dir()
    ]
    assert set(order) == {folder.relative_to(ROOT).as_posix() for folder in folders}
    by_name = {Path(folder).name: folder for folder in order}
    wrong = []
    for index, own in enumerate(order):
        allowed = {own, *order[:index]} - (BACK_ENDS - {own} if own in BACK_ENDS else set())
        for path in (ROOT / own).rglob("*.*"):
            for name in re.findall(
                r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text("utf-8"), re.M
            ):
                if ".." in name or by_name.get(name.partition("/")[0], own) not in allowed:
                    wrong.append(f"{path.relative_to(ROOT)} includes {name}")
    assert wrong == []


def test_the_decoder_uses_only_the_public_api():
    sources = (path.read_text("utf-8") for path in (ROOT / "src/model").iterdir())
    folders = {one for text in sources for one in re.findall(r'^#include "(\w+)/', text, re.M)}
    assert folders == {"model", "tilewright"}


def family_of(path):
    """Of a path below src/."""
    return next((part for part in Path(path).with_suffix("").parts if part in FAMILIES), None)


def includes_below(path, seen):
    """Yields the files of src/ that one includes, directly or not."""
    for name in re.findall(r'^#include "(.+?)"', (ROOT / "src" / path).read_text("utf-8"), re.M):
        if name not in seen and (ROOT / "src" / name).exists():
            seen.add(name)
            yield name
            yield from includes_below(name, seen)


def test_families_do_not_include_each_other():
    """They compose in ops/, where one may be a step of another. Ascend's files serve them all."""
    sources = [path.relative_to(ROOT / "src") for path in (ROOT / "src").rglob("*.*")]
    below_ops = [path for path in sources if not {"ops", "ascend"} & set(path.parts)]
    assert {family_of(path) for path in below_ops} == {None, *FAMILIES}
    wrong = [
        f"{path} reaches {name}"
        for path in below_ops
        for name in includes_below(path, set())
        if family_of(name) not in (None, family_of(path))
    ]
    assert wrong == []


def test_only_fused_operators_include_other_families_of_operators():
    wrong = [
        f"{path.relative_to(ROOT)} reaches {name}"
        for family in FAMILIES
        for path in (ROOT / "src/ops" / family).iterdir()
        for name in includes_below(path, set())
        if name.startswith("ops/") and family_of(name) not in (None, family)
    ]
    assert wrong == []


def test_no_folder_is_crowded():
    sizes = collections.Counter(
        path.parent.relative_to(ROOT).as_posix()
        for top in ("include", "src", "python", "tests")
        for path in (ROOT / top).rglob("*.*")
        if "__pycache__" not in path.parts
    )
    assert {folder: size for folder, size in sizes.items() if size > MAX_FILES} == {}


def package_imports():
    """Returns the package's modules that each of its modules imports, in functions too."""
    paths = {}
    for path in (ROOT / "python/tilewright").rglob("*.py*"):
        if path.suffix in (".py", ".pyi"):
            parts = path.relative_to(ROOT / "python").with_suffix("").parts
            paths[".".join(parts).removesuffix(".__init__")] = path
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imports[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[module].update(name if name in paths else node.module for name in names)
    return {module: names & paths.keys() for module, names in imports.items()}


def part_of(module):
    _, *below = module.split(".")
    is_part = (
        below and below[0] not in ("_ops", "_model") and (len(below) > 1 or below[0] in MAY_IMPORT)
    )
    return below[0] if is_part else "core"


def test_the_parts_of_the_package_import_downwards():
    wrong = [
        f"{module} imports {other}"
        for module, others in package_imports().items()
        for other in others
        if part_of(other) not in {part_of(module), *MAY_IMPORT[part_of(module)]}
    ]
    assert wrong == []


def test_no_modules_import_each_other():
    order = list(graphlib.TopologicalSorter(package_imports()).static_order())  # Raises at a cycle.
    assert order.index("tilewright._core") < order.index("tilewright")


def test_heavy_libraries_are_loaded_only_by_what_needs_them():
    program = """
import sys, tilewright
print(*{"typer", "rich"} & sys.modules.keys())
import tilewright._cli
print(*{"torch", "matplotlib", "safetensors", "tree_sitter"} & sys.modules.keys())
print(*{"tokenizers", "huggingface_hub", "jinja2"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
