"""Seeded calls of every operator that has an Ascend kernel, with sizes that leave tails."""

import math
import os

import numpy as np

import tilewright as tw
from tilewright._golden.calls import Call
from tilewright._ops import family_of
from tilewright._plan import Transposed
from tilewright._triton.calls import served

FLOATS = ["float32", "float16", "bfloat16"]
TARGETS = ["ascend910b", "ascend950"]
FAMILIES = ["quant", "reduce", "norm", "layout", "matmul", "elementwise"]
PINNED = ["rows_per_tile", "fibers_per_tile", "lines_per_tile", "segment", "segments_per_group"]
PINNED += ["baseM", "baseN", "baseK"]


class Drawer:
    """Tensors have up to about `most` elements."""

    def __init__(self, seed, most):
        self.random, self.most = np.random.default_rng(seed), most

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, **arguments):
        return arguments if self.pick(False, True) else {}

    def size(self, most):
        size = int(math.exp(self.random.uniform(0, math.log(max(most, 1) + 1))))
        return self.pick(size, size, size, 1 << size.bit_length() - 1)

    def shape(self, rank):
        sizes = []
        for left in range(rank, 0, -1):
            room = self.most // math.prod(sizes)
            sizes.append(
                max(self.size(room), room // self.pick(1, 3, 50))
                if left == 1
                else self.size(room ** (1.4 / left))
            )
        return tuple(self.random.permutation(sizes).tolist())

    def floats(self, *shape):
        return tw.Spec(shape, self.pick(*FLOATS))

    def quant(self, op):
        rows, width = self.shape(2)
        width = min(width, 2_000_003)  # A dynamic scale covers up to 1,024 segments.
        groups = self.pick((), (), (self.size(9),)) if op not in ("swiglu", "dequantize") else ()
        given = {"group_sizes": tw.Spec(groups, self.pick("int32", "int64"))} if groups else {}
        if op in ("swiglu", "dequant_swiglu_quant"):
            given |= {
                "x": self.floats(rows, 2 * width),
                "gate": self.pick("first", "second", "even"),
            }
            given |= self.maybe(clamp=7.0, alpha=1.702, linear_bias=1.0)
        elif op == "dequantize":
            given |= {
                "q": tw.Spec((rows, width), self.pick("int8", "int32")),
                "dtype": self.pick(*FLOATS),
            }
        else:
            given["x"] = self.floats(rows, width)
        if op == "dequant_swiglu_quant":
            given |= self.maybe(bias=self.floats(*groups, 2 * width))
            if self.pick(False, True, True):
                given |= {
                    "x": tw.Spec((rows, 2 * width), "int32"),
                    "weight_scale": self.floats(*groups, 2 * width),
                    "activation_scale": self.floats(rows),
                } | self.maybe(bias=tw.Spec((*groups, 2 * width), "int32"))
        if op not in ("swiglu", "dequantize"):
            given |= self.maybe(smooth_scale=self.floats(*groups, width))
        if op in ("quantize", "dequantize") or (
            op == "dequant_swiglu_quant" and self.pick(0, 0, 1)
        ):
            given["scale"] = self.pick(0.03, self.floats(*groups, width), self.floats(*groups, 1))
            given |= self.maybe(offset=self.pick(2.5, self.floats(*groups, width)))
        return given

    def reduce(self, op):
        shape = self.shape(self.pick(1, 2, 2, 3, 4))
        axis = int(self.random.integers(len(shape)))
        if "arg" not in op and "index" not in op:
            axis = tuple(
                {axis, *self.random.integers(len(shape), size=self.pick(0, 1, 2)).tolist()}
            )
        return {"x": self.floats(*shape), "axis": axis} | (
            self.maybe(correction=0.5) if "var" in op else {}
        )

    def norm(self, op):
        shape = self.shape(self.pick(2, 3, 4) if op == "batch_norm" else self.pick(2, 3))
        given = {"x": self.floats(*shape)}
        if "softmax" in op:
            return given | {"axis": int(self.random.integers(len(shape)))}
        width = shape[1 if op == "batch_norm" else -1]
        given |= self.maybe(weight=self.floats(width))
        if op.startswith("add"):
            given |= {"residual": given["x"], "weight": self.floats(width)}
        if op in ("layer_norm", "batch_norm", "add_rms_norm_quant"):
            given |= self.maybe(bias=self.floats(width))
        if op == "batch_norm":
            given |= self.maybe(mean=self.floats(width), var=self.floats(width))
        return given | (self.maybe(smooth_scale=self.floats(width)) if "quant" in op else {})

    def layout(self, op):
        dtype = self.pick(*FLOATS, "int8", "uint8", "int16", "int32", "int64", "bool")
        if op == "transpose":
            shape = self.shape(self.pick(2, 3, 4, 6))
            return {
                "x": tw.Spec(shape, dtype),
                "perm": self.random.permutation(len(shape)).tolist(),
            }
        n, h, w, c = self.shape(4)
        return {
            "x": tw.Spec((2 * n, h, w, c) if op == "batch_to_space" else (n, h, 2 * w, c), dtype),
            "block": (1, 2),
        }

    def matmul(self, op):
        side = 2 * math.isqrt(self.most)
        m, n, k = (
            self.size(side),
            self.size(side),
            self.size(self.pick(side, side, min(40 * side, 100_000))),
        )
        m, n = (min(size, 4 * self.most // k + 1) for size in (m, n))
        is_integer = op == "quant_matmul" or (op == "grouped_matmul" and self.pick(False, True))
        dtype = "int8" if is_integer else self.pick(*FLOATS)
        batches = (
            [(), (self.size(9),)]
            if op == "grouped_matmul"
            else self.pick([(), ()], [(), ()], [(3,), (3,)], [(2, 1), (3,)], [(2,), ()])
        )
        given = {
            "a": self.pick(tw.Spec, tw.Spec, tw.Spec if op == "grouped_matmul" else Transposed)(
                (*batches[0], m, k), dtype
            ),
            "b": self.pick(tw.Spec, Transposed)((*batches[1], k, n), dtype),
            "out_dtype": self.pick(*FLOATS),
        }
        each = batches[1] if op == "grouped_matmul" else ()
        given |= {"group_sizes": tw.Spec(each, "int64")} if each else {}
        given |= self.maybe(
            bias=tw.Spec((*each, n), self.pick("float32", "int32" if is_integer else dtype))
        )
        if not is_integer:
            return given | (self.maybe(add=self.floats(m, n)) if op == "matmul" else {})
        if self.pick(True, False, False, False):
            return given | {"out_dtype": "int32", "bias": self.pick(None, tw.Spec((n,), "int32"))}
        given |= {"a_scale": self.pick(0.02, self.floats(m)), "b_scale": self.floats(*each, n)}
        return given | (
            self.maybe(out_dtype="int8", out_scale=0.03, out_offset=self.floats(n))
            if not each
            else {}
        )

    def elementwise(self, op):
        shape = self.shape(self.pick(1, 2, 3, 4))
        if op == "take":
            return {
                "table": tw.Spec((self.size(8000),), self.pick(*FLOATS, "int32")),
                "index": tw.Spec(shape, self.pick("int32", "int64")),
            }
        if op == "cast":
            source = self.pick(*FLOATS, "int8", "int32")
            return {
                "x": tw.Spec(shape, source),
                "dtype": self.pick(*FLOATS, "int32", "int8" if source in FLOATS else "int32"),
            }
        takes_integers = op in (
            "add",
            "subtract",
            "multiply",
            "maximum",
            "minimum",
            "clip",
            "relu",
            "abs",
            "negative",
        )
        x = tw.Spec(shape, self.pick(*FLOATS, *["int32"] * takes_integers))

        def other():
            return self.pick(x, 2, tw.Spec([self.pick(1, size) for size in shape], x.dtype))

        if op == "clip":
            return {"x": x, "lo": self.pick(None, -1), "hi": other()}
        if "b" in getattr(tw, op).__annotations__:
            return {"a": x, "b": other()}
        return {"x": x} | (self.maybe(approximate="tanh") if op == "gelu" else {})


def sampled(cases):
    """CI runs one in TILEWRIGHT_SAMPLE of them."""
    step = int(os.environ.get("TILEWRIGHT_SAMPLE", "1"))
    return [cases[i] for i in sorted(np.random.default_rng(0).permutation(len(cases))[::step])]


def operators_of(family):
    return [op for op in served() if family_of(op) == family]


def draw(op, seed, most):
    drawer = Drawer([seed, *op.encode()], most)
    given = getattr(drawer, family_of(op))(op)
    return Call(op, {name: value for name, value in given.items() if value is not None})


def draw_pins(call, target, seed):
    """Returns one of a plan's tile sizes, made smaller."""
    tiling = tw.plan(call.op, target=target, route="triton", **call.arguments).tiling
    drawer = Drawer(seed, 0)
    name = drawer.pick(*(name for name in PINNED if name in tiling))
    unit = 32 if name.startswith("base") else 1
    return {name: -(-tiling[name] // (unit * drawer.pick(2, 3, 5))) * unit}
