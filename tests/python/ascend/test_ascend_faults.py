"""Faulty tilings, among them the recipes that circulate, are caught by the checker or a replay."""

import math

import numpy as np
import pytest
from random_calls import ARCHITECTURES, FAMILIES, Call, random_call
from support import assert_same_bits, ones

import tilewright as tw


def product(m, n, k, dtype="float16", batches=((), ()), **options):
    a, b = ones(*batches[0], m, k, dtype=dtype), ones(*batches[1], k, n, dtype=dtype)
    return Call("quant_matmul" if dtype == "int8" else "matmul", [a, b], options)


SQUARE = product(1024, 1024, 64)
DEEP = product(32, 32, 70_000)
ARGMAX = Call("argmax", [ones(300, 65), 0], {})
SUM = Call("sum", [ones(300_000)], {})
QUANT = Call("dynamic_quant", [ones(5000, 512)], {})
LONG_ROW = Call("dynamic_quant", [ones(2, 100_000)], {})
GATHER = Call("transpose", [ones(1024, 1024)], {})
TO_SPACE = Call("transpose", [ones(2, 2, 1, 2, 2, 8), (2, 3, 0, 4, 1, 5)], {})


def edited(call, target="ascend910b", **changes):
    """The call's plan with other numbers. A buffer's name takes its changes, or None to drop it."""
    plan = call.plan(target).to_dict()
    assert tw.check_plan(plan) == []
    for name, value in changes.items():
        buffers = [each for each in plan["allocations"] if each["name"] == name]
        if value is None:
            plan["allocations"].remove(*buffers)
        elif isinstance(value, dict):
            buffers[0].update(value)
        else:
            holder = next(
                one for one in (plan, plan["tiling"], *plan["tiling_data"].values()) if name in one
            )
            holder[name] = value
    return plan


def broken(plan):
    return {violation.rule: violation.message for violation in reversed(tw.check_plan(plan))}


def replay(call, plan):
    return tw.replay(call.op, *call.args, target=plan["target"], plan=plan, **call.options)[0]


def tile(m, n, **others):
    return {"singleCoreM": m, "baseM": m, "singleCoreN": n, "baseN": n} | others


