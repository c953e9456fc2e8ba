"""`tilewright golden` works in pieces, and writes the files that one piece would give."""

import io
import json
import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from cli_support import assert_refused, succeed
from golden_support import FUSED, contents, load, peak_memory
from safetensors.numpy import save
from valid_calls import Calls

import tilewright as tw
from tilewright import _reference
from tilewright._golden import calls, cutting, inputs, region
from tilewright._golden.calls import Call
from tilewright._golden.expectation import expect
from tilewright._golden.pieces import Pieces, expect_in_pieces
from tilewright._ops import OPERATORS, family_of


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_pieces_give_the_whole(call):
    pieced = expect_in_pieces(call)
    for name, whole in expect(call).items():
        assert pieced[name].parts.keys() == whole.parts.keys()
        for key, wanted in whole.parts.items():
            got = pieced[name].parts[key]
            if wanted.dtype == np.float64:
                floor = 1e-13 if key == "expected" else 0
                np.testing.assert_allclose(got, wanted, rtol=1e-11, atol=floor, strict=True)
            else:
                assert (got.shape, got.tobytes()) == (wanted.shape, wanted.tobytes())


@pytest.mark.parametrize("op", OPERATORS)
def test_pieces_of_any_call_give_the_whole(monkeypatch, op):
    for seed in range(2 if family_of(op) == "elementwise" else 10):
        monkeypatch.setattr(cutting, "PIECE_BYTES", [400, 2000][seed % 2])
        drawn = Calls(op, seed, [0] * (seed % 4 == 3) + [2, 3, 7, 19, 40], 400).draw()
        call = Call(op, {name: value for name, value in drawn.items() if value is not None})
        dtypes = {one.dtype.name for one in call.tensors.values()}
        if not dtypes & {"complex64", "complex128", "float8_e5m2"}:
            assert_pieces_give_the_whole(call)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("matmul", {"a": (30,), "b": (3, 30, 9)}),
        ("matmul", {"a": (3, 9, 30), "b": (30,), "add": (9,)}),
        ("matmul", {"a": (2, 8192), "b": (8192, 600)}),  # The order over K depends on the whole N.
        ("quant_matmul", {"a": (3, 5, 8), "b": (8, 9), "a_scale": (15,), "b_scale": (9, 1)}),
        ("quant_matmul", {"a": (3, 5, 8), "b": (8, 9), "a_scale": (5,), "b_scale": (3, 1, 9)}),
        ("quant_matmul", {"a": (4, 8), "b": (4, 8, 9), "a_scale": (4, 1, 1), "b_scale": (4, 9, 1)}),
        ("grouped_matmul", {"a": (20, 8), "b": (3, 8, 9), "a_scale": (20,), "b_scale": (3, 9, 1)}),
    ],
)
def test_pieces_of_products_with_rarer_shapes(monkeypatch, op, shapes):
    monkeypatch.setattr(cutting, "PIECE_BYTES", 1 << 24 if 8192 in shapes["a"] else 700)
    factors = "float32" if op == "matmul" else "int8"
    given = {
        name: tw.Spec(shape, factors if name in ("a", "b") else "float32")
        for name, shape in shapes.items()
    }
    call = Call(op, given | ({"group_sizes": np.array([7, 0, 9])} if "group" in op else {}))
    assert len(list(Pieces(call).cutting.pieces())) > 1
    assert_pieces_give_the_whole(call.filled(inputs.drawing(call, 0)))


@pytest.mark.parametrize("op", ["argmax", "argmin", "max"])
def test_first_extreme_wins_across_pieces(monkeypatch, op):
    monkeypatch.setattr(cutting, "PIECE_BYTES", 200)
    x = np.zeros((9, 40), np.float32)
    x[2, 35] = x[3, 1] = np.nan
    np.testing.assert_array_equal(
        expect_in_pieces(Call(op, {"x": x}))["y"].values, np.nan if op == "max" else 115
    )


