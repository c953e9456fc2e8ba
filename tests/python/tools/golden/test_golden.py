"""`tilewright golden`: its calls, its case lists and its folder."""

import json
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from cli_support import assert_refused, cli, succeed, succeed_alone
from golden_support import CALLS, FUSED, contents, load, run_kernel
from safetensors.numpy import load_file

import tilewright as tw
from tilewright._golden import ascend, manifest
from tilewright._golden.calls import Call


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("call", CALLS)
def test_every_operator_passes_its_own_golden(here, call):
    succeed(f"golden {call}")
    for values in load(here / "golden")[2].values():
        assert np.isfinite(values.astype(float)).all()
        assert values.size < 10 or len(np.unique(values.astype(float))) > 1
    run_kernel(here / "golden", here / "mine")
    succeed("verify mine golden")


def test_values_and_bound_are_the_documented_ones(here):
    succeed("golden sum float16:5x1000 axis=1")
    fields, inputs, expected = load(here / "golden")
    x = inputs["x"].astype(float)
    np.testing.assert_array_equal(expected["y"], x.sum(1), strict=True)
    bound = np.load(here / "golden" / fields["outputs"]["y"]["bound"]["file"])
    np.testing.assert_allclose(bound, 11 * 2.0**-24 * abs(x).sum(1), rtol=1e-12)


def test_inputs_are_valid_and_use_the_codes(here):
    succeed(f"golden {FUSED} group_sizes=int32:5 scale=float32:5x100")
    _, inputs, expected = load(here / "golden")
    assert inputs["group_sizes"].sum() == 37
    assert inputs["group_sizes"].min() >= 0
    assert all((inputs[name] > 0).all() for name in ["weight_scale", "activation_scale", "scale"])
    assert inputs["x"].min() < 0
    assert len(np.unique(expected["y"])) > 200
    assert np.mean(abs(expected["y"].astype(int)) >= 127) < 0.2


def test_seed_decides_the_bytes(here):
    for out, words in {"a": "", "b": "", "c": "--seed 1", "d": "bias=int32:200"}.items():
        succeed(f"golden {FUSED} {words} -o {out}")
    a, b, c, d = (contents(here / out) for out in "abcd")
    assert a == b
    assert c["inputs/x.npy"] != a["inputs/x.npy"] == d["inputs/x.npy"]


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        ("npz", lambda path: np.load(path)["b"]),
        ("safetensors", lambda path: load_file(path)["b"]),
        ("bin", lambda path: np.fromfile(path, "bfloat16")),
    ],
)
def test_formats_hold_the_same_tensors(here, suffix, read):
    call = "golden matmul bfloat16:9x70 bfloat16:70x20"
    succeed(call)
    succeed(f"{call} --format {suffix} -o other")
    file = json.loads((here / "other/manifest.json").read_text())["inputs"]["b"]["file"]
    assert read(here / "other" / file).tobytes() == np.load("golden/inputs/b.npy").tobytes()
    run_kernel(here / "golden", here / "mine")
    verdicts = [succeed(f"verify mine {name}") for name in ["golden", "other"]]
    assert verdicts[0] == verdicts[1]


def test_nz_has_the_fractals_of_the_outputs_dtype(here):
    call = "golden quant_matmul int8:2x21x70 int8:70x37 b_scale=float32:37x1 out_dtype=float16"
    succeed(call)
    succeed(f"{call} --layout nz -o all")
    succeed(f"{call} --nz b -o one")
    (_, inputs, expected), (fields, nz_inputs, nz_expected) = map(
        load, [here / "golden", here / "all"]
    )
    for name in "ab":
        np.testing.assert_array_equal(nz_inputs[name], tw.to_nz(inputs[name]), strict=True)
    assert nz_inputs["b_scale"].shape == (37, 1)
    y = expected["y"].astype("float16")
    np.testing.assert_array_equal(nz_expected["y"].astype("float16"), tw.to_nz(y), strict=True)
    assert fields["outputs"]["y"]["stored_shape"] == [2, 3, 2, 16, 16]
    assert [one.ndim for one in load(here / "one")[1].values()] == [3, 4, 2]

    y[1, 20, 35] += 100
    padding = tw.to_nz(np.ones_like(y)) == 0
    np.where(padding, np.float16("nan"), tw.to_nz(y)).tofile("y.bin")
    np.save("y.npy", y)
    (flat,), (fractal,) = (
        json.loads(cli(f"verify {pair} --json").out)["tensors"]
        for pair in ["y.npy golden", "y.bin all"]
    )
    assert fractal["worst"][0]["index"] == [1, 20, 35]
    assert (fractal["special_mismatches"], fractal["elements"]) == (0, y.size)
    assert fractal["mere"] == pytest.approx(flat["mere"])
    assert_refused("verify y.npy all", "y.npy: has the shape [2, 21, 37]", "NZ layout")


