"""Ascend plans: they pass the checker, use the cores, and carry what a kernel needs."""

import json
import math
import struct

import pytest
from random_calls import ARCHITECTURES, CHIPS, FAMILIES, random_call
from support import refused

import tilewright as tw
from tilewright import Spec

# Cube cores, and KiB of UB and L0C. There are twice as many vector cores.
LIMITS = {
    "ascend910b": (24, 192, 128),
    "ascend910b1": (24, 192, 128),
    "ascend910b2": (24, 192, 128),
    "ascend910b3": (20, 192, 128),
    "ascend910b4": (20, 192, 128),
    "ascend910_93": (24, 192, 128),
    "ascend950": (32, 248, 256),
}


def numbers(plan):
    described = plan.to_dict()
    return described["tiling"] | next(iter(described["tiling_data"].values()), {})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", CHIPS)
def test_random_plans_pass_the_checker(target, family):
    cubes, ub, l0c = LIMITS[target]
    room = {"UB": ub, "L1": 512, "L0A": 64, "L0B": 64, "L0C": l0c, "BT": 1 if ub == 192 else 4}
    for seed in range(400):
        call = random_call(
            family, [CHIPS.index(target), seed], 1, 1e13 if family == "product" else 4e9
        )
        plan = call.plan(target)
        assert tw.check_plan(plan.to_dict()) == [], (call, plan)
        assert plan.cores <= (cubes if family == "product" else 2 * cubes)
        assert all(size <= 1024 * room[memory] for memory, size in plan.buffers.items())


@pytest.mark.parametrize("family", [one for one in FAMILIES if one != "product"])
@pytest.mark.parametrize("target", ["ascend910b4", *ARCHITECTURES])
def test_large_problems_keep_the_vector_cores_busy(target, family):
    for seed in range(200):
        plan = random_call(family, seed, 3e7, 2e9).plan(target)
        slots = plan.tiling["tiles_per_core"] * 2 * LIMITS[target][0]
        assert plan.tiling["tiles"] >= 0.9 * slots, plan


@pytest.mark.parametrize("target", ["ascend910b4", *ARCHITECTURES])
def test_large_products_keep_the_cube_cores_busy(target):
    plans = [random_call("product", seed, 1e10, 1e12).plan(target) for seed in range(300)]
    for batches in range(1, 50):  # Too few tiles for the cores, or a few too many.
        a, b = Spec((batches, 32, 2**24), "float16"), Spec((batches, 2**24, 32), "float16")
        plans.append(tw.plan("matmul", a, b, target=target))
    large = [one for one in plans if one.op != "grouped_matmul" and math.prod(one.shape) >= 1e10]
    assert len(large) > 100
    for plan in large:
        assert plan.cores >= 0.9 * LIMITS[target][0], plan


@pytest.mark.parametrize(
    ("shape", "perm", "dtype", "key", "on_2201"),
    [
        ((8192, 8192), (1, 0), "float32", 10006, "block_transpose"),
        ((64, 1024, 1024, 3), (0, 3, 1, 2), "uint8", 10006, "block_transpose"),
        ((4096, 4096), (0, 1), "float32", 10000, "copy"),
        ((999, 1001), (1, 0), "complex64", 10006, "block_transpose"),
        ((300, 400), (1, 0), "float32", 10001, "block_transpose"),
        ((512, 64, 32), (1, 0, 2), "float32", 10004, "n_last"),
        ((4096, 400, 31), (1, 0, 2), "float32", 10003, "n_last"),
        ((65536, 4, 8), (0, 2, 1), "float32", 10002, "block_transpose"),
        ((16, 12, 12, 12, 12, 8), (4, 3, 2, 1, 0, 5), "float32", 10005, "n_last"),
    ],
)
def test_transpose_keys(shape, perm, dtype, key, on_2201):
    old, new = (tw.plan("transpose", Spec(shape, dtype), perm, target=t) for t in ARCHITECTURES)
    assert numbers(new)["tilingKey"] == key
    assert old.strategy == on_2201
    assert "tilingKey" not in numbers(old)
    if key == 10006:
        assert math.ceil(new.tiling["gather_step_bytes"] / 8) % 2 == 1
        assert new.tiling["index_phases"] in (1, 2, 4)


