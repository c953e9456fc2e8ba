"""Seeded calls that keep to the contract, for every operator and with any sizes."""

import inspect
import math
import zlib

import numpy as np
from support import CODES, FLOATS, INTEGERS

from tilewright._ops import OPERATORS, family_of
from tilewright._reference import typed

REALS = ["bool", *INTEGERS, "float8_e4m3fn", *FLOATS, "float64"]
DTYPES = [*REALS, "complex64", "complex128", "float8_e5m2"]
# A CPU refuses these out of range, and a GPU can't.
INDICES = ("experts", "group_sizes", "positions", "kv_starts", "kv_lengths", "q_lengths")
OPERANDS = ("x", "a", "b", "lo", "hi")


def parameters_of(op):
    return list(inspect.signature(OPERATORS[op]).parameters)


class Calls:
    """Draws one operator's arguments, by name.

    An axis is one of `sizes` while the call has fewer than `elements`, and else 1. Floats are
    small multiples of a power of two, so that every dtype holds them and their sums are exact.
    """

    def __init__(self, op, seed, sizes, elements=math.inf):
        self.op, self.sizes, self.room = op, sizes, elements
        self.random = np.random.default_rng([zlib.crc32(op.encode()), seed])

    def draw(self):
        arguments = getattr(self, family_of(self.op))()
        arguments["precision"] = self.pick("strict", "strict", "fast")
        if arguments.get("scale") is None and arguments.get("block") is None:
            arguments["rotate"] = self.pick(False, False, True)
        return {name: arguments[name] for name in parameters_of(self.op) if name in arguments}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.pick(None, value)

    def size(self):
        size = self.pick(1, *(size for size in self.sizes if size <= self.room))
        self.room /= max(size, 1)
        return size

    def shape(self, least=0, most=8):
        rank = min(max(self.pick(0, 1, 2, 2, 2, 3, 3, 4, 5, 8), least), most)
        sizes = [self.size() for _ in range(rank)]
        return tuple(sizes[axis] for axis in self.random.permutation(rank))

    def part_of(self, shape):
        """A shape that broadcasts to it."""
        return tuple(self.pick(1, size, size) for size in shape[self.pick(0, 0, 1, 3, 8) :])

    def tensor(self, shape, dtype=None, low=-64, high=64, step=2**-4):
        dtype = dtype or self.pick(*FLOATS)
        steps = self.random.integers(0 if dtype[0] == "u" else low, high, shape)
        if dtype == "bool":
            return np.asarray(steps > 0)
        return np.asarray(steps * (1 if dtype in INTEGERS else step)).astype(dtype)

    def scale(self, shape, size=1.0):
        return self.tensor(shape, low=2, high=7, step=size / 4)

    def group_sizes(self, count, rows):
        ends = np.sort(self.random.integers(0, rows + 1, count))
        return np.diff(ends, prepend=0).astype(self.pick("int32", "int64"))

    def places(self, shape, dtype, end):
        return self.tensor(shape, dtype, 0, end)

    def gate(self):
        return {
            "gate": self.pick("first", "second", "even"),
            "activation": self.pick("silu", "gelu", "gelu_tanh"),
            "clamp": self.maybe(2.0),
            "alpha": self.pick(1.0, 0.75),
            "linear_bias": self.pick(0.0, 1.0),
        }

    def quant(self):
        op, (*leading, width) = self.op, self.shape(least=1)
        rows, names = math.prod(leading), parameters_of(op)
        groups = self.pick((), (self.pick(0, 1, 3, 5),)) if "group_sizes" in names else ()
        block = self.pick(None, 3, 128, 2**63 - 1) if "block" in names else None
        factors = (*leading, -(-width // (block or 1)))[bool(groups) and len(leading) == 7 :]
        arguments = self.gate() | {
            "x": self.tensor((*leading, width * (2 if "swiglu" in op else 1))),
            "smooth_scale": self.maybe(self.tensor((*self.pick((), groups), width))),
            "group_sizes": self.group_sizes(*groups, rows) if groups else None,
            "block": block,
            "dtype": self.pick(*(FLOATS if op == "dequantize" else CODES)),
        }
        if op != "dequant_swiglu_quant" or self.pick(0, 0, 1):
            arguments |= {
                "scale": self.pick(0.25, self.scale((*groups, *self.part_of(factors)), 0.25)),
                "offset": self.pick(None, 1.5, self.tensor((*groups, *self.part_of(factors)))),
            }
        if op == "dequantize":
            arguments["q"] = self.tensor((*leading, width), self.pick("int32", *CODES))
        if op == "dequant_swiglu_quant":
            columns, dtype = (*groups, 2 * width), self.pick("int32", "int32", *FLOATS)
            arguments |= {
                "x": self.tensor((*leading, 2 * width), dtype, -4, 4, 1),
                "weight_scale": self.maybe(self.scale(columns, 0.5)),
                "activation_scale": self.maybe(self.scale(self.pick((rows,), (*leading, 1)))),
                "bias": self.maybe(self.tensor(columns, self.pick(dtype, None), -1, 2, 0.5)),
            }
        return arguments

    def reduce(self):
        op = self.op
        shape = self.shape(least=int("with_index" in op))
        has_index = "arg" in op or "index" in op
        axes = [
            axis - self.pick(0, len(shape))
            for axis in self.random.permutation(len(shape)).tolist()[: self.pick(1, 1, 2, 8)]
        ]
        axis = self.pick(
            *axes, *([] if has_index else [tuple(axes), ()]), *[None] * ("_w" not in op)
        )
        if "max" in op or "min" in op:  # Nothing has no extreme.
            reduced = range(len(shape)) if axis is None else np.ravel(axis) % max(len(shape), 1)
            shape = tuple(size or int(each in reduced) for each, size in enumerate(shape))
        integers = [] if op in ("mean", "var", "var_mean") else [self.pick("bool", *INTEGERS)]
        return {
            "x": self.tensor(shape, self.pick(*FLOATS, *integers)),
            "axis": axis,
            "keepdims": self.pick(False, True),
            "correction": self.pick(0, 1, 0.5),
        }

    def norm(self):
        op, dtype = self.op, self.pick(*FLOATS)
        shape = self.shape(least=2 if op == "batch_norm" else 1)
        axes = {"batch_norm": shape[1:2], "layer_norm": shape[-self.pick(1, 2, 8) :]}
        each = axes.get(op, shape[-1:])
        statistics = self.pick({}, {"mean": self.tensor(each), "var": self.scale(each)})
        return statistics | {
            "x": self.tensor(shape, dtype),
            "residual": self.tensor(shape, dtype),
            "axis": int(self.random.integers(-len(shape), len(shape))),
            "weight": self.tensor(each) if "add" in op else self.maybe(self.tensor(each)),
            "bias": self.maybe(self.tensor(each)),
            "smooth_scale": self.maybe(self.tensor(each)),
            "eps": self.pick(1e-6, 0.25),
            "dtype": self.pick(*CODES),
        }

    def matmul(self):
        m, n, k = self.shape(3, 3)
        if self.op == "quant_mlp":
            return self.mlp(m, n, k)
        if self.op == "linear":
            return self.linear(m, n, k)
        dtype = {"matmul": self.pick(*FLOATS), "quant_matmul": "int8"}.get(
            self.op, self.pick("int8", self.pick(*FLOATS))
        )
        k = min(k, 2**17 - 1) if dtype == "int8" else k
        arguments = {"out_dtype": self.pick(*FLOATS)}
        if self.op == "grouped_matmul":
            count = self.pick(0, 1, 3, 5)
            a, b, columns = (m, k), (count, k, n), self.pick((n,), (count, n))
            arguments["group_sizes"] = self.group_sizes(count, m)
        else:
            batch, columns = self.pick((), self.shape(most=6)), (n,)
            a, b = (*batch, m, k), (*self.part_of(batch), k, n)
            arguments["add"] = self.maybe(self.tensor(self.part_of((*batch, m, n))))
        arguments |= {"a": self.tensor(a, dtype), "b": self.tensor(b, dtype)}
        arguments["bias"] = self.maybe(self.tensor(columns))
        if dtype != "int8":
            return arguments
        if self.pick(0, 0, 0, 1):
            sums = self.maybe(self.tensor(columns, "int32"))
            return arguments | {"out_dtype": "int32", "bias": sums}
        if self.op == "quant_matmul" and self.pick(0, 0, 1):
            scale = self.pick(0.5, self.scale(columns))
            arguments |= {"out_dtype": "int8", "out_scale": scale, "out_offset": self.maybe(2.0)}
        return arguments | {
            "a_scale": self.pick(None, 2**-4, self.scale((*a[:-1], 1), 2**-4)),
            "b_scale": self.pick(2**-6, self.scale(columns, 2**-6)),
        }

    def linear(self, m, n, k):
        groups = self.pick((), (self.pick(0, 1, 3),))
        leading = (m,) if groups else (*self.shape(most=6), m)
        stored = self.pick(*CODES, *FLOATS)
        dtype = self.pick(stored, *FLOATS) if stored in CODES else stored
        k = min(k, 2**17 - 1)
        return {
            "x": self.tensor((*leading, k), dtype),
            "weight": self.tensor((*groups, n, k), stored, -8, 8),
            "bias": self.maybe(self.tensor((*self.pick((), groups), n))),
            "x_scale": self.scale((*leading, 1), 2**-4) if dtype in CODES else None,
            "out_dtype": self.pick(None, *FLOATS),
            "group_sizes": self.group_sizes(*groups, m) if groups else None,
        }

    def mlp(self, rows, hidden, inner):
        hidden, inner = min(hidden, 2**17 - 1), min(inner, 2**17 - 1)
        groups = self.pick((), (self.pick(0, 1, 3),))
        leading = (rows,) if groups else (*self.shape(most=6), rows)
        dtype = self.pick("int8", *FLOATS)
        return self.gate() | {
            "x": self.tensor((*leading, hidden), dtype),
            "x_scale": self.scale((*leading, 1), 2**-4) if dtype == "int8" else None,
            "gate_up": self.tensor((*groups, 2 * inner, hidden), "int8"),
            "gate_up_scale": self.scale((*groups, 2 * inner), 2**-9),
            "gate_up_bias": self.maybe(self.tensor((*groups, 2 * inner), "int32")),
            "down": self.tensor((*groups, hidden, inner), "int8"),
            "down_scale": self.scale((*groups, hidden), 2**-9),
            "down_bias": self.maybe(self.tensor((*groups, hidden))),
            "smooth_scale": self.maybe(self.scale((*groups, inner))),
            "group_sizes": self.group_sizes(*groups, rows) if groups else None,
            "out_dtype": self.pick(None, *FLOATS),
        }

    def attention(self):
        channels, indices = self.pick(2, 8, 34, 64, 128), self.pick("int32", "int64")
        self.room /= channels
        if self.op == "rope":
            *tokens, heads = self.shape(2, 7)
            return {
                "x": self.tensor((*tokens, heads, channels)),
                "table": self.tensor((7, self.pick(2, channels)), "float32", -16, 16),
                "positions": self.places(self.part_of(tuple(tokens)), indices, 7),
                "interleaved": self.pick(False, True),
            }
        batch, queries, keys, kv_heads = self.shape(4, 4)
        heads, dtype = kv_heads * self.pick(1, 2, 3), self.pick(*FLOATS)
        return {
            "q": self.tensor((batch, queries, heads, channels), step=2**-6),
            "k": self.tensor((batch, keys, kv_heads, channels), dtype, step=2**-6),
            "v": self.tensor((batch, keys, kv_heads, channels), dtype),
            "causal": self.pick(False, True),
            "window": self.pick(None, None, 2, 2**63 - 1),
            "softcap": self.pick(None, None, 2.0),
            "sinks": self.maybe(self.tensor((heads,))),
            "kv_starts": self.maybe(self.places((batch,), indices, keys // 2 + 1)),
            "kv_lengths": self.maybe(self.places((batch,), indices, keys - keys // 2 + 1)),
            "q_lengths": self.maybe(self.places((batch,), indices, queries + 1)),
            "kv_dtype": self.pick("int8", "int8", None, "bfloat16"),
        }

    def tokens(self):
        indices = self.pick("int32", "int64")
        if self.op == "index_select":
            count, shape = self.size(), self.shape(least=1)
            return {
                "x": self.tensor(shape, self.pick(*REALS)),
                "index": self.tensor((count,), indices, -1, 9),
                "axis": int(self.random.integers(-len(shape), len(shape))),
            }
        if self.op == "topk":
            shape = list(self.shape(least=1))
            axis = int(self.random.integers(-len(shape), len(shape)))
            shape[axis] = min(shape[axis], 2**24)
            k = min(self.pick(1, 3, 40, 5000), shape[axis])
            return {"x": self.tensor(tuple(shape)), "k": k, "axis": axis}
        *rows, vocabulary = self.shape(least=1)
        each = self.part_of(tuple(rows))
        return {
            "logits": self.tensor((*rows, min(max(vocabulary, 1), 2**24))),
            "temperature": self.pick(0, 0.5, self.scale(each)),
            "top_k": self.pick(None, 3, self.tensor(each, indices, 0, 9)),
            "top_p": self.pick(None, 0.7071, self.scale(each, 0.6173)),
            "min_p": self.pick(None, 0.1),
            "seeds": self.pick(2**64 - 1, self.tensor(each, indices)),
            "positions": self.pick(5, self.tensor(each, indices)),
        }

    def experts(self):
        *tokens, width = self.shape(least=1)
        count, indices = self.pick(2, 4, 6), self.pick("int32", "int64")
        if self.op == "moe_route":
            count, groups = self.pick((1, None), (5, None), (12, 3), (70, 2))
            return {
                "logits": self.tensor((*tokens, count)),
                "top_k": min(self.pick(1, 2, 4), count),
                "scoring": self.pick("softmax", "sigmoid"),
                "bias": self.maybe(self.tensor((count,))),
                "groups": groups,
                "top_groups": groups and groups - 1,
                "group_score": self.pick(None, "max"),
                "renormalize": self.pick(False, True),
                "scale": self.pick(1.0, 2.5),
            }
        choices, dtype = (*tokens, self.pick(0, 1, 2, 3)), self.pick(*FLOATS)
        arguments = {
            "x": self.tensor((*tokens, width), dtype if self.op == "moe" else self.pick(*REALS)),
            "experts": self.tensor(choices, indices, -1, count),
            "num_experts": count,
            "weights": self.scale(choices),
            "rows": self.tensor((count, width)),
            "places": self.tensor(choices, indices, -2, count + 2),
        }
        if self.op != "moe":
            return arguments
        inner = min(self.size(), 40)
        return (
            arguments
            | self.gate()
            | {
                "gate_up": self.tensor((count, 2 * inner, width), dtype, -4, 4, 2**-6),
                "down": self.tensor((count, width, inner), dtype, -4, 4),
                "gate_up_bias": self.maybe(self.tensor((count, 2 * inner))),
                "down_bias": self.maybe(self.tensor((width,))),
                "smooth_scale": self.maybe(self.scale((count, inner))),
            }
        )

    def layout(self):
        op, dtype = self.op, self.pick(*DTYPES)
        if op == "transpose":
            shape = self.shape()
            perm = self.random.permutation(len(shape)) - self.pick(0, len(shape))
            return {"x": self.tensor(shape, dtype), "perm": self.maybe(perm.tolist())}
        if "nz" in op:
            *batch, m, k = shape = self.shape(2, 6)
            width = 32 // np.dtype(dtype).itemsize
            x = shape if op == "to_nz" else (*batch, -(-k // width), -(-m // 16), 16, width)
            return {"x": self.tensor(x, dtype), "shape": self.pick(shape, (m, k))}
        down, across = block = self.pick(1, 2, 3), self.pick(1, 2, 3)
        n, h, w, c = self.shape(4, 4)
        batched, spread = (n * down * across, h, w, c), (n, h * down, w * across, c)
        return {
            "x": self.tensor(batched if op == "batch_to_space" else spread, dtype),
            "block": block,
        }

    def elementwise(self):
        op, shape = self.op, self.shape()
        if op == "cast":
            return {"x": self.tensor(shape, self.pick(*REALS)), "dtype": self.pick(*REALS)}
        if op == "take":
            return {
                "table": self.tensor((self.pick(*self.sizes),), self.pick(*REALS)),
                "index": self.tensor(shape, self.pick(*INTEGERS), -2, 20),
                "fill": self.pick(-1, 0, 1),
            }
        dtype = self.pick(*FLOATS, *[self.pick(*INTEGERS)] * (op in typed.WRAPPING))
        may_differ = dtype in FLOATS and op not in ("copysign", "nextafter")
        first, *others = (name for name in parameters_of(op) if name in OPERANDS)
        arguments = {
            first: self.tensor(self.pick(shape, shape, self.part_of(shape)), dtype),
            "exponent": self.pick(-3, self.tensor(self.part_of(shape), self.pick(*INTEGERS))),
            "approximate": self.pick("none", "tanh"),
        }
        for name in others:
            tensor = self.tensor(self.part_of(shape), None if may_differ else dtype)
            arguments[name] = self.pick(2, 3, tensor, tensor, tensor, tensor)
        return arguments


class MatrixCalls(Calls):
    """Calls whose first tensor is [rows, columns], or as near to that as the operator takes."""

    def __init__(self, op, rows, columns):
        super().__init__(op, 0, [columns])
        self.matrix = rows, columns // (2 if "swiglu" in op else 1)

    def shape(self, least=0, most=8):
        if family_of(self.op) == "matmul":  # M, N and K, and no batch.
            return (*self.matrix, self.matrix[1]) if least == most else ()
        if self.op == "attention":  # B, T, S and Hkv.
            return 1, *self.matrix, 1
        return (*self.matrix, 1, 1)[: max(least, 2)]

    def part_of(self, shape):
        return shape

    def tokens(self):
        index = {"index": np.arange(self.matrix[0]), "axis": 0}
        return super().tokens() | index

    def reduce(self):
        return super().reduce() | {"x": self.tensor(self.matrix), "axis": 1}
