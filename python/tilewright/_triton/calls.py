"""Turns each operator's plan into its kernels' arguments.

A plan gives a single line a pitch of 0, which the compiler refuses. It gets a whole line's here.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright._core import ArgumentError, Plan
from tilewright._ops import OPERATORS, family_of
from tilewright._plan import Transposed, find_operator
from tilewright._triton import source
from tilewright._triton.program import FLOATS, Builder, Program

# Each reduction's kind of summary, and its outputs as `y` and `other` of the kernel.
_REDUCTIONS = {
    "sum": ("sum", "y", None),
    "mean": ("sum", "y", None),
    "var": ("moments", "y", None),
    "var_mean": ("moments", "var", "mean"),
    **{kind: (kind, "y", None) for kind in ("max", "min")},
    **{f"arg{kind}": (kind, None, "y") for kind in ("max", "min")},
    **{f"{kind}_with_index": (kind, "values", "indices") for kind in ("max", "min")},
}
_NORMS = {
    "softmax": ("exponentials", "y"),
    "log_softmax": ("exponentials", "y"),
    "layer_norm": ("moments", "y"),
    "batch_norm": ("moments", "y"),
    "rms_norm": ("squares", "y"),
    "rms_norm_with_rstd": ("squares", "y", "rstd"),
    "add_rms_norm": ("squares", "y", "total"),
    "add_rms_norm_with_rstd": ("squares", "y", "total", "rstd"),
    "add_rms_norm_quant": ("squares", "y", "scale", "total"),
}
_EPILOGUE = ("bias", "add", "a_scale", "b_scale", "out_scale", "out_offset")


def _quantizer(call: Builder) -> None:
    given, tiling = call.arguments, call.tiling
    sink = {"swiglu": "float", "dequantize": "rescale"}.get(call.op)
    sink = sink or ("dynamic" if given.get("scale") is None else "static")
    static = {"static_scale": call.operand("scale"), "static_offset": call.operand("offset")}
    call.name_outputs(*("y", "scale") if sink == "dynamic" else ("y",))
    call.require("q", "int8", "int32")
    if sink == "static":
        call.check_divisor("scale")
    call.require("y", "int8", *FLOATS)
    if given.get("activation", "silu") != "silu":
        raise call.refuse(f'has only activation "silu", got "{given["activation"]}"')

    def strides(name: str) -> tuple[int, int] | None:
        found = f"{name}_stride_0" in tiling
        return (tiling[f"{name}_stride_0"], tiling[f"{name}_stride_1"]) if found else None

    parameters = ("weight_scale", "bias", "smooth_scale")
    shared = {name: call.operand(name) for name in (*parameters, "activation_scale", "group_sizes")}
    shared |= {name.upper(): strides(name) for name in parameters}
    shared |= call.split | {
        "x": next(iter(call.inputs)),
        "y": "y",
        "scale": "scale" if sink == "dynamic" else None,
        "rows": tiling["rows"],
        "SEGMENT": tiling["segment"],
        "COLUMNS": tiling["span"],
        "GROUPS": call.groups,
        "GATE": given.get("gate"),
        "CLAMP": call.operand("clamp"),
        "ALPHA": call.operand("alpha"),
        "LINEAR_BIAS": call.operand("linear_bias"),
    }
    if call.plan.strategy == "held_rows":
        call.launch("quantize_held_rows", **shared)
    else:
        shared |= static | {name.upper(): strides(name) for name in static}
        shared |= {"ROWS": tiling["rows_per_tile"], "SINK": sink, "peaks": None}
        if call.plan.workspace:
            shared["peaks"] = call.workspace("peaks", call.plan.workspace // 4)
            call.launch("quantize_rows", **shared | {"y": None})
        call.launch("quantize_rows", **shared)
    call.clear_ungrouped_rows(tiling["rows"])


def _fibers(call: Builder, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments that all kernels on fibers take, and those of the ones that read x."""
    call.require("x", *FLOATS)
    tiling = call.tiling
    shared: dict[str, Any] = {
        "firsts": None,
        "seconds": None,
        "band_size": tiling["band"],
        "FIBERS": tiling["fibers_per_tile"],
        "SEGMENT": tiling["segment"],
        "STEPS": tiling["segments"],
        "GROUP_STEPS": tiling["segments_per_group"],
        "RUN": tiling["run"],
        "KIND": kind,
        "DIVISOR": float(call.plan.shape[1]),
    }
    if call.plan.workspace:
        slots = tiling["tiles"] * tiling["fibers_per_tile"]
        shared["firsts"] = call.workspace("firsts", slots)
        if kind not in ("sum", "squares"):
            dtype = "int32" if kind in ("max", "min") else "float32"
            shared["seconds"] = call.workspace("seconds", slots, dtype)
    return shared, call.split | {
        "x": "x",
        "residual": call.operand("residual"),
        "BANDS": call.axes("band_size", "band_stride"),
        "RUNS": call.axes("run_size", "run_stride"),
        "PITCH": tiling["pitch"] or max(tiling["run"], tiling["band"]),
        "AXIS": 1 - tiling["across_fibers"],
    }


