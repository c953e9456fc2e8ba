"""`tilewright bench`. It changes the allocator's settings, so it runs in a process of its own."""

import json

import pytest
from cli_support import cli, refusal, succeed_alone

from tilewright._bench import report as reporting
from tilewright._bench.measure import measure

SMALL = {"id": "small", "op": "dequant_swiglu_quant", "shape": [2, 32, 512], "dtype": "int32"}
PRODUCT = {"id": "product", "op": "matmul", "m": 50, "n": 70, "k": 90, "dtype": "bfloat16"}


@pytest.fixture
def bench(tmp_path):
    def run(workloads, options, encoding="utf-8"):
        (tmp_path / "list.json").write_text(json.dumps(workloads), encoding)
        return json.loads(
            succeed_alone("bench --json --workloads", tmp_path / "list.json", options)
        )

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_without_torch(bench, device, encoding):
    listed = [SMALL | {"groups": 3, "mode": 1}, SMALL | {"id": "other"}, {"id": "sm", "op": "conv"}]
    report = bench(listed, f"--filter sm --device {device}", encoding)
    (row,) = report["results"]
    assert (row["id"], row["passed"], row["eager_us"]) == ("small", True, None)
    assert row["share_of_copy"] == pytest.approx(row["copy_us"] / row["tilewright_us"])
    assert "no such operator: sm." in report["notes"][-1]


def test_checks_each_kind_of_reduction(bench, device):
    kinds = {"sum": [0, 1, 2], "var_mean": [0, 2], "max_with_index": [0], "log_softmax": [1]}
    listed = [{"op": op, "axes": axes} for op, axes in kinds.items()]
    listed += [{"op": op} for op in ("batch_norm", "add_rms_norm_quant")]
    common = {"shape": [3, 50, 70], "dtype": "float16"}
    report = bench([common | one | {"id": one["op"]} for one in listed], f"--device {device}")
    assert [row["passed"] for row in report["results"]] == [True] * 6


def test_checks_each_kind_of_product(bench, device):
    listed = [
        PRODUCT | {"batch": 3},
        PRODUCT | {"op": "quant_matmul", "dtype": "int8"},
        PRODUCT | {"op": "grouped_matmul", "dtype": "int8", "groups": 5},
        {"id": "block", "op": "w8a8_mlp", "m": 9, "hidden": 64, "inter": 96, "dtype": "float16"},
    ]
    rows = bench(listed, f"--device {device}")["results"]
    assert [row["passed"] for row in rows] == [True] * 4
    operations = rows[0]["tera_ops_per_s"] * rows[0]["tilewright_us"] * 1e6
    assert operations == pytest.approx(2 * 3 * 50 * 70 * 90)


def test_checks_a_decoders_steps(bench, device):
    step = {"op": "decoder", "model": "tiny", "batch": 3, "keys": 70, "head": "bfloat16"}
    listed = [step | {"id": "decode", "queries": 1}, step | {"id": "prefill", "queries": 70}]
    rows = bench(listed, f"--device {device}")["results"]
    assert [(row["passed"], row["kernels_us"] > 0) for row in rows] == [(True, True)] * 2


def test_checks_each_kind_of_mapping(bench, device):
    listed = [
        {"op": "transpose", "perm": [1, 0], "dtype": "complex128"},
        {"op": "to_nz"},
        {"op": "mul", "other": [70], "transposed": False},
        {"op": "atan2", "transposed": True},
        {"op": "take", "other": [9]},
        {"op": "cast", "options": {"dtype": "int8"}},
    ]
    common = {"shape": [50, 70], "dtype": "float16"}
    listed = [common | one | {"id": one["op"]} for one in listed]
    report = bench(listed, f"--permutations 1 --device {device}")
    assert [row["passed"] for row in report["results"]] == [True] * 7


def test_sweeps_each_family(bench, device):
    rows = bench([], f"--sweep --filter *-1x*7 --device {device}")["results"]
    assert {"dsq-int32-1x4097", "sum-axis0-1x4097", "transpose-1x4097"} < {r["id"] for r in rows}
    assert all(row["passed"] for row in rows)


def test_draws_ordinary_calls_that_agree_with_pytorch():
    rows = json.loads(succeed_alone("bench --json --calls 40", with_torch=True))["results"]
    assert len({row["id"] for row in rows}) == 40
    assert all(row["passed"] and row["eager_us"] > 0 for row in rows)
    assert "can't take --no-peers" in refusal("bench --calls 1 --no-peers")
    assert "can't take --techniques" in refusal("bench --calls 1 --techniques")


def test_flips_the_techniques_that_change_a_plan(bench):
    (row,) = bench([PRODUCT], "--device cpu --techniques")["results"]
    assert [(one["technique"], one["allowed"]) for one in row["effects"]] == [("stagger", False)]


def test_with_its_peers(tmp_path):
    (tmp_path / "list.json").write_text(json.dumps([SMALL]))
    options = ["--workloads", tmp_path / "list.json", "--plot", tmp_path / "chart.svg"]
    printed = succeed_alone("bench --device cpu", *options, with_torch=True)
    assert "Gain over the best peer" in (tmp_path / "chart.svg").read_text()
    (row,) = [line.split() for line in printed.splitlines() if "small" in line]
    assert row[:2] == ["small", "ok"]
    assert len(row) == 8, printed


def test_ctrl_c_keeps_the_rows_so_far(tmp_path, monkeypatch):
    def measure_until_the_second(workload, *arguments):
        if workload.id == "second":
            raise KeyboardInterrupt
        return measure(workload, *arguments)

    monkeypatch.setattr(reporting, "measure", measure_until_the_second)
    monkeypatch.setattr(reporting, "keep_freed_memory_warm", lambda: None)
    (tmp_path / "list.json").write_text(json.dumps([SMALL, SMALL | {"id": "second"}]))
    outcome = cli("bench --device cpu --no-peers --json --workloads", tmp_path / "list.json")
    printed = json.loads(outcome.out)
    assert outcome.status == 130
    assert [row["id"] for row in printed["results"]] == ["small"]
    assert printed["notes"] == ["Interrupted at second."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "list.json: broken JSON"),
        ("{}", 'line 1: it must be an object with an "id"'),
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
def test_refuses(tmp_path, text, message):
    (tmp_path / "list.json").write_text(text)
    assert message in refusal("bench --workloads", tmp_path / "list.json")