def test_ascend_sigmoid_has_its_stated_error_and_clamp():
    x = np.linspace(-50, 50, 500_001, dtype=np.float32)
    share = ascend.sigmoid(x)
    assert share.dtype == np.float32
    assert 2**-19 < abs(share * (1 + np.exp(-x.astype(float))) - 1).max() < 2**-18.7
    assert ascend.sigmoid(np.float32([-1e30, 1e30])).tolist() == [share[0], share[-1]]


def test_ascend_codes_go_through_float16():
    # With a gate of 64, a value is 64 times its linear part. float16 makes 100.51 a tie.
    x = np.float32([[64, 64, 64, 127, 100.51, -101.49], [64, 64, 64, 0, 0, 0]])
    y, scale = ascend.dequant_swiglu_quant(Call("dequant_swiglu_quant", {"x": x}))
    assert y.tolist() == [[127, 100, -102], [0, 0, 0]]
    assert tw.dequant_swiglu_quant(x)[0][0].tolist() == [127, 101, -101]
    np.testing.assert_allclose(scale, np.float32([[64], [0]]), rtol=2**-22, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        "gate=second bias=int32:200",
        "gate=even clamp=7 alpha=1.702 linear_bias=1 bias=float16:200",
        "smooth_scale=bfloat16:3x100 group_sizes=30,0,5",
    ],
)
def test_ascend_arithmetic_passes_against_float64_and_differs(options):
    succeed(f"golden {FUSED} {options} -o exact")
    told = succeed(f"golden {FUSED} {options} -o recipe --arithmetic ascend")
    assert told.count("the Ascend arithmetic passed") == 2
    y, scale = json.loads(succeed("verify recipe exact --json"))["tensors"]
    assert 0 < y["differing"] < 0.03 * y["elements"]
    assert scale["dtype"] == "float32"


def tensor(name, dtype, shape):
    return {"name": name, "type": "tensor", "dtype": dtype, "shape": shape}


def line(*tensors, **values):
    attributes = [{"name": name, "type": "attr", "value": one} for name, one in values.items()]
    return json.dumps({"inputs": [*tensors, *attributes]})


FUSED_TENSORS = [
    tensor("x", "int32", [6, 64]),
    tensor("weight_scale", "float32", [1, 64]),
    tensor("activation_scale", "float32", [6, 1]),
    tensor("bias", "int32", [64]),
    tensor("quant_scale", "bfloat16", [1, 32]),
    tensor("quant_offset", "bfloat16", None),
    tensor("group_index", "int64", [1]),
]
GLU = {"activate_left": True, "quant_mode": 0, "clamp_limit": 5.0, "glu_alpha": 1.5, "glu_bias": 1}
FUSED_LINES = [line(*FUSED_TENSORS, **GLU, swiglu_mode=mode) for mode in (0, 1)]
X = tensor("x", "float16", [4, 8])