@pytest.mark.parametrize(
    ("op", "structure", "expected"),
    [
        ("sum", "ReduceOpTilingData", {"shape[1]": 1000, "groupR": 1, "coreNum": 48}),
        ("argmax", "ArgMaxTilingData", {"aSize": 4096, "rSize": 1000, "nextASize": 1}),
        ("softmax", "SoftmaxTilingData", {"a": 4096, "rAligned": 1008, "rLoopCount": 16}),
        ("rms_norm", "NormTilingData", {"num_col": 1000, "epsilon": 1e-6, "avg_factor": 1e-3}),
    ],
)
def test_the_vendors_fields(op, structure, expected):
    options = {} if op == "rms_norm" else {"axis": 1}
    plan = tw.plan(op, Spec((4096, 1000), "float16"), target="ascend910b", **options).to_dict()
    data = plan["tiling_data"][structure]
    assert {name: data[name] for name in expected} == pytest.approx(expected)
    assert "never run on a device" in plan["note"]


def test_select_reserves_8_kib_only_on_2201():
    def reserve(target):
        plan = tw.plan("argmax", Spec((64, 150, 1000), "float32"), 1, target=target).to_dict()
        return [each["bytes"] for each in plan["allocations"] if each["name"] == "select_reserve"]

    assert [reserve(target) for target in ARCHITECTURES] == [[8192], []]


def test_cube_tiling_as_json_and_as_bytes():
    a, b = Spec((1000, 520), "float16"), Spec((520, 3000), "float16")
    plan = tw.plan("matmul", a, b, bias=Spec((3000,), "float32"), target="ascend910b3")
    cube = json.loads(json.dumps(plan.to_dict()))["tiling_data"]["TCubeTiling"]
    words = struct.unpack("<50i", plan.cube_tiling_bytes())
    assert words == tuple(cube.values())
    assert words[:5] == (20, 1000, 3000, 520, 520)
    at = {8: "baseM", 11: "depthA1", 15: "isBias", 26: "stepKa", 32: "dbL0C", 49: "mxTypePara"}
    assert {index: list(cube)[index] for index in at} == at
    assert (cube["isBias"], plan.tiling["alignedM"], plan.tiling["alignedK"]) == (1, 1008, 528)

    newer = tw.plan("matmul", a, b, target="ascend950")
    assert newer.to_dict()["tiling_data"] == {}
    assert newer.tiling["baseM"] % 16 == 0
    with refused("matmul on ascend950 has no TCubeTiling"):
        newer.cube_tiling_bytes()


def test_batches_and_l2_tiles():
    def plan(a, b):
        return numbers(
            tw.plan("matmul", Spec(a, "float16"), Spec(b, "float16"), target="ascend910b")
        )

    folded = plan((50, 64, 128), (128, 256))
    assert (folded["M"], folded["cBatch"]) == (3200, 1)
    broadcast = plan((5, 1, 64, 128), (5, 10, 128, 256))
    assert [broadcast[name] for name in ("aBatch", "bBatch", "cBatch", "iterBatch")] == [
        5,
        50,
        50,
        3,
    ]
    deep = plan((4096, 16384), (16384, 4096))  # C alone would fit in half of L2.
    assert deep["mTileCntL2"] * deep["nTileCntL2"] > 1
    assert deep["serpentine"] == deep["stagger"] == 1


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        ("take", [Spec((99999,), "float32"), Spec((8,), "int32")], "the table must fit in UB"),
        ("argmax", [Spec((8,), "int32")], "its Select takes only floats"),
        ("matmul", [Spec((2**31, 4), "float16"), Spec((4, 4), "float16")], "under 2^31"),
        (
            "matmul",
            [Spec((2, 1, 2, 1, 2, 2, 3, 4), "float16"), Spec((2, 2, 2, 2, 1, 2, 4, 3), "float16")],
            "at most 4 batch axes",
        ),
    ],
)
def test_what_has_no_plan_is_refused_by_name(op, args, message):
    with refused(message):
        tw.plan(op, *args, target="ascend910b")
