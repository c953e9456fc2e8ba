"""Calls for `golden`, and reading its folder as a kernel's author would."""

import json
import subprocess
import sys

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._ops import OPERATORS

FUSED = "dequant_swiglu_quant int32:37x200 weight_scale=float32:200 activation_scale=float32:37"
MLP = "int8:3x96x64 float32:3x96 int8:3x64x48 float32:3x64 group_sizes=int32:3"
PAIR, NORMED = "float32:9x40 float32:40", "float16:9x40 float16:9x40 float16:40"
CALLS = [
    *(f"{op} {PAIR}" for op in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]),
    *(f"{op} {PAIR}" for op in ["copysign", "nextafter", "pow", "atan2", "hypot", "layer_norm"]),
    *(f"{op} {NORMED}" for op in ["add_rms_norm", "add_rms_norm_with_rstd", "add_rms_norm_quant"]),
    "add int8:9x40 int8:40",
    "subtract b=float32:900 a=0.1",
    "nextafter bfloat16:50 b=1.0",
    "clip float16:9x40 lo=float16:40",
    "clip int32:9x40 hi=5",
    "ldexp float32:40 int32:40",
    "gelu bfloat16:9x40 approximate=tanh precision=fast",
    *(f"cast float32:90 dtype={to}" for to in ["bfloat16", "float8_e4m3fn", "uint8", "bool"]),
    "cast int32:90 dtype=int8",
    "cast float16:90 dtype=uint64",
    "take bfloat16:7 int64:5x9 fill=3",
    "transpose float8_e4m3fn:3x4x5 perm=2,0,1",
    "transpose bool:3x4",
    "batch_to_space int8:8x2x3x5 block=2,2",
    "space_to_batch float16:2x4x6x5 block=2,3",
    "from_nz float16:2x1x16x16 shape=9,20",
    "sum int32:9x40 axis=0",
    "sum float32:0x4 axis=0",
    "sum bfloat16:9x4x300 axis=0,2 keepdims=true",
    "var_mean float32:9x300 axis=1 correction=1",
    "max_with_index float16:9x40 axis=1",
    "min_with_index int16:9x40 axis=0",
    "batch_norm float32:4x5x6 float32:5 float32:5 mean=float32:5 var=float32:5",
    "swiglu float32:90x40 gate=even clamp=2 alpha=1.702 linear_bias=0.7",
    FUSED,
    f"{FUSED} scale=float16:100 offset=float32:100 bias=int32:200",
    f"{FUSED} smooth_scale=bfloat16:3x100 group_sizes=30,0,5 dtype=float8_e4m3fn",
    "dynamic_quant float16:0x40",
    "dynamic_quant bfloat16:9x300 smooth_scale=float32:4x300 group_sizes=int64:4 block=128",
    "dynamic_quant float32:9x96 block=64 rotate=true",
    "quantize float32:9x40 float32:40 float32:40",
    "quantize float32:9x40 scale=0.02",
    "dequantize int8:9x40 float32:9x1 offset=0.1 dtype=float16",
    "dequantize float8_e4m3fn:9x40 float32:",
    "matmul bfloat16:2x9x300 bfloat16:300x20 bias=float32:20",
    "matmul float32:300 float32:300",
    "quant_matmul int8:9x300 int8:300x20 float32:9 float32:20 bias=float32:20",
    "quant_matmul int8:9x300 int8:300x20 out_dtype=int32",
    "quant_matmul int8:9x64 int8:64x20 float32:9 float32:20 out_dtype=int8 out_scale=float32:20",
    "grouped_matmul float16:30x64 float16:4x64x20 int64:4",
    "grouped_matmul int8:30x64 int8:4x64x20 int32:4 a_scale=float32:30 b_scale=float32:4x20",
    "quant_matmul float8_e4m3fn:9x300 float8_e4m3fn:300x20 float32:9 float32:20",
    "linear bfloat16:2x9x300 bfloat16:20x300 float32:20 precision=hopper",
    "linear int8:30x64 int8:4x20x64 x_scale=float32:30 group_sizes=int32:4",
    f"quant_mlp float16:20x64 {MLP}",
    f"quant_mlp float16:20x64 {MLP} rotate=true",
    f"quant_mlp int8:20x64 {MLP} x_scale=float32:20",
    "topk bfloat16:3x90x20 k=7 axis=1",
    "moe_route float32:2x9x32 top_k=4 bias=float32:32 groups=4 top_groups=2 scale=2.5",
    "moe bfloat16:2x9x40 bfloat16:5x48x40 bfloat16:5x40x24 float32:2x9x2 int32:2x9x2",
    "moe_permute float16:9x40 int32:9x3 num_experts=5",
    "moe_combine float32:27x40 int32:9x3 float32:9x3",
    "index_select bfloat16:3x9x20 int32:14 axis=1",
    "sample float32:2x9x40 temperature=float32:9 top_p=0.9 seeds=int64:2x9 positions=int32:9",
    "rope bfloat16:2x9x3x40 float32:50x32 int32:9",
    "attention float16:2x9x4x32 float16:2x150x2x32 float16:2x150x2x32 causal=true sinks=float32:4",
    "attention float32:3x9x2x32 float32:3x40x1x32 float32:3x40x1x32 kv_dtype=int8 "
    "kv_starts=int32:3 kv_lengths=int64:3 q_lengths=int32:3",
]
CALLS += [f"{op} float32:9x40" for op in sorted(OPERATORS.keys() - {c.split()[0] for c in CALLS})]
PEAK = """
import atexit, pathlib, sys
from tilewright._cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""


def peak_memory(words):
    """Returns what a command printed, and the most bytes that it had resident."""
    command = [sys.executable, "-c", PEAK, *words.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout, 1024 * int(result.stderr.partition("VmHWM:")[2].split()[0])


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def load(folder):
    """Returns a manifest, its inputs and its expected values, as a user would read them."""
    fields = json.loads((folder / "manifest.json").read_text())

    def read(entries):
        return {name: np.load(folder / one["file"]).view(one["dtype"]) for name, one in entries}

    expected = ((name, one["expected"]) for name, one in fields["outputs"].items())
    return fields, read(fields["inputs"].items()), read(expected)


def run_kernel(golden, folder):
    """Plays the author's part with the library's own kernel."""
    fields, inputs, expected = load(golden)
    results = _reference.as_tuple(getattr(tw, fields["op"])(**inputs, **fields["options"]))
    folder.mkdir(parents=True)
    for name, result in zip(expected, results, strict=False):  # A static scale is no output.
        np.save(folder / name, result)
        assert fields["outputs"][name]["dtype"] == result.dtype.name
