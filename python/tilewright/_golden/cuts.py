"""Where each family's calls can be cut: the labels of their tensors' axes."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import tilewright as tw
from tilewright._golden import nz
from tilewright._golden.calls import Call
from tilewright._golden.cutting import Axes, Cutting, Label, Piece
from tilewright._golden.region import box_shape
from tilewright._ops import family_of
from tilewright._reference import norm

Shapes: TypeAlias = dict[str, tuple[int, ...]]

# The reference keeps int8 weights as they are, with a copy or two, and widens a few rows at a time.
_WEIGHT_BYTES = 3


def _alike(shapes: Shapes, labels: Sequence[Label]) -> dict[str, Axes]:
    """For tensors that broadcast against each other."""
    return {name: Axes(shape, labels) for name, shape in shapes.items()}


def _per_row(shape: tuple[int, ...], rows: Axes, broadcast: Sequence[Label] = ()) -> Axes:
    """One value for each row may come flat, with or without a last axis of 1."""
    count = math.prod(rows.shape)
    if shape in (rows.shape, (count,), (count, 1)):
        return Axes((*rows.shape, 1), (*rows.labels, None))
    return Axes(shape if len(shape) > 1 else (*shape, 1), (*(broadcast or rows.labels), None))


def _grouped(call: Call, rows: Axes, cutting: Cutting) -> Cutting:
    """Give each piece the sizes of its own rows' groups."""
    sizes = call.arguments.get("group_sizes")
    if sizes is None:
        return cutting
    if sizes.min(initial=0) < 0 or sum(sizes.tolist()) > math.prod(rows.shape):
        raise tw.ArgumentError(
            f"{call.op}: group_sizes must be zero or more, and add up to at most the "
            f"{math.prod(rows.shape)} rows, got {sizes.tolist()}"
        )
    edges = np.cumsum([0, *sizes.tolist()])

    def own_edges(piece: Piece) -> Any:
        return edges[piece["group"].start : piece["group"].stop + 1] if "group" in piece else edges

    def adapt(arguments: dict[str, Any], piece: Piece) -> dict[str, Any]:
        numbers = np.array(0)
        for size, one in zip(rows.shape, rows.box(piece), strict=True):
            numbers = np.add.outer(numbers * size, np.arange(one.start, one.stop))
        own = np.diff(np.searchsorted(numbers.reshape(-1), own_edges(piece)))
        return cutting.adapt(arguments, piece) | {"group_sizes": own.astype(sizes.dtype)}

    def narrow(piece: Piece) -> Piece | None:
        if "group" not in piece:
            return piece
        (label,), (box,), ends = rows.labels, rows.box(piece), own_edges(piece)
        own = range(max(box.start, ends[0]), min(box.stop, ends[-1]))
        return piece | {label: own} if own else None

    # The groups part the rows among them, and so aren't reduced.
    temporaries = [*cutting.temporaries, *[Axes(sizes.shape, ["group"])] * _has_experts(call)]
    return dataclasses.replace(cutting, adapt=adapt, narrow=narrow, temporaries=temporaries)


def _has_experts(call: Call) -> bool:
    return call.op in ("grouped_matmul", "linear", "quant_mlp") and "group_sizes" in call.tensors


def _elementwise(call: Call, shapes: Shapes) -> Cutting:
    shape = shapes["index"] if call.op == "take" else np.broadcast_shapes(*shapes.values())
    inputs = _alike(shapes, range(len(shape)))
    if call.op == "take":
        size = np.dtype(call.arguments["table"].dtype).itemsize
        inputs["table"] = Axes(shapes["table"], bytes_per_element=size)
    return Cutting(inputs, [Axes(shape, range(len(shape)))])