@pytest.mark.parametrize(
    ("call", "changes", "rule", "message"),
    [
        # The recipes.
        (
            SQUARE,
            tile(256, 256, dbL0C=1),
            "l0c_capacity",
            "256 * 256 * 4 * 1 = 262144, but L0C has 131072",
        ),
        (SQUARE, tile(128, 256, dbL0C=2), "l0c_capacity", "128 * 256 * 4 * 2 = 262144"),
        (product(24, 64, 24, "float32"), {"alignedM": 24}, "alignedM", "is 24, but must be 32"),
        (product(32, 64, 48, "int8"), {"alignedK": 48}, "alignedK", "is 48, but must be 64"),
        (
            product(32, 64, 48, "int8"),
            {"baseK": 16},
            "fractal",
            "baseK is 16, which is not a multiple of 32",
        ),
        (DEEP, {"atomic_mode": 2}, "atomic_mode", "is 2, but adding is mode 1"),
        (
            DEEP,
            {"slice_length": 35_008, "slice_offset_b": 35_008},
            "slice_offset_b",
            "must be 1120256",
        ),
        (
            DEEP,
            {"slice_length": 35_008, "slices_per_tile": 2, "atomic_mode": 1},
            "split_k",
            "would add all slices",
        ),
        (
            product(8, 8, 8, batches=((6,), (6,))),
            {"a_batch_0": 2, "b_batch_0": 3},
            "broadcast",
            "2 in A and 6 in C",
        ),
        (
            product(8, 8, 8, batches=((100,), (100,))),
            {"iterBatch": 24},
            "iterBatch",
            "is 24, but must be 5",
        ),
        (
            Call(
                "matmul", [tw.Spec((4096, 16384), "float16"), tw.Spec((16384, 4096), "float16")], {}
            ),
            {"mTileBlock": 999, "nTileBlock": 999},
            "l2_tiles",
            "one L2 tile",
        ),
        (ARGMAX, {"index_span": 2**24 + 1}, "float_index", "sticks at 16777216"),
        (ARGMAX, {"compare_count": 72}, "compare", "is 288, which is not a multiple of 256"),
        (ARGMAX, {"right_padding_bytes": 252}, "padding", "is 252, over the limit of 32"),
        (ARGMAX, {"select_reserve": None}, "select_reserve", "needs 8192 bytes"),
        (
            TO_SPACE,
            {"read_axes": 3},
            "fused_axes",
            "only 1 of the innermost axes continue one another in the input",
        ),
        (
            Call("swiglu", [ones(64, 2048)], {}),
            {"sigmoid_rows": {"bytes": 4096}},
            "buffer_size",
            "needs 8192",
        ),
        # The design checklist.
        (SQUARE, {"Kb": 65}, "k", "Ka is 64, but Kb is 65"),
        (SQUARE, {"singleCoreN": 1000}, "fractal", "singleCoreN is 1000"),
        (SQUARE, {"usedCoreNum": 25}, "cores", "usedCoreNum is 25, over the limit of 24"),
        (product(16, 16, 16), {"cores": 2, "usedCoreNum": 2}, "cores", "only 1 tiles"),
        (SQUARE, {"mBaseTail": 1}, "mBaseTail", "the rows of the last tile"),
        (SQUARE, {"isHf32": 1}, "hf32", "elements have 2 bytes"),
        (SQUARE, {"mTileBlock": 1}, "l2_tiles", "fit in half of L2"),
        (SQUARE, {"iterateOrder": 7}, "tiling_data", "iterateOrder is 7"),
        (SQUARE, {"transLength": -5}, "tiling_data", "is -5, which is negative"),
        (SQUARE, {"shareL1Size": 32}, "tiling_data", "shareL1Size is 32, but the tiling takes"),
        (
            Call("matmul", [tw.Spec((16384, 16384), "float16")] * 2, {}),
            {"mTileBlock": 40, "nTileBlock": 60},
            "l2_tiles",
            "an L2 tile's A and B have",
        ),
        # The limits.
        (ARGMAX, {"integers": 1}, "select", "integers of 4 bytes"),
        (SQUARE, tile(256, 16, baseK=128), "l0a_capacity", "256 * 128 * 2 * 2 = 131072"),
        (SQUARE, tile(16, 256, baseK=128), "l0b_capacity", "L0B has 65536"),
        (SQUARE, {"depthA1": 1000}, "l1_capacity", "but L1 has 524288"),
        (SQUARE, {"baseK": 4096}, "mmad", "over the limit of 4095"),
        (
            product(16, 512, 16, bias=ones(512)),
            tile(16, 512),
            "bias_table",
            "is 2048, over the limit of 1024",
        ),
        (QUANT, {"rows_per_tile": 256}, "repeats", "is 256, over the limit of 255"),
        (ARGMAX, {"segment": 4096}, "copy_rows", "is 4096, over the limit of 4095"),
        (LONG_ROW, {"segment": 2**19}, "copy_row_bytes", "is 2097152"),
        (QUANT, {"cores": 49}, "cores", "cores is 49, but ascend910b has 48"),
        (QUANT, {"tail_core_tiles": 1, "full_cores": 1}, "balance", "only one fewer"),
        (SUM, {"reduce_scratch": {"bytes": 2048}}, "reduce_scratch", "needs 4096"),
        (SUM, {"segment": 768}, "sum_order", "no power of two"),
        (SUM, {"groupR": 1}, "tiling_data", "ReduceOpTilingData.groupR is 1"),
        (
            GATHER,
            {"target": "ascend950", "tile_1": 112},
            "bank_conflict",
            "448 bytes is 56 sub-banks",
        ),
        (GATHER, {"target": "ascend950", "tile_0": 8}, "gather", "under the 32768 required"),
        (TO_SPACE, {"target": "ascend950", "tilingKey": 10004}, "tiling_key", "applies is 10001"),
        (GATHER, {"method": 1}, "method", "ascend910b has no gather and no NDDMA"),
    ],
)
def test_the_checker_names_the_rule(call, changes, rule, message):
    assert message in broken(edited(call, **changes))[rule]


HALVED = tile(
    128, 256, baseK=32, dbL0C=1, stepKa=1, stepKb=1, full_cores=24, mTileBlock=8, nTileBlock=4
)
HALVED |= {name: {"bytes": 16384, "copies": 2} for name in ("a1", "b1", "a0", "b0")}
HALVED |= {"c0": {"bytes": 131072, "copies": 1}}


