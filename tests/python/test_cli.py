import json
import subprocess
import sys

import pytest

import tilewright as tw

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from tilewright._cli import main; main()"
SMALL = {"id": "small", "op": "dequant_swiglu_quant", "shape": [2, 32, 512], "dtype": "int32"}
PRODUCT = {"id": "product", "op": "matmul", "m": 50, "n": 70, "k": 90, "dtype": "bfloat16"}


def cli(*words, with_torch=False):
    start = ["-m", "tilewright"] if with_torch else ["-c", WITHOUT_TORCH]
    command = [sys.executable, *start, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def assert_refused(result, message):
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_demo_has_the_pinned_digest_on_every_device():
    result = cli("demo")
    assert result.returncode == 0, result.stderr
    devices = 2 if tw.cuda_device_count() else 1
    for line in ("  plan  ", "  time  ", "(passed)"):
        assert result.stdout.count(line) == 5 * devices
    assert result.stdout.count("digest  23b2eb241979791d") == devices


def test_plan_takes_a_default_that_looks_like_none():
    assert "gelu on cpu" in cli("plan", "gelu", "float32:4", "approximate=none").stdout


def test_plan():
    words = ["plan", "dequant_swiglu_quant", "int32:32x28672", "float32:28672", "gate=even"]
    x, weights = tw.Spec((32, 28672), "int32"), tw.Spec((28672,), "float32")
    expected = tw.plan(words[1], x, weight_scale=weights, gate="even", target="h100")
    assert cli(*words, "--target", "h100").stdout == f"{expected}\n"
    assert json.loads(cli(*words, "--target", "h100", "--json").stdout) == expected.to_dict()


@pytest.mark.parametrize(("text", "axis"), [("0,-1", (0, -1)), ("1,", 1), ("1", 1), ("None", None)])
def test_plan_takes_axes(text, axis):
    expected = tw.plan(tw.var, tw.Spec((5, 6, 7), "float16"), axis, target="h100")
    words = ["plan", "var", "float16:5x6x7", f"axis={text}", "keepdims=true", "--target", "h100"]
    assert cli(*words).stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["conv", "int8:2"], "op must be one of"),
        (["swiglu", "4x4"], "expected DTYPE:SHAPE"),
        (["swiglu", "float:4x4"], "no dtype float"),
        (["swiglu", "float32:4x3"], "even last axis"),
        (["swiglu", "float32:4", "size=3"], "swiglu takes x, gate"),
        (["swiglu", "float32:4", "x=float32:4"], "x is given twice"),
        (["quantize", "float32:4"], "'scale'"),
        (["swiglu", "float32:4", "--target", "tpu"], "target must be"),
    ],
)
def test_plan_refuses(words, message):
    assert_refused(cli("plan", *words), message)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bench_without_torch(tmp_path, device, encoding):
    listed = [SMALL | {"groups": 3, "mode": 1}, SMALL | {"id": "other"}, {"id": "sm", "op": "conv"}]
    (tmp_path / "list.json").write_text(json.dumps(listed), encoding)
    words = ["--workloads", tmp_path / "list.json", "--filter", "sm", "--device", device, "--json"]
    report = json.loads(cli("bench", *words).stdout)
    (row,) = report["results"]
    assert (row["id"], row["passed"], row["eager_us"]) == ("small", True, None)
    assert row["share_of_copy"] == pytest.approx(row["copy_us"] / row["tilewright_us"])
    assert "no such operator: sm." in report["notes"][-1]


def test_bench_checks_each_kind_of_reduction(tmp_path, device):
    kinds = {"sum": [0, 1, 2], "var_mean": [0, 2], "max_with_index": [0], "log_softmax": [1]}
    listed = [{"op": op, "axes": axes} for op, axes in kinds.items()]
    listed += [{"op": op} for op in ("batch_norm", "add_rms_norm_quant")]
    common = {"shape": [3, 50, 70], "dtype": "float16"}
    (tmp_path / "list.json").write_text(
        json.dumps([common | one | {"id": one["op"]} for one in listed])
    )
    result = cli("bench", "--workloads", tmp_path / "list.json", "--device", device, "--json")
    assert [row["passed"] for row in json.loads(result.stdout)["results"]] == [True] * 6