def _quantizer(call: Call, shapes: Shapes) -> Cutting:
    x = shapes["q" if call.op == "dequantize" else "x"]
    rows = Axes(x[:-1], range(len(x) - 1))
    block, is_gated = call.arguments.get("block"), "swiglu" in call.op
    # A gate pairs distant columns, a rotation depends on the width, and a dynamic scale needs all
    # of its own columns.
    is_whole = (
        is_gated or call.arguments.get("rotate") or (call.op == "dynamic_quant" and not block)
    )
    labels = [*rows.labels, None if is_whole else "column"][: len(x)]
    units: dict[Label, int] = {"column": block or 1}
    inputs = {name: Axes(shape, labels[-1:], units) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if name in ("x", "q"):
            inputs[name] = Axes(shape, labels, units)
        elif name == "activation_scale":
            inputs[name] = _per_row(shape, rows)
        elif name in ("scale", "offset"):
            own = len(shape) - ("group_sizes" in call.tensors)
            inputs[name] = Axes(shape, labels[len(labels) - own :])
    y = Axes((*rows.shape, x[-1] // 2) if is_gated else x, labels, units)
    scale = Axes((*rows.shape, -(-x[-1] // block) if block else 1), labels)
    is_dynamic = call.op in ("dynamic_quant", "dequant_swiglu_quant")
    is_dynamic &= call.arguments.get("scale") is None
    return _grouped(call, rows, Cutting(inputs, [y, scale] if is_dynamic else [y]))


def _reduction(call: Call, shapes: Shapes) -> Cutting:
    x, axis = shapes["x"], call.arguments.get("axis")
    reduced = range(len(x)) if axis is None else normalize_axis_tuple(axis, len(x))
    kept = [one for one in range(len(x)) if call.arguments.get("keepdims") or one not in reduced]
    y = Axes(tuple(1 if one in reduced else x[one] for one in kept), kept)
    return Cutting(_alike(shapes, range(len(x))), [y] * len(call.output_names))


def _norm(call: Call, shapes: Shapes) -> Cutting:
    x, given = shapes["x"], call.tensors
    if call.op == "batch_norm":
        whole = () if "mean" in given else (0, *range(2, len(x)))
    elif call.op == "layer_norm":
        whole = norm.layer_axes(given.get("weight"), given.get("bias"))
    else:
        whole = (call.arguments.get("axis", -1),)
    whole = normalize_axis_tuple(whole, len(x))
    labels = [None if axis in whole else axis for axis in range(len(x))]
    inputs = _alike(shapes, [1] if call.op == "batch_norm" else labels) | {"x": Axes(x, labels)}
    per_row = Axes((*x[:-1], 1), labels)
    names = call.output_names
    return Cutting(inputs, [per_row if one in ("rstd", "scale") else inputs["x"] for one in names])


def _product(call: Call, shapes: Shapes) -> Cutting:
    a, b, is_grouped = shapes["a"], shapes["b"], _has_experts(call)
    batch_shape = () if is_grouped else np.broadcast_shapes(a[:-2], b[:-2])
    batch: list[Label] = ["group"] if is_grouped else list(range(len(batch_shape)))
    m, n = a[-2:-1], b[1:][-1:]  # A vector has neither.
    labels = [*batch, *["row"] * len(m), *["column"] * len(n)]
    rows = Axes(a[:-1], [*batch, "row"][len(batch) + 2 - len(a) :])
    inputs = _alike(shapes, labels)
    inputs["a"] = Axes(a, [*rows.labels, None])
    inputs["b"] = Axes(b, [*batch, None, "column"] if n else [])
    if "a_scale" in shapes:
        inputs["a_scale"] = _per_row(shapes["a_scale"], rows, [*batch, "row"])
    for name in shapes.keys() & {"bias", "b_scale"}:
        shape = shapes[name]
        is_column = name == "b_scale" and len(shape) > 1 + is_grouped and shape[-2:] == (*n, 1)
        last = ["column", None] if is_column else [None, "column"]
        is_flat = is_grouped and len(shape) == 2
        inputs[name] = Axes(shape, ["group", "column"] if is_flat else [*batch, *last])
    return _grouped(call, rows, Cutting(inputs, [Axes((*batch_shape, *m, *n), labels)]))


def _linear(call: Call, shapes: Shapes) -> Cutting:
    x, weight = shapes["x"], shapes["weight"]
    rows = Axes(x[:-1], range(len(x) - 1))
    columns = [*["group"] * _has_experts(call), "column"]
    inputs = _alike(shapes, columns)
    inputs |= {"x": Axes(x, [*rows.labels, None]), "weight": Axes(weight, [*columns, None])}
    if "x_scale" in shapes:
        inputs["x_scale"] = _per_row(shapes["x_scale"], rows)
    y = Axes((*rows.shape, weight[-2]), [*rows.labels, "column"])
    return _grouped(call, rows, Cutting(inputs, [y]))


def _mlp(call: Call, shapes: Shapes) -> Cutting:
    if any(call.tensors[name].dtype != "int8" for name in ("gate_up", "down")):
        raise tw.ArgumentError(
            "quant_mlp has golden data only for int8 weights, as float8 sums are too coarse to fix "
            "the codes between its products. Make golden data for each of its steps"
        )
    x = shapes["x"]
    rows = Axes(x[:-1], range(len(x) - 1))
    inputs = {}
    for name, shape in shapes.items():
        if name == "x":
            inputs[name] = Axes(x, [*rows.labels, None])
        elif name == "x_scale":
            inputs[name] = _per_row(shape, rows)
        else:
            has_groups = "group_sizes" in call.tensors and len(shape) > 1
            labels = ["group", *[None] * (len(shape) - 1)] if has_groups else []
            inputs[name] = Axes(shape, labels, bytes_per_element=_WEIGHT_BYTES)
    inner = Axes((*rows.shape, shapes["gate_up"][-2]), [*rows.labels, None])
    return _grouped(call, rows, Cutting(inputs, [inputs["x"]], [inner, inner]))


def _transpose(call: Call, shapes: Shapes) -> Cutting:
    x, perm = shapes["x"], call.arguments.get("perm")
    order = range(len(x))[::-1] if perm is None else normalize_axis_tuple(perm, len(x))
    return Cutting(_alike(shapes, range(len(x))), [Axes(tuple(x[one] for one in order), order)])


def _space_and_batch(call: Call, shapes: Shapes) -> Cutting:
    (down, across), (n, h, w, c) = call.arguments["block"], shapes["x"]
    pixels = down * across
    n, h, w = (n // pixels, h, w) if call.op == "batch_to_space" else (n, h // down, w // across)
    space = Axes((n, h * down, w * across, c), "nhwc", {"h": down, "w": across})
    batch = Axes((pixels, n, h, w, c), "nhwc")
    if call.op == "space_to_batch":
        return Cutting({"x": space}, [batch], shapes=[(pixels * n, h, w, c)])
    return Cutting({"x": batch}, [space], adapt=lambda given, _: {"x": np.concatenate(given["x"])})


def nz_axes(shape: tuple[int, ...], dtype: str) -> tuple[Axes, Axes]:
    """Return a tensor's axes in C order and in NZ, cut between fractals."""
    stored, batch = nz.stored_shape(shape, dtype), range(len(shape) - 2)
    plain = Axes(shape, [*batch, "row", "column"], {"row": stored[-2], "column": stored[-1]})
    return plain, Axes(stored, [*batch, "column", "row", None, None])


def _to_nz(call: Call, shapes: Shapes) -> Cutting:
    plain, fractal = nz_axes(shapes["x"], call.arguments["x"].dtype)
    return Cutting({"x": plain}, [fractal])


def _from_nz(call: Call, shapes: Shapes) -> Cutting:
    shape = (*shapes["x"][:-4], *call.arguments["shape"][-2:])
    plain, fractal = nz_axes(shape, call.arguments["x"].dtype)
    return Cutting(
        {"x": fractal}, [plain], adapt=lambda _, piece: {"shape": box_shape(plain.box(piece))}
    )


def _rope(_call: Call, shapes: Shapes) -> Cutting:
    tokens = range(len(shapes["x"]) - 2)
    x = Axes(shapes["x"], [*tokens, "head", None])
    inputs = {
        "x": x,
        "table": Axes(shapes["table"]),
        "positions": Axes(shapes["positions"], tokens),
    }
    return Cutting(inputs, [x])


def _attention(_call: Call, shapes: Shapes) -> Cutting:
    """Where a query stands depends on how many there are, so only sequences and heads are cut."""
    labels = ["sequence", None, "head", None]
    group: dict[Label, int] = {"head": max(shapes["q"][2] // max(shapes["k"][2], 1), 1)}
    inputs = _alike(shapes, ["sequence"]) | {name: Axes(shapes[name], labels) for name in "kv"}
    inputs["q"] = Axes(shapes["q"], labels, group)
    if "sinks" in shapes:
        inputs["sinks"] = Axes(shapes["sinks"], ["head"], group)
    return Cutting(inputs, [inputs["q"]])


def _index_select(call: Call, shapes: Shapes) -> Cutting:
    """Any index may need any slice."""
    shape, axis = list(shapes["x"]), call.arguments.get("axis", 0)
    labels: list[Label] = list(range(len(shape)))
    index, x = Axes(shapes["index"], [labels[axis]]), labels.copy()
    x[axis], shape[axis] = None, shapes["index"][0]
    return Cutting({"x": Axes(shapes["x"], x), "index": index}, [Axes(tuple(shape), labels)])


def _sample(_call: Call, shapes: Shapes) -> Cutting:
    rows = range(len(shapes["logits"]) - 1)
    inputs = _alike(shapes, rows) | {"logits": Axes(shapes["logits"], [*rows, None])}
    return Cutting(inputs, [Axes(shapes["logits"][:-1], rows)])


def _topk(call: Call, shapes: Shapes) -> Cutting:
    shape, axis = list(shapes["x"]), call.arguments.get("axis", -1)
    labels: list[Label] = list(range(len(shape)))
    labels[axis], shape[axis] = None, call.arguments["k"]
    return Cutting({"x": Axes(shapes["x"], labels)}, [Axes(tuple(shape), labels)] * 2)


def _experts(call: Call, shapes: Shapes) -> Cutting:
    """Only the tokens are cut, and not even they for a sort."""
    main = shapes[
        "logits" if call.op == "moe_route" else "places" if "places" in shapes else "experts"
    ]
    tokens, inputs = main[:-1], {name: Axes(shape) for name, shape in shapes.items()}
    if call.op == "moe_permute":
        rows = math.prod(main), shapes["x"][-1]
        return Cutting(inputs, [Axes(rows), Axes(main), Axes((call.arguments["num_experts"],))])
    labels = [*range(len(tokens)), None]
    for name in shapes.keys() & {"logits", "x", "x_scale", "weights", "experts", "places"}:
        inputs[name] = Axes(shapes[name], labels[: len(shapes[name])])
    if call.op == "moe_route":
        return Cutting(inputs, [Axes((*tokens, call.arguments["top_k"]), labels)] * 2)
    y = Axes((*tokens, shapes["x" if call.op == "moe" else "rows"][-1]), labels)
    widest = max(y.shape[-1], shapes.get("gate_up", (0, 0))[1])
    return Cutting(inputs, [y], [Axes((*tokens, main[-1] * widest), labels)] * 4)


# By the operator's name, or else by its family's.
_RULES: dict[str, Callable[[Call, Shapes], Cutting]] = {
    "elementwise": _elementwise,
    "quant": _quantizer,
    "reduce": _reduction,
    "norm": _norm,
    "matmul": _product,
    "linear": _linear,
    "quant_mlp": _mlp,
    "transpose": _transpose,
    "batch_to_space": _space_and_batch,
    "space_to_batch": _space_and_batch,
    "to_nz": _to_nz,
    "from_nz": _from_nz,
    "rope": _rope,
    "attention": _attention,
    "index_select": _index_select,
    "sample": _sample,
    "topk": _topk,
    "experts": _experts,
}


def cutting_of(call: Call) -> Cutting:
    """Return how to cut a valid call. Its `group_sizes` must have their data."""
    shapes = {name: tuple(one.shape) for name, one in call.tensors.items() if name != "group_sizes"}
    rule = _RULES.get(call.op) or _RULES[family_of(call.op)]
    return rule(call, shapes)