def test_list_is_read_as_the_benchmark_reads_it(here):
    (here / "mine.json").write_text("\n".join(FUSED_LINES))
    succeed("golden mine.json")
    (first, inputs, _), (second, _, _) = (load(here / f"golden/case_00{n}") for n in (1, 2))
    assert first["options"] == {"gate": "first"}
    assert second["options"] == {"gate": "even", "clamp": 5, "alpha": 1.5, "linear_bias": 1}
    assert list(inputs) == ["x", "weight_scale", "activation_scale", "smooth_scale", "group_sizes"]
    assert 0 <= inputs["x"].min() < 900 < inputs["x"].max() < 1000
    assert inputs["weight_scale"].min() < 0
    assert inputs["group_sizes"].tolist() == [6]

    run_kernel(here / "golden/case_002", here / "out/case_002")
    result = cli("verify out golden")
    assert (result.status, result.out.count("FAILED: it is missing")) == (1, 2)
    succeed("verify out golden --only case_002")
    succeed("verify out/case_002 golden/case_002")
    run_kernel(here / "golden/case_001", here / "out/case_001")
    assert "4 passed, 0 failed" in succeed("verify out golden")

    succeed("golden mine.json --case 2 -o one")
    assert contents(here / "one/case_002") == contents(here / "golden/case_002")
    assert not (here / "one/case_001").exists()


@pytest.mark.parametrize(
    ("name", "text", "op", "shape"),
    [
        ("7_Sum.json", line(X, dim=-1, keepdim=True), "sum", (4, 1)),
        (
            "29_DynamicQuant.json",
            line(X, tensor("smooth_scales", "float16", [8])),
            "dynamic_quant",
            (4, 8),
        ),
        (
            "1_BatchMatmul.json",
            line(X | {"name": "A"}, tensor("B", "float16", [8, 3])),
            "matmul",
            (4, 3),
        ),
    ],
)
def test_name_or_op_tells_a_lists_operator(here, name, text, op, shape):
    for file in (name, "other.json"):
        (here / file).write_text(text)
    succeed(f"golden --cases {name}")
    fields, _, expected = load(here / "golden/case_001")
    assert (fields["op"], expected["y"].shape) == (op, shape)
    assert_refused("golden other.json -o other", "other.json: its name tells no operator")
    succeed(f"golden {op} --cases other.json -o other")
    assert contents(here / "other/case_001") == contents(here / "golden/case_001")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk"])
def test_untidy_list_reads_like_a_clean_one(here, encoding):
    first, second = FUSED_LINES
    with_key = '{"说明": "#2 // 模式一", ' + second[1:]
    untidy = ["# 融合算子", "", f"  {first}  // 模式零", " \t", "/* 注释 */", with_key, "", ""]
    (here / "list.json").write_text("\n".join(FUSED_LINES))
    succeed("golden list.json -o clean")
    (here / "list.json").write_bytes("\r\n".join(untidy).encode(encoding))
    succeed("golden list.json -o untidy")
    assert contents(here / "untidy") == contents(here / "clean")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line(X)[:-9], "broken JSON"),
        (f"{line(X)} and more", "broken JSON"),
        ("[1]", 'a case needs "inputs"'),
        (line(X, X), "two inputs have the same name"),
        (line(dim=0), "the tensor x is missing"),
        (line(tensor("x", "float16", [4, -1])), 'x needs a "dtype", and a "shape"'),
        (line(tensor("x", "half", [4])), "Tilewright has no dtype half"),
        (line(X, {"name": "dim"}), 'dim needs a "value"'),
        (line(X, dim=2), "sum: axis"),
        (line(X, dim="0"), "sum: axis"),
        (line(X, keepdim="false"), "keepdim must be"),
        (line(X, dtype="int4"), "sum has no input 'dtype'"),
    ],
)
def test_bad_case_is_named_by_its_line(here, text, message):
    (here / "Sum.json").write_text(f"{line(X)}\n\n{text}\n")
    assert_refused("golden Sum.json", f"Sum.json, line 3: {message}")
    assert [path.name for path in here.iterdir()] == ["Sum.json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a call"),
        ("conv float32:4", "op must be one of"),
        ("absent.json", "absent.json: No such file"),
        ("softmix --cases absent.json", "a list's op must be one of"),
        ("quantize float32:4", "'scale'"),
        ("swiglu float32:4x3", "even last axis"),
        ("transpose complex64:4x3", "must be real"),
        ("exp float32:4 --layout nz", "two axes"),
        ("exp float32:4x4 --nz z", "--nz must name one of x, y"),
        ("sum float32:4x4 --nz y", "--nz y needs two axes"),
        ("exp float32:4 --arithmetic ascend", "is for dequant_swiglu_quant"),
        (f"{FUSED} scale=0.5 --arithmetic ascend", "no other scale"),
        (f"{FUSED} activation=gelu --arithmetic ascend", "no other activation"),
        (f"{FUSED} group_sizes=30,30", "group_sizes"),
    ],
)
def test_bad_call_leaves_nothing(here, words, message):
    assert_refused(f"golden {words} -o deep/down", message)
    assert not list(here.iterdir())


