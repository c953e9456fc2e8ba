"""Pinned tiles, chips' names, each core's tiles, C structures, and `tilewright replay`."""

import json
import re
import subprocess

import numpy as np
import pytest
from cli_support import assert_refused, cli, succeed
from random_calls import ARCHITECTURES, FAMILIES, random_call
from support import refused

import tilewright as tw

X = tw.Spec((900, 5000), "float16")


def fields_of(plan):
    return plan.tiling | next(iter(plan.to_dict()["tiling_data"].values()), {})


@pytest.mark.parametrize("route", ["ascendc", "triton"])
@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize(
    ("op", "args", "pin"),
    [
        ("swiglu", [X], {"rows_per_tile": 3}),
        ("dynamic_quant", [X], {"segment": 1024}),
        ("softmax", [X], {"fibers_per_tile": 1}),
        ("sum", [X], {"segment": 1024}),
        ("add", [X, X], {"lines_per_tile": 1, "segment": 640}),
        ("matmul", [X, tw.Spec((5000, 700), "float16")], {"baseM": 64, "baseK": 32}),
    ],
)
def test_a_pinned_size_is_kept(op, args, pin, target, route):
    plan = tw.plan(op, *args, target=target, route=route, pin=pin)
    assert pin.items() <= fields_of(plan).items()
    assert route == "triton" or tw.check_plan(plan) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("softmax float32:900x5000 --target ascend910b --pin rows=2", "fibers_per_tile"),
        ("softmax float32:900x5000 --target ascend910b --pin segment=0", "segment"),
        ("softmax float32:900x5000 --target ascend910b --pin segment=1.5", "names to sizes"),
        (
            "swiglu float32:900x5000 --target ascend950 --pin rows_per_tile=99 --pin segment=2048",
            "UB",
        ),
        (
            f"matmul {'float16:999x999 ' * 2} --target ascend910b --pin baseM=512 --pin baseN=512",
            "fits",
        ),
        ("softmax float32:9x50 --pin segment=32", "for Ascend chips"),
        ("softmax float32:9x50 --target ascend910b:0", "target must be"),
        ("expm1 float32:9 --target ascend950 --route triton", "has no Ascend kernel"),
        ("softmax float32:9.T", "two axes"),
        ("softmax float32:9x50 --structures s", "no tiling structure"),
        ("softmax float32:9000000x9000 --target ascend950 --tiles", "1,000,000 tiles"),
    ],
)
def test_refusals(words, message):
    assert_refused(f"plan {words}", message)


@pytest.mark.parametrize(
    ("target", "cube", "vector"),
    [
        ("Ascend910B1", 24, 48),
        ("Ascend910_9362", 20, 40),
        ("Ascend950PR_9579", 28, 56),
        ("ascend910b:8", 8, 16),
        ("Ascend910B3:3/5", 3, 5),
    ],
)
def test_soc_names_and_core_counts(target, cube, vector):
    a = tw.Spec((8192, 8192), "float16")
    plans = tw.plan("matmul", a, a, target=target), tw.plan("softmax", a, target=target)
    assert [plan.cores for plan in plans] == [cube, vector]
    assert all(tw.check_plan(plan.to_dict()) == [] for plan in plans)


def test_the_fused_operator_reads_rows_of_5120_once():
    x, scale = np.ones((2, 10240), np.int32), np.ones(10240, np.float32)
    _, report = tw.replay("dequant_swiglu_quant", x[:1], weight_scale=scale, target="ascend910b")
    assert report.bytes_loaded == x[:1].nbytes + scale.nbytes


@pytest.mark.parametrize("family", FAMILIES)
def test_each_tile_is_listed_once(family):
    for seed in range(10):
        plan = random_call(family, seed, 1e5, 1e7).plan(ARCHITECTURES[seed % 2])
        listed = tw.core_tiles(plan)
        if plan.op == "grouped_matmul":  # Its list is for equal groups, and its plan for any.
            continue
        assert len(listed) == plan.cores
        assert len({tile for tiles in listed for tile in tiles}) == plan.tiling["tiles"]
        assert max(map(len, listed)) == plan.tiling["tiles_per_core"]


