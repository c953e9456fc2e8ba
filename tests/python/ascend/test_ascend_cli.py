"""`tilewright check`, and the files that `tilewright plan` writes."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from cli_support import cli, refusal, succeed
from matplotlib.image import imread

import tilewright as tw
from tilewright import _core
from tilewright._cli import plan_picture

PRODUCT = ["matmul", "float16:1024x512", "float16:512x1024"]


@pytest.fixture
def text():
    return succeed("plan", PRODUCT, "--target ascend910b --json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_a_tiling_as_users_save_it(text, tmp_path, encoding):
    clean, saved = tmp_path / "a" / "tiling.json", tmp_path / "tiling.json"
    clean.parent.mkdir()
    for source, status in ((text, 0), (text.replace('"Kb": 512', '"Kb": 500'), 1)):
        clean.write_text(source)
        messy = "\n\n// 切分方案\n" + source.replace('"cores"', '/* 核数 */\n\n"cores"')
        saved.write_text(messy, encoding, newline="\r\n")
        assert cli("check", saved, "--json") == cli("check", clean, "--json")
        assert cli("check", saved).status == status
    assert f"{saved}: k: Ka is 512, but Kb is 500\n" in cli("check", saved).out
    assert "never run on a device" in cli("check", saved).out
    assert json.loads(cli("check", saved, "--json").out)["violations"][0]["rule"] == "k"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:300], "broken JSON ("),
        (lambda _: "", "there is no JSON in it"),
        (lambda _: "[]", "the plan must be an object, got an array"),
        (lambda text: text.replace('"baseK"', '"basek"'), "the tiling has no baseK"),
        (lambda text: text.replace('"baseM": ', '"baseM": -'), "baseM must be from 1"),
        (lambda text: text.replace('"lda": 512', '"lda": "512"'), "tiling.lda must be an integer"),
        (lambda text: text.replace('"L0C",', '"L3",'), "the memory of c0 must be"),
        (lambda text: text.replace('"lda"', '"baseM": 16, "lda"'), "baseM is both in tiling"),
        (lambda text: text.replace("ascend910b", "h100"), 'target must be one of "ascend910b"'),
        (lambda text: text.replace('version": 1', 'version": 2'), "format_version is 2"),
    ],
)
def test_an_unusable_tiling(text, tmp_path, spoil, message):
    path = tmp_path / "tiling.json"
    path.write_text(spoil(text))
    assert refusal("check", path).startswith(f"{path}: {message}")


def test_format_version_1_is_read():
    """Written out, so that it stays as users have stored it."""
    tiling = (
        "rows=4 span=64 spans_per_row=1 input_bytes=4 output_bytes=1 pairing=0 reduces=0 "
        "has_weight_scale=0 has_bias=0 has_smooth_scale=0 scale_by_column=0 offset_by_column=0 "
        "rows_per_tile=2 segment=64 row_tiles=2 tail_rows=2 segments=1 tail_segment=64 tiles=2 "
        "tiles_per_core=1 full_cores=2 tail_core_tiles=1"
    )
    plan = {
        "format_version": 1,
        "op": "quantize",
        "target": "ascend910b",
        "cores": 2,
        "workspace": 0,
        "buffers": {"UB": 1792},
        "tiling": {
            name: int(value) for name, value in (pair.split("=") for pair in tiling.split())
        },
        "allocations": [
            {"name": name, "memory": "UB", "bytes": size, "alignment": 32, "copies": copies}
            for name, size, copies in (("x", 512, 2), ("y", 128, 2), ("values", 512, 1))
        ],
    }
    assert tw.check_plan(plan) == []


def test_the_cube_tiling_as_a_file(tmp_path):
    path = tmp_path / "tiling.bin"
    succeed("plan", PRODUCT, "--target ascend910b --cube-tiling", path)
    assert np.fromfile(path, "<i4")[:5].tolist() == [24, 1024, 1024, 512, 512]
    assert path.stat().st_size == 200


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--plot", "plan.jpg"], "plan.jpg: a plot must end in one of .png, .svg, .pdf"),
        (["--plot", "missing/plan.png"], "missing/plan.png: there is no folder missing"),
        (["--target", "ascend910b", "--cube-tiling", "."], ".: can't be written"),
        (["--plot", "plan.png", "--cube-tiling", "tiling.bin"], "matmul on cpu has no TCubeTiling"),
    ],
)
def test_files_that_cant_be_written(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("plan", PRODUCT, words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("ascend910b", PRODUCT),
        ("ascend950", ["dynamic_quant", "float32:4000000x4096"]),
        ("h100", ["sum", "float32:0x8", "axis=1"]),
        ("cpu", ["exp", "float32:3000x3000"]),
    ],
)
def test_pictures(tmp_path, target, words):
    path = tmp_path / ("plan.PNG" if target == "cpu" else "plan.svg")
    succeed("plan", words, "--target", target, "--plot", path)
    if target == "cpu":
        assert imread(path).std() > 0.1
    else:
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
        assert ("never run on a device" in path.read_text("utf-8")) == (target != "h100")


@pytest.mark.parametrize("target", ["cpu", "h100", "ascend910b", "ascend950"])
@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("matmul", [(3, 3000, 9000), (3, 9000, 5000)], {}),
        ("matmul", [(64, 100_000), (100_000, 64)], {}),
        ("dynamic_quant", [(300, 50_000)], {}),
        ("sum", [(5000, 3000)], {"axis": 0}),
        ("transpose", [(1000, 3000)], {}),
    ],
)
def test_a_picture_has_each_tile_once(target, op, shapes, options):
    plan = tw.plan(op, *(tw.Spec(shape, "float16") for shape in shapes), target=target, **options)
    grid = plan_picture._lay_out(plan, _core.schedule_of(plan))
    count = len(grid.cores)
    assert count == plan.tiling.get("tiles", count)
    assert len(set(zip(grid.rows, grid.columns, strict=True))) == count
    assert len(set(zip(grid.cores, grid.turns, strict=True))) == count
    assert grid.cores.max() < plan.cores
    if target.startswith("ascend"):
        assert grid.turns.max() + 1 == plan.tiling["tiles_per_core"]
