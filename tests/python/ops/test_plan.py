import numpy as np
import pytest
import torch

import tilewright as tw


def fused_plan(rows, width, **options):
    scales = {"weight_scale": tw.Spec((width,), "float32")}
    return tw.plan("dequant_swiglu_quant", tw.Spec((rows, width), "int32"), **scales, **options)


@pytest.mark.parametrize(
    ("target", "rows", "width", "strategy"),
    [
        ("h100", 100_000, 256, "short_rows"),
        ("h100", 32768, 4096, "row_per_core"),
        ("h100", 4096, 37888, "split_row"),
        ("h100", 1, 8192, "split_row"),
        ("h100", 64, 2_000_000, "two_pass"),
        ("cpu", 100_000, 256, "short_rows"),
        ("cpu", 512, 28672, "row_per_core"),
        ("cpu", 1, 200_000, "split_row"),
        ("cpu", 64, 20_000_000, "two_pass"),
    ],
)
def test_strategies(threads, target, rows, width, strategy):
    threads(8)
    plan = fused_plan(rows, width, target=target)
    assert plan.strategy == strategy
    assert plan.cores > 1
    assert plan.reason in str(plan)


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("width", [2, 4096, 28672, 20_000_000])
def test_workspace_is_a_float_a_row_at_most(target, width):
    assert fused_plan(10_000, width, target=target).workspace <= 4 * 10_000


@pytest.mark.parametrize(
    ("op", "shape", "axis", "on_h100", "on_cpu"),
    [
        ("sum", (100_000, 24), 1, "short_rows", "short_rows"),
        ("var", (4096, 4096), 1, "row_per_core", "row_per_core"),
        ("sum", (2**26,), 0, "group_reduce", "group_reduce"),
        ("argmax", (1, 151936), 1, "split_row", "group_reduce"),
        ("argmax", (16, 150, 65536), 1, "columns_per_core", "columns_per_core"),
        ("sum", (2**24, 6), 0, "column_group_reduce", "column_group_reduce"),
        ("softmax", (512, 151936), 1, "split_row", "row_per_core"),
        ("softmax", (4, 2**24), 1, "two_pass", "two_pass"),
        ("softmax", (64, 1024, 1024), 1, "split_columns", "columns_per_core"),
        ("softmax", (2**20, 64), 0, "column_two_pass", "column_two_pass"),
    ],
)
def test_reduction_strategies(threads, op, shape, axis, on_h100, on_cpu):
    threads(2)
    for target, strategy in (("h100", on_h100), ("cpu", on_cpu)):
        plan = tw.plan(op, tw.Spec(shape, "float32"), axis, target=target)
        assert plan.strategy == strategy
        assert plan.cores > 1
        assert plan.workspace <= 4 * np.prod(shape) / 100


def test_reduced_axes_are_merged():
    x = tw.Spec((128, 64, 112, 112), "float32")
    assert tw.plan(tw.batch_norm, x).shape == (64, 128 * 112 * 112, 1)
    assert tw.plan(tw.sum, x, (1, 2)).shape == (128, 64 * 112, 112)
    assert tw.plan(tw.sum, np.empty((5, 7), np.float32).T, 0).shape == (5, 7, 1)


def test_small_problems_stay_on_the_calling_thread(threads):
    threads(8)
    assert fused_plan(1, 28672).cores == 1


def test_to_dict_has_every_attribute():
    plan = fused_plan(4096, 28672, target="h100")
    fields = plan.to_dict()
    assert fields.keys() >= {"strategy", "tier", "cores", "buffers", "workspace", "tiling"}
    assert fields.pop("shape") == list(plan.shape) == [4096, 14336]
    assert fields == {name: getattr(plan, name) for name in fields}


def test_tier_says_what_will_run():
    assert fused_plan(8, 64, target="h100").tier == 1
    assert fused_plan(8, 64, target="h100", precision="fast").tier == 2
    assert fused_plan(8, 64, target="cpu", precision="fast").tier == 1
    x = tw.Spec((8, 64), "float16")
    assert tw.plan(tw.softmax, x, precision="fast", target="h100").tier == 2
    assert tw.plan(tw.softmax, x, precision="fast", target="cpu").tier == 1


def test_axes_are_merged():
    x = np.empty((4, 5, 6), np.float32)
    assert tw.plan(tw.dynamic_quant, x).shape == (20, 6)
    assert tw.plan(tw.quantize, x, 1.0).shape == (1, 120)
    assert tw.plan(tw.quantize, x, 1.0, out=np.empty((4, 5, 8), np.int8)[..., :6]).shape == (20, 6)


def test_target_is_the_first_arguments_device(device):
    plan = tw.plan("swiglu", torch.empty(4, device=device))
    assert (plan.target == "cpu") == (device == "cpu")


def test_specs_are_values():
    specs = {tw.Spec((2, 3), "int8"), tw.Spec([2, 3], np.int8), tw.Spec((2, 3), "int32")}
    assert len(specs) == 2


@pytest.mark.parametrize(("columns", "realigns"), [(4096, 0), (4097, 1), (33, 0)])
def test_a_gpu_realigns_long_odd_rows(columns, realigns):
    assert fused_plan(64, 2 * columns, target="h100").tiling["realigns_rows"] == realigns


def test_static_plan():
    assert fused_plan(8, 64, scale=1.0).strategy == "stream"


def test_bad_requests():
    with pytest.raises(ValueError, match="op must be one of"):
        tw.plan("conv2d")
    with pytest.raises(ValueError, match="target must be"):
        fused_plan(1, 2, target="tpu")
    with pytest.raises(ValueError, match="even last axis"):
        fused_plan(1, 3)
    with pytest.raises(ValueError, match="too large"):
        tw.Spec((2**40, 2**40), "int8")


@pytest.mark.skipif(tw.cuda_device_count() > 0, reason="there is a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(tw.DeviceError):
        fused_plan(1, 2, target="cuda")