def test_bench_checks_each_kind_of_product(tmp_path, device):
    listed = [
        PRODUCT | {"batch": 3},
        PRODUCT | {"op": "quant_matmul", "dtype": "int8"},
        PRODUCT | {"op": "grouped_matmul", "dtype": "int8", "groups": 5},
        {"id": "block", "op": "w8a8_mlp", "m": 9, "hidden": 64, "inter": 96, "dtype": "float16"},
    ]
    (tmp_path / "list.json").write_text(json.dumps(listed))
    result = cli("bench", "--workloads", tmp_path / "list.json", "--device", device, "--json")
    rows = json.loads(result.stdout)["results"]
    assert [row["passed"] for row in rows] == [True] * 4
    operations = rows[0]["tera_ops_per_s"] * rows[0]["tilewright_us"] * 1e6
    assert operations == pytest.approx(2 * 3 * 50 * 70 * 90)


def test_bench_checks_each_kind_of_mapping(tmp_path, device):
    listed = [
        {"op": "transpose", "perm": [1, 0], "dtype": "complex128"},
        {"op": "to_nz"},
        {"op": "mul", "other": [70], "transposed": False},
        {"op": "atan2", "transposed": True},
        {"op": "take", "other": [9]},
        {"op": "cast", "options": {"dtype": "int8"}},
    ]
    common = {"shape": [50, 70], "dtype": "float16"}
    (tmp_path / "list.json").write_text(
        json.dumps([common | one | {"id": one["op"]} for one in listed])
    )
    words = [
        "--workloads",
        tmp_path / "list.json",
        "--permutations",
        1,
        "--device",
        device,
        "--json",
    ]
    assert [row["passed"] for row in json.loads(cli("bench", *words).stdout)["results"]] == [
        True
    ] * 7


def test_bench_flips_the_techniques_that_change_a_plan(tmp_path):
    (tmp_path / "list.json").write_text(json.dumps([PRODUCT]))
    words = ["--workloads", tmp_path / "list.json", "--device", "cpu", "--techniques", "--json"]
    (row,) = json.loads(cli("bench", *words).stdout)["results"]
    assert [(one["technique"], one["allowed"]) for one in row["effects"]] == [("stagger", False)]


def test_bench_with_its_peers(tmp_path):
    (tmp_path / "list.json").write_text(json.dumps([SMALL]))
    result = cli("bench", "--device", "cpu", "--workloads", tmp_path / "list.json", with_torch=True)
    (row,) = [line.split() for line in result.stdout.splitlines() if "small" in line]
    assert row[:2] == ["small", "ok"]
    assert len(row) == 8, result.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "can't read workloads"),
        ("{}", "must hold a JSON list"),
        ("[]", "no workload to run"),
        ("[3]", "workload 1: it must be an object"),
        (json.dumps([SMALL, SMALL | {"shape": "4"}]), 'workload 2: "shape" must be a list'),
        (json.dumps([SMALL | {"shape": [3]}]), "even last axis"),
        (json.dumps([SMALL | {"op": "swiglo"}]), 'the "op" of small must be one of'),
        (json.dumps([SMALL | {"options": {"scale": 1}}]), '"options" must be an object with'),
        (json.dumps([SMALL | {"op": "sum", "axes": 1}]), '"axes" must be a list of integers'),
        (json.dumps([SMALL | {"blocks": 1}]), "unknown key 'blocks'"),
        (json.dumps([SMALL | {"op": "transpose", "perm": [0]}]), "must be a permutation"),
        (json.dumps([SMALL | {"op": "add", "other": [3]}]), "b must broadcast with shape"),
        (json.dumps([PRODUCT | {"groups": 2}]), "unknown key 'groups'"),
        (json.dumps([PRODUCT | {"k": 1.5}]), '"k" must be a positive integer'),
        (json.dumps([PRODUCT | {"dtype": "int8"}]), "workload 1: matmul: a must be float32"),
    ],
)
def test_bench_refuses(tmp_path, text, message):
    (tmp_path / "list.json").write_text(text)
    assert_refused(cli("bench", "--workloads", tmp_path / "list.json"), message)