@pytest.mark.parametrize(
    ("call", "changes", "rule", "finding", "failure"),
    [
        # Halving gives 32 tiles for 24 cores, which take one each, or two with no guard.
        (
            SQUARE,
            HALVED | {"tiles_per_core": 1},
            "coverage",
            "24 of the 32 tiles, so 8 are dropped",
            "never written",
        ),
        (
            SQUARE,
            HALVED | {"tiles_per_core": 2},
            "coverage",
            "16 would land on others",
            "written twice",
        ),
        (
            SQUARE,
            {"c0": {"bytes": 2**17, "copies": 2}},
            "capacity",
            "of L0C",
            "overflow: c0 ends at byte 262144 of L0C",
        ),
        (SQUARE, {"baseK": 24, "stepKa": 2}, "fractal", "baseK is 24", "inside a fractal"),
        (DEEP, {"atomic_mode": 2}, "atomic_mode", "is 2", "atomic mode 2 doesn't add"),
        (QUANT, {"x": {"bytes": 64}}, "buffer_size", "x has 64 bytes", "overflow: bytes 0 to"),
        (QUANT, {"y": {"bytes": 30_001}}, "alignment", "size of y is 30001", "misalignment"),
        (
            QUANT,
            {"values": {"bytes": 2**18}},
            "capacity",
            "UB, which has 196608",
            "overflow: values ends",
        ),
        (QUANT, {"peaks": None}, "buffer_size", "no peaks in UB", "no buffer named peaks"),
        (LONG_ROW, {"workspace": 64}, "workspace", "is 64", "of the workspace, which has 64"),
        (
            LONG_ROW,
            {"tiles_per_core": 0, "full_cores": 1},
            "coverage",
            "dropped",
            "of output 0 is never written",
        ),
        (
            SUM,
            {"tiles_per_core": 0, "full_cores": 1},
            "coverage",
            "dropped",
            "read but was never written",
        ),
        (GATHER, {"method": 1}, "method", "no NDDMA", "ascend910b has no NDDMA"),
        (
            GATHER,
            {"target": "ascend950", "indices": {"bytes": 32}},
            "buffer_size",
            "indices",
            "of indices",
        ),
    ],
)
def test_both_catch(call, changes, rule, finding, failure):
    plan = edited(call, **changes)
    assert finding in broken(plan)[rule]
    with pytest.raises(tw.ReplayError, match=failure):
        replay(call, plan)


def test_the_older_layout_of_the_cube_tiling():
    plan = edited(SQUARE)
    del plan["tiling_data"]["TCubeTiling"]["transLength"]
    assert "has no transLength, one of CANN 9's 50 fields" in broken(plan)["tiling_data"]


def test_a_sound_tiling_of_ones_own_passes_and_replays():
    call = Call("dynamic_quant", [np.random.default_rng(0).random((100, 512), np.float32)], {})
    split = {"cores": 30, "tiles_per_core": 4, "full_cores": 10, "tail_core_tiles": 3}
    plan = edited(call, rows_per_tile=1, row_tiles=100, tail_rows=1, tiles=100, **split)
    assert tw.check_plan(plan) == []
    assert_same_bits(replay(call, plan), tw.dynamic_quant(*call.args))


@pytest.mark.parametrize("family", FAMILIES)
def test_whatever_the_checker_passes_replays(family):
    """One number of a plan is changed at random. Nothing crashes, and no fault gets through."""
    random = np.random.default_rng(1)
    passed = 0
    for seed in range(400):
        call = random_call(family, seed // 10, 100, 3e4, with_data=True)
        plan = edited(call, ARCHITECTURES[seed % 2])
        holders = [plan["tiling"]] * 4 + [
            plan,
            *plan["tiling_data"].values(),
            *plan["allocations"][:2],
        ]
        holder = holders[random.integers(len(holders))]
        name = random.choice([key for key, value in holder.items() if isinstance(value, int)])
        old = holder[name]
        holder[name] = int(
            random.choice(
                [0, 1, -1, 2, old + 1, old - 1, 2 * old, math.isqrt(abs(old)), 2**31, 2**53]
            )
        )
        try:
            is_sound = not tw.check_plan(plan)
            results = replay(call, plan)
        except tw.ArgumentError:
            continue
        except tw.ReplayError:
            assert not is_sound, (name, plan)
            continue
        if is_sound and (family != "product" or call.args[0].dtype == np.int8):
            assert_same_bits(results, getattr(tw, call.op)(*call.args, **call.options))
            passed += 1
    assert passed > 0
