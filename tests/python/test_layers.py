"""Includes and imports run one way."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BACK_ENDS = {"src/cpu", "src/cuda", "src/ascend"}
# What each part of the package may import. The core is the modules at its top.
MAY_IMPORT = {
    "core": set(),
    "torch": {"core"},
    "npu": {"core", "torch"},
    "_reference": {"core"},
    "_audit": {"core"},
    "_bench": {"core", "_reference"},
    "_golden": {"core", "_reference"},
    "_cli": {"core", "_reference", "_audit", "_bench", "_golden"},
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
    is_part = below and (len(below) > 1 or below[0] in MAY_IMPORT)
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
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