def test_tiles_on_the_command_line():
    words = "plan softmax float32:5x9000 --target ascend910b:1/2 --pin fibers_per_tile=1 --tiles"
    assert succeed(words).endswith("core 0    0,0 1,0 2,0\n  core 1    3,0 4,0\n")
    assert json.loads(succeed(words, "--json"))["core_tiles"][1] == [[3, 0], [4, 0]]


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_c_compiler_reads_the_plans_values_from_the_bytes(family, target, tmp_path):
    lines, checks = [], []
    for seed in range(25):
        plan = random_call(family, seed, 1e4, 1e8).plan(target)
        lines.append(tw.tiling_header(plan))
        vendor = plan.to_dict()["tiling_data"]
        for name, data in tw.tiling_bytes(plan).items():
            one = f"{name}{seed}"
            lines.append(f"union {{ char raw[{len(data)}]; {name} is; }} {one} = {{{{")
            lines.append(f"{', '.join(map(str, np.frombuffer(data, 'i1')))}}}}};")
            checks.append(f"sizeof({name}) == {len(data)}")
            own = {key: plan.tiling[key] for key in ("tiles", "tail_core_tiles")}
            wanted = vendor.get(name, own if name.endswith("Data") else {})
            checks += [f"{one}.is.{key} == {value}" for key, value in wanted.items()]
    body = "".join(f"assert({check});\n" for check in checks)
    source = "\n".join(["#include <assert.h>", *lines, f"int main(void) {{ {body} }}"])
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "a"], input=source.encode(), check=True)
    subprocess.run([tmp_path / "a"], check=True)


def test_the_notes_structures_for_a_batched_product(tmp_path):
    words = "plan matmul float16:64x300x500 float16:64x200x500.T --target ascend910b --json"
    tiling = json.loads(succeed(words, "--structures", tmp_path, "--cube-tiling", tmp_path / "c"))
    tiling = tiling["tiling"]
    header = (tmp_path / "TilingHeader.bin").read_bytes()
    counts = [tiling["mTotalCnt"], tiling["nTotalCnt"]]
    assert (
        header == (tmp_path / "c").read_bytes() + np.int32([*counts, np.prod(counts), 0]).tobytes()
    )
    batches = np.fromfile(tmp_path / "MultiBatchInfo.bin", "u4")
    assert batches.tolist() == [24, 24, 0, 300, 3, 64, 64]
    assert (tiling["transB"], tiling["ldb"]) == (1, 500)
    assert re.search(r"} L2cacheTilePara; /\* 20 bytes", (tmp_path / "tiling.h").read_text())


def test_a_last_core_with_a_tail_of_its_own():
    plan = tw.plan("transpose", tw.Spec((8192, 8100), "float32"), target="ascend950")
    data = fields_of(plan)
    packed = (data["packedCoreNum"] - 1) * data["blkFactor"] + data["packedTailFactor"]
    tails = data["realCoreNum"] - data["fullCoreNum"]
    assert packed == data["fullCoreNum"] * data["blkFactor"] + tails * data["blkTailFactor"]
    assert packed == data["tiles"]


@pytest.mark.parametrize(
    "words",
    [
        "softmax float32:9x50000 --pin fibers_per_tile=1",
        "matmul bfloat16:70x99.T bfloat16:50x70.T --target Ascend950",
        "grouped_matmul int8:70x99 int8:3x50x99.T group_sizes=30,0,35 out_dtype=int32",
        "add float16:300x70 float16:70 --seed 3",
    ],
)
def test_replay(words):
    assert succeed("replay", words).endswith("Its results are right.\n")
    assert json.loads(succeed("replay --json", words))["bytes_loaded"] > 0


def test_a_replay_that_is_too_large_is_refused_at_once():
    assert_refused("replay softmax float32:4000000x400000", "a replay needs")


def test_replay_of_a_faulty_tiling(tmp_path):
    call = "softmax float32:90x5000"
    tiling = json.loads(succeed("plan", call, "--target ascend950 --json"))
    tiling["allocations"][0]["bytes"] = 64
    (tmp_path / "t.json").write_text(json.dumps(tiling))
    result = cli("replay", call, "--plan", tmp_path / "t.json")
    assert (result.status, result.out.split(":")[0]) == (1, "The replay failed")


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_plan_may_lack_the_fields_that_only_advise(family, target):
    added = re.compile(r"fullCore|packed|.*Axes|ubPerm|copy(In|Out)\.|enUnitFlag|VEC_ND2NZ")
    for seed in range(10):
        stored = random_call(family, seed, 1e5, 1e7).plan(target).to_dict()
        for fields in (stored["tiling"], *stored["tiling_data"].values()):
            for name in list(filter(added.match, fields)):
                del fields[name]
        assert tw.check_plan(stored) == []


def test_plans_for_triton_are_not_checked():
    with refused("compile"):
        tw.check_plan(tw.plan("softmax", X, target="ascend910b", route="triton"))