def _reduction(call: Builder) -> None:
    kind, y, other = _REDUCTIONS[call.op]
    call.name_outputs(*filter(None, (y, other)))
    shared, reading = _fibers(call, kind)
    if kind == "moments":
        shared["DIVISOR"] = max(shared["DIVISOR"] - call.arguments["correction"], 0.0)
    elif call.op != "mean":
        shared["DIVISOR"] = 1.0
    call.launch("reduce_fibers", y=y, other=other, **shared, **reading)
    if call.plan.workspace:
        tiles = call.tiling["fiber_tiles"]
        cores = min(tiles, call.plan.cores)
        call.launch("reduce_groups", cores, y=y, other=other, fiber_tiles=tiles, **shared)


def _norm(call: Builder) -> None:
    kind, *outputs = _NORMS[call.op]
    call.name_outputs(*outputs)
    call.require("y", "int8", *FLOATS)
    shared, reading = _fibers(call, kind)
    shared |= reading
    if call.plan.workspace:
        call.launch("reduce_fibers", y=None, other=None, **shared)
    tensors = ("weight", "bias", "smooth_scale", "mean", "var", "y", "total", "scale", "rstd")
    shared |= {name: call.operand(name) for name in tensors} | {
        "peaks": None,
        "BY_FIBER": call.op == "batch_norm",
        "LOGARITHM": call.op == "log_softmax",
        "EPSILON": call.operand("eps"),
    }
    if "var" in call.inputs:
        shared["DIVISOR"] = 1.0
    if call.plan.workspace and "scale" in outputs:
        shared["peaks"] = call.workspace("peaks", call.workspaces["firsts"].shape[0])
        call.launch("normalize_fibers", **shared | {"y": None})
    call.launch("normalize_fibers", **shared)


def _transpose(call: Builder) -> None:
    call.name_outputs("y")
    call.require("x", *FLOATS, "bool", "int8", "uint8", "int16", "int32", "int64")
    tiling = call.tiling
    call.launch(
        "copy_tiles",
        x="x",
        y="y",
        **{name: tiling[name] for name in ("lines", "columns", "x_pitch", "y_pitch")},
        **call.split,
        LINES=tiling["lines_per_tile"],
        WIDTH=tiling["segment"],
        OUTER=call.axes("size", "y_stride", "x_stride"),
        TRANSPOSES=call.plan.strategy == "transposed_tiles",
    )


def _take(call: Builder) -> None:
    call.name_outputs("y")
    call.require("table", *FLOATS, "int32")
    call.require("index", "int32", "int64")
    number = int if call.inputs["table"].dtype == "int32" else float
    call.launch(
        "look_up",
        table="table",
        index="index",
        y="y",
        fill=number(call.arguments["fill"]),
        columns=call.tiling["size_0"],
        **call.split,
        WIDTH=call.tiling["segment"],
        ENTRIES=call.inputs["table"].shape[0],
    )