def test_wide_weights_give_exact_sums(monkeypatch, random):
    monkeypatch.setattr(_reference.matmul, "_WIDENED_ELEMENTS", 50)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in [(4, 30), (30, 11)])
    (sums,) = _reference.expected("quant_matmul", a, b, out_dtype="int32")
    np.testing.assert_array_equal(sums, a.astype(int) @ b)


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "bin"])
@pytest.mark.parametrize(
    "call",
    [
        "gelu bfloat16:2x21x70 --layout nz",
        "transpose int16:5x21x30 perm=2,0,1",
        f"{FUSED} smooth_scale=bfloat16:3x100 group_sizes=30,0,5 --arithmetic ascend --nz y",
        "quant_matmul int8:21x70 int8:70x37 float32:21 float32:37 bias=float32:37 --layout nz",
    ],
)
def test_files_are_those_of_one_piece(monkeypatch, here, call, suffix):
    succeed(f"golden {call} --format {suffix} -o whole")
    monkeypatch.setattr(cutting, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(calls, "RUN", 333)
    monkeypatch.setattr(region, "_GAP", 100)
    monkeypatch.setattr(region, "_WINDOW_BYTES", 300)
    succeed(f"golden {call} --format {suffix} -o pieced")
    assert contents(here / "pieced") == contents(here / "whole")


def test_files_have_the_libraries_bytes(here):
    call = f"golden {FUSED} smooth_scale=bfloat16:100 bias=int32:200 scale=float16:"
    for suffix in ["npy", "npz", "safetensors"]:
        succeed(f"{call} --format {suffix} -o {suffix}")
    tensors = load(here / "npy")[1]
    archive, single = io.BytesIO(), io.BytesIO()
    np.savez(archive, **tensors)
    np.save(single, tensors["smooth_scale"])
    assert Path("npy/inputs/smooth_scale.npy").read_bytes() == single.getvalue()
    assert Path("npz/inputs.npz").read_bytes() == archive.getvalue()
    assert Path("safetensors/inputs.safetensors").read_bytes() == save(tensors)


def uniform_with_zeros(random, size):
    return (random.random(size, np.float32) * 600 - 300) * (random.random(size, np.float32) > 0.1)


@pytest.mark.parametrize(
    ("call", "at_once"),
    [
        ("exp float32:1001", lambda random: random.standard_normal(1001, np.float32)),
        ("abs int8:1001", lambda random: random.integers(-128, 128, 1001, np.int8)),
        ("abs int16:1001", lambda random: random.integers(-1000, 1001, 1001, np.int16)),
        ("abs uint16:1001", lambda random: random.integers(0, 1001, 1001, np.uint16)),
        ("abs int64:1001", lambda random: random.integers(-1000, 1001, 1001)),
        ("cast float32:1001 dtype=int8", lambda random: uniform_with_zeros(random, 1001)),
    ],
)
def test_inputs_are_those_of_one_draw(monkeypatch, call, at_once):
    monkeypatch.setattr(calls, "RUN", 37)
    succeed(f"golden {call} --seed 5")
    wanted = at_once(np.random.default_rng([5, zlib.crc32(b"x")]))
    np.testing.assert_array_equal(np.load("golden/inputs/x.npy"), wanted, strict=True)


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("gelu", [(16384, 8192)], {}),
        ("dynamic_quant", [(1, 16384, 8192)], {}),
        ("dynamic_quant", [(1 << 27,)], {"block": 128}),
        ("softmax", [(16384, 8192)], {"axis": 0}),
        ("layer_norm", [(16384, 8192)], {}),
        ("var", [(16384, 8192)], {}),
        ("argmax", [(1 << 27, 3)], {"axis": 0}),
        ("matmul", [(16384, 4096), (4096, 28672)], {}),
        ("transpose", [(16384, 8192)], {}),
        ("space_to_batch", [(1 << 20, 2, 2, 64)], {"block": (2, 2)}),
    ],
)
def test_large_calls_have_small_pieces(op, shapes, options):
    names = "ab" if op == "matmul" else "x"
    specs = {name: tw.Spec(shape, "float16") for name, shape in zip(names, shapes, strict=True)}
    cuts = Pieces(Call(op, specs | options)).cutting
    first = next(cuts.pieces())[0]
    assert sum(one.memory(first) for one in [*cuts.inputs.values(), *cuts.outputs]) <= 1 << 27


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_less_than_the_files(here):
    out, peak = peak_memory("golden relu float32:6000x8192 --format safetensors")
    written = sum(path.stat().st_size for path in (here / "golden").iterdir())
    shutil.rmtree("golden")
    assert "Wrote relu" in out
    assert peak < 0.6 * written


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gelu float16:1000000000x1000000", "golden: needs 10,000,000,000 MB of disk space"),
        ("matmul float16:100000000x8 float16:8x100000000", "MB of disk space"),
        ("softmax float16:1000000000000000", "out of memory: a part of the call that can't be cut"),
    ],
)
def test_what_cannot_fit_is_refused_at_once(here, words, message):
    assert_refused(f"golden {words}", message)
    assert not list(here.iterdir())


def test_a_lists_cases_share_the_disk(monkeypatch, here):
    case = json.dumps({"inputs": [{"name": "x", "dtype": "float32", "shape": [500, 500]}]})
    (here / "Sum.json").write_text(f"{case}\n" * 3)
    usage = shutil.disk_usage(here)._replace(free=2_400_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: usage)
    assert_refused("golden Sum.json", "needs 3 MB of disk space, and 2 MB are free")
    succeed("golden Sum.json --case 1 --case 3")