def test_only_a_golden_folder_is_replaced_and_only_when_asked(here):
    call = "golden exp float32:4"
    (here / "golden").mkdir()
    succeed(f"{call} --format npz")
    before = contents(here)
    assert_refused(call, "golden: exists. Pass --force")
    assert_refused(f"{call} --force -o .", "holds the current folder")
    assert_refused(f"{call} --force -o golden/inputs.npz", "is not a folder")
    assert_refused(f"{call} -o golden/inputs.npz/below", "can't be written")
    assert contents(here) == before
    succeed(f"{call} --force")
    assert set(contents(here / "golden")) == {"manifest.json", "inputs/x.npy", "expected/y.npy"}

    (here / "golden/inputs/notes.txt").write_text("mine")
    before = contents(here)
    assert_refused(f"{call} --force", "notes.txt: golden didn't write it")
    assert_refused(f"{call} --force -o golden/inputs", "is no golden folder")
    assert contents(here) == before


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_failure_keeps_the_old_folder(here, error):
    succeed("golden exp float32:4")
    before = contents(here)
    with mock.patch.object(manifest, "write", side_effect=error):
        assert cli("golden log float32:4 --force").status != 0
    assert contents(here) == before
    assert [path.name for path in here.iterdir()] == ["golden"]


def test_termination_leaves_nothing(here):
    (here / "Sum.json").write_text(f"{line(tensor('x', 'float32', [500, 500]))}\n" * 1000)
    command = [sys.executable, "-m", "tilewright", "golden", "Sum.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"case_001/y")
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert [path.name for path in here.iterdir()] == ["Sum.json"]


def test_the_commands_need_no_pytorch():
    succeed_alone(f"golden {FUSED} smooth_scale=bfloat16:100 --format safetensors")
    assert succeed_alone("verify golden golden").endswith("2 passed, 0 failed\n")


def test_a_list_for_any_operator_in_its_own_names(tmp_path):
    def write(name, **given):
        entries = [
            {"name": key, "dtype": "float16", "shape": value}
            if key in ("input", "x", "weight", "a", "b", "add")
            else {"name": key, "value": value}
            for key, value in given.items()
        ]
        (tmp_path / name).write_text(json.dumps([{"inputs": entries}] * 2))
        return tmp_path / name

    def manifest_of(*words):
        succeed("golden", *words, "--force -o", tmp_path / "g")
        return json.loads((tmp_path / "g/case_002/manifest.json").read_text())

    assert manifest_of(write("3_LogSoftmax.json", input=[4, 8], dim=0.0))["op"] == "log_softmax"
    assert manifest_of(write("Log1p.json", x=[4, 8]))["op"] == "log1p"
    assert manifest_of(write("19_Sum.json", input=[4, 8], dim=1))["op"] == "sum"
    assert_refused(f"golden {write('13_Log2.json', x=[4])}", "its name tells no operator")
    norm = manifest_of("rms_norm --cases", write("own.json", x=[4, 8], weight=[8], eps=0.5))
    assert (norm["options"], [*norm["inputs"]]) == ({"eps": 0.5}, ["x", "weight"])
    assert "add" in manifest_of(write("matmul.json", a=[4, 8], b=[8, 2], add=[4, 2]))["inputs"]
    assert_refused(f"golden {write('exp.json', x=[4], p=2)}", "has no input 'p'")