def _function(call: Builder) -> None:
    call.name_outputs("y")
    casts, tiling = call.op == "cast", call.tiling
    for name in call.inputs:
        call.require(name, *FLOATS, "int32", *["int8"] * casts)
    has_integers = all(spec.dtype.startswith("int") for spec in call.inputs.values())
    call.require("y", *FLOATS, "int32", *(["int8"] * (not has_integers) if casts else ["bool"]))
    names = [name for name in call.arguments if name in ("x", "a", "b", "lo", "hi")]
    limits = (
        (np.iinfo(np.int32).min, np.iinfo(np.int32).max) if has_integers else (-math.inf, math.inf)
    )
    absent = dict(zip(("lo", "hi"), limits, strict=True))
    sizes = {name: tiling[f"{name}_bytes"] for name in "yabc"}
    axes = [
        (size, *(stride // max(sizes[name], 1) for name, stride in zip("yabc", rest, strict=True)))
        for size, *rest in call.axes("size", *(f"{name}_stride" for name in "yabc"))
    ]
    operands: dict[str, Any] = dict.fromkeys("abcABC")
    for place, (parameter, name) in enumerate(zip("abc", names, strict=False), 2):
        if name in call.inputs:
            operands |= {parameter: name, parameter.upper(): (axes[1][place], axes[0][place])}
        else:
            value = absent[name] if call.arguments[name] is None else call.arguments[name]
            operands[parameter] = int(np.clip(value, *limits)) if has_integers else float(value)
    is_tanh = call.arguments.get("approximate") == "tanh"
    call.launch(
        "map_tiles",
        y="y",
        **operands,
        lines=axes[1][0],
        columns=axes[0][0],
        **call.split,
        LINES=tiling["lines_per_tile"],
        WIDTH=tiling["segment"],
        OUTER=tuple(axes[2:]),
        **{f"HOISTS_{name}": operands[name] is None or operands[name][0] == 0 for name in "ABC"},
        INTEGERS=has_integers,
        FUNCTION=f"{call.op}{'_tanh' * is_tanh}_of",
    )


def _product(call: Builder) -> None:
    call.name_outputs("y")
    call.check_divisor("out_scale")
    tiling, is_grouped = call.tiling, "group_sizes" in call.inputs
    matrices, m, n, k = call.plan.shape
    shared = {name: call.operand(name) for name in (*_EPILOGUE, "y")}
    for name in _EPILOGUE:
        is_tensor = name in call.inputs
        shared[name.upper()] = (
            (tiling[f"{name}_pitch"], tiling[f"{name}_step"]) if is_tensor else None
        )
    shared |= {
        "m": m,
        "partials": None,
        "BASE_N": tiling["baseN"],
        "N": n,
        "Y_PITCH": tiling["y_pitch"] or n,
        "MATRICES": 1 if is_grouped else matrices,
        "BATCHES": call.axes("size", *(f"{name}_stride" for name in ("a", "b", *_EPILOGUE, "y"))),
    }
    if call.plan.workspace:
        dtype = "int32" if call.inputs["a"].dtype == "int8" else "float32"
        shared["partials"] = call.workspace("partials", call.plan.workspace // 4, dtype)
    call.launch(
        "multiply_tiles",
        a="a",
        b="b",
        group_sizes=call.operand("group_sizes"),
        **shared,
        BASE_M=tiling["baseM"],
        BASE_K=tiling["baseK"],
        SLICE=tiling["slice_length"],
        ACROSS=tiling["l2_across"],
        ALONG=tiling["l2_along"],
        **{name.upper(): bool(tiling[name]) for name in ("columns_first", "serpentine", "stagger")},
        K=k,
        GROUPS=call.groups,
        A=(tiling["lda"] or (m if tiling["transA"] else k), bool(tiling["transA"])),
        B=(tiling["ldb"] or (k if tiling["transB"] else n), bool(tiling["transB"])),
    )
    if call.plan.workspace:
        rows = tiling["join_rows"]
        cores = min(tiling["vector_cores"], matrices * -(-m // rows) * -(-n // tiling["baseN"]))
        call.launch("add_slices", cores, **shared, ROWS=rows, SLICES=tiling["slices"])
    call.clear_ungrouped_rows(m)


@functools.cache
def served() -> dict[str, Callable[[Builder], None]]:
    """Return the operators that have kernels."""
    return (
        {op: _quantizer for op in OPERATORS if family_of(op) == "quant"}
        | dict.fromkeys(_REDUCTIONS, _reduction)
        | dict.fromkeys(_NORMS, _norm)
        | dict.fromkeys(["transpose", "batch_to_space", "space_to_batch"], _transpose)
        | dict.fromkeys(["matmul", "quant_matmul", "grouped_matmul"], _product)
        | {"take": _take}
        | {op: _function for op in OPERATORS if f"{op}_of" in source.definitions()}
    )


def program_for(
    op: str, arguments: Mapping[str, Any], target: str, pin: Mapping[str, int] | None = None
) -> tuple[Program, Plan]:
    """Plan a call whose tensors are Specs, and return its launches."""
    find_operator(op)
    if op not in served():
        raise ArgumentError(f"{op} has no Ascend kernel. These have one: {', '.join(served())}")
    for name, value in arguments.items():
        if isinstance(value, Transposed) and (served()[op] is not _product or name not in "ab"):
            raise ArgumentError(f"{op}: only a product's a and b may be transposed, got {name}")
    call = Builder(op, arguments, target, pin or {})
    served()[op](call)
    return call.program(), call.plan
