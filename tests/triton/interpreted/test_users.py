"""What authors and models run: an emitted folder, `try-kernels`, and torch_npu's names."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from cli_support import cli, succeed
from npu_support import ENDS, SIZES, Maker
from torch.utils._pytree import tree_map_only

import tilewright as tw
from tilewright import npu
from tilewright._triton import running
from tilewright._triton.standalone.test_kernel import to_numpy

ALONE = "import sys; sys.modules['tilewright'] = sys.modules['torch'] = None\n"
TEST = ALONE + "import test_kernel; test_kernel.test_kernel()"


def run_in(folder, code):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    "words",
    [
        "dequant_swiglu_quant int32:5x10240 weight_scale=float32:10240 --arithmetic ascend",
        "matmul bfloat16:33x70 bfloat16:50x70.T --target Ascend950",
        "max_with_index float16:70001 axis=0",
        "clip float32:9x70 hi=0.5",
    ],
)
def test_an_emitted_folder_needs_nothing_of_tilewright(words, tmp_path):
    succeed("emit", words, "-o", tmp_path)
    result = run_in(tmp_path, TEST)
    assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr
    succeed("verify", tmp_path / "actual", tmp_path / "golden")


def test_the_emitted_test_fails_a_wrong_kernel(tmp_path):
    succeed("emit add float32:9x70 float32:70 -o", tmp_path)
    kernel = tmp_path / "kernel.py"
    kernel.write_text(kernel.read_text().replace("return a + b", "return a + b * 1.01"))
    assert "wrong: y" in run_in(tmp_path, TEST).stderr
    assert cli("verify", tmp_path / "actual", tmp_path / "golden").status == 1


def test_the_launcher_has_the_operators_name_and_refuses_other_shapes(tmp_path):
    succeed("emit sum float32:2x3 axis=1 -o", tmp_path)
    start = "import numpy, torch, launch\n"
    assert "[3., 3.]" in run_in(tmp_path, start + "print(launch.sum(torch.ones(2, 3)))").stdout
    wrong = run_in(tmp_path, start + "launch.sum(numpy.ones((2, 4), 'f'))")
    assert "x must be float32 [2, 3], got float32 [2, 4]" in wrong.stderr


def test_try_kernels():
    report = json.loads(succeed("try-kernels --json"))
    assert report["interpreted"]
    assert all(row["wrong"] == [] and row["microseconds"] is None for row in report["calls"])


def grouped(make):
    return {
        "group_list": make.tensor(SIZES),
        "group_list_type": 1,
        "group_type": 0,
        "split_item": 2,
    }


CALLS = {
    "swiglu": lambda m: npu.npu_swiglu(m.normal(3, 8, 5), dim=1),
    "fused": lambda m: npu.npu_dequant_swiglu_quant(
        m.integers(12, 96, limit=999),
        weight_scale=m.positive(4, 96, size=0.01),
        activation_scale=m.positive(12, 1),
        quant_scale=m.positive(4, 48),
        group_index=m.tensor(SIZES),
        quant_mode=1,
    ),
    "fused static": lambda m: npu.npu_dequant_swiglu_quant(
        m.normal(2, 6, 96), quant_scale=m.positive(1, size=0.1), quant_offset=m.normal(1)
    ),
    "dynamic": lambda m: npu.npu_dynamic_quant(m.normal(70, 12, dtype=torch.bfloat16).T),
    "group": lambda m: npu.npu_group_quant(m.normal(12, 40), m.positive(4, 40), m.tensor(ENDS)),
    "quantize": lambda m: npu.npu_quantize(m.normal(9, 40), m.positive(40), None, torch.qint8),
    "anti": lambda m: npu.npu_anti_quant(m.codes(9, 40), m.positive(40), offset=m.normal(40)),
    "product": lambda m: npu.npu_quant_matmul(
        m.codes(9, 70),
        m.codes(40, 70).T,
        m.positive(40),
        pertoken_scale=m.positive(9),
        output_dtype=torch.bfloat16,
    ),
    "int8 product": lambda m: npu.npu_quant_matmul(
        m.codes(9, 70), m.codes(70, 40), m.positive(1, size=1e-3)
    ),
    "grouped": lambda m: npu.npu_grouped_matmul(
        [m.codes(12, 70)], [m.codes(4, 40, 70).mT], output_dtype=torch.int32, **grouped(m)
    ),
    "grouped swiglu": lambda m: npu.npu_grouped_matmul_swiglu_quant(
        m.codes(12, 70), m.codes(4, 70, 64), m.tensor(ENDS), m.positive(4, 64), m.positive(12)
    )[:2],
    "norm": lambda m: npu.npu_rms_norm(m.normal(3, 4, 40), m.normal(4, 40)),
    "add norm": lambda m: npu.npu_add_rms_norm(m.normal(3, 40), m.normal(3, 40), m.normal(40)),
    "norm quant": lambda m: npu.npu_add_rms_norm_dynamic_quant(
        m.normal(3, 40), m.normal(3, 40), m.normal(40), output_mask=[True, True]
    ),
    "transpose": lambda m: npu.npu_transpose(m.normal(3, 4, 5), [2, 0, 1], out=m.normal(5, 3, 4)),
}


def run_on_the_cpu(op, _chip, *args, out=None, **options):  # noqa: ARG001
    """Through NumPy, since the operators take no tensors of this environment's older PyTorch."""

    def tensor(array):
        raw = torch.from_numpy(array.reshape(-1).view(np.uint8))
        return raw.view(getattr(torch, array.dtype.name)).view(array.shape)

    args, options = tree_map_only(torch.Tensor, to_numpy, (args, options))
    return tree_map_only(np.ndarray, tensor, getattr(tw, op)(*args, **options))


def pretend_to_be_on_an_npu(monkeypatch):
    monkeypatch.setattr(npu._operators, "chip_of", lambda _: "Ascend910B3")
    running._program.cache_clear()


@pytest.mark.parametrize("name", CALLS)
def test_torch_npus_names_run_the_kernels_on_an_npus_tensors(name, monkeypatch):
    pretend_to_be_on_an_npu(monkeypatch)
    with mock.patch.object(running, "run_on_npu", run_on_the_cpu):
        wanted = CALLS[name](Maker("cpu"))
    results = CALLS[name](Maker("cpu"))
    assert running._program.cache_info().misses > 0
    pairs = [(results, wanted)] if torch.is_tensor(wanted) else zip(results, wanted, strict=True)
    for ours, own in pairs:
        assert (ours.shape, ours.dtype) == (own.shape, own.dtype)
        relative = 4 * torch.finfo(own.dtype).eps if own.is_floating_point() else 0
        absolute = own.dtype == torch.int8
        np.testing.assert_allclose(ours.double(), own.double(), relative, absolute)


def test_what_has_no_kernel_is_refused_on_an_npu(monkeypatch):
    pretend_to_be_on_an_npu(monkeypatch)
    with pytest.raises(tw.ArgumentError, match=r"y to be one of int8.* got float8_e4m3fn"):
        npu.npu_dynamic_quant(torch.ones(2, 8), dst_type=torch.float8_e4m3fn)
    with pytest.raises(tw.ArgumentError, match="requires a gradient"):
        npu.npu_swiglu(torch.ones(2, 8, requires_grad=True))
