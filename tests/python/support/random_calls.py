"""Seeded calls of the operators that have Ascend plans, as shapes and dtypes or with data."""

import math
from dataclasses import dataclass

import numpy as np
from support import CODES, FLOATS

import tilewright as tw

ARCHITECTURES = ["ascend910b", "ascend950"]
CHIPS = [*(f"ascend910b{part}" for part in "1234"), "ascend910_93", "ascend950"]


@dataclass
class Call:
    op: str
    args: list
    options: dict

    def plan(self, target):
        return tw.plan(self.op, *self.args, target=target, **self.options)


class Caller:
    """Makes calls whose largest tensor has from `least` to `most` elements, roughly."""

    def __init__(self, seed, least, most, with_data=False):
        self.random, self.with_data = np.random.default_rng(seed), with_data
        self.elements = self.between(least, most)

    def between(self, least, most):
        return round(math.exp(self.random.uniform(math.log(least), math.log(max(most, least)))))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.pick(None, value)

    def shape(self, rank):
        shares = self.random.dirichlet([self.pick(0.5, 3)] * rank)
        shape = [max(round(self.elements**share), 1) for share in shares]
        rounds = self.pick(1, 1, 32)
        return tuple(-(-size // rounds) * rounds if size > 64 else size for size in shape)

    def tensor(self, shape, dtype=None, positive=False):
        dtype = dtype or self.pick(*FLOATS)
        if not self.with_data:
            return tw.Spec(shape, dtype)
        if dtype == "bool" or "int" in dtype:
            return self.random.integers(-20_000, 20_000, shape).astype(dtype)
        values = self.random.uniform(0.5 if positive else -3, 3, shape)
        return np.asarray(values * (0.02 if positive else 1)).astype(dtype)

    def scale(self, *shape):
        return self.tensor(shape, positive=True)

    def spoiled(self, x):
        """Sometimes with special values, or as columns of a wider tensor."""
        if self.with_data and x.dtype in FLOATS and x.size and self.pick(0, 0, 1):
            x.flat[self.random.integers(x.size, size=4)] = [np.nan, np.inf, -np.inf, -0.0]
        if self.with_data and x.shape[-1] > 1 and self.pick(0, 0, 0, 1):
            return np.concatenate([x[..., :1], x], -1)[..., 1:]
        return x

    def groups(self, count, rows):
        if not self.with_data:
            return tw.Spec((count,), "int64")
        return np.diff(np.sort(self.random.integers(0, rows + 1, count)), prepend=0)

    def quantizer(self):
        *leading, width = self.shape(self.pick(2, 2, 3))
        rows, op = math.prod(leading), self.pick(0, 0, 1, 2, 2, 3, 4)
        each = self.pick((), (), (self.between(1, 9),))
        options = {"group_sizes": self.groups(*each, rows) if each else None}
        options |= {
            "smooth_scale": self.maybe(self.tensor((*each, width))),
            "dtype": self.pick(*CODES),
        }
        gate = {"gate": self.pick("first", "second", "even"), "clamp": self.maybe(2.0)}
        gate["activation"] = self.pick("silu", "silu", "gelu", "gelu_tanh")
        block = self.pick(None, None, 128, self.between(min(width, 20), width))
        scales = self.pick((), (-(-width // (block or 1)),), (*leading, 1))
        if op == 0:
            dtype = self.pick("int32", "int32", *FLOATS)
            options |= gate | {
                "weight_scale": self.maybe(self.scale(*each, 2 * width)),
                "activation_scale": self.maybe(self.scale(rows)),
                "bias": self.maybe(self.tensor((*each, 2 * width), self.pick(dtype, "float32"))),
            }
            if self.pick(0, 0, 1):
                options |= {"scale": self.scale(*each, width), "offset": self.maybe(1.5)}
            x = self.spoiled(self.tensor((*leading, 2 * width), dtype))
            return Call("dequant_swiglu_quant", [x], options)
        if op == 1:
            return Call("swiglu", [self.spoiled(self.tensor((*leading, 2 * width)))], gate)
        x = self.spoiled(self.tensor((*leading, width), "int8" if op == 4 else None))
        if op == 2:
            return Call("dynamic_quant", [x], options | {"block": block})
        if op == 3:
            factors = [self.scale(*each, *scales), self.maybe(self.tensor((*each, *scales)))]
            return Call("quantize", [x, *factors], options | {"block": block})
        return Call(
            "dequantize",
            [x, self.scale(*scales), 3.0],
            {"block": block, "dtype": self.pick(*FLOATS)},
        )

    def reduction(self):
        shape = self.shape(self.pick(1, 2, 2, 3, 3, 4))
        axis = int(self.random.integers(len(shape)))
        axes = tuple(each for each in range(len(shape)) if each == axis or self.pick(0, 0, 1))
        op = self.pick("sum", "sum", "mean", "var_mean", "max", "argmin", "max_with_index")
        integers = {"sum": ("int32", "uint8", "bool"), "max": ("int16",), "argmin": ("int8",)}
        x = self.spoiled(self.tensor(shape, self.pick(*FLOATS, *integers.get(op, ()))))
        return Call(op, [x, axis if op in ("argmin", "max_with_index") else axes], {})

    def norm(self):
        shape = self.shape(self.pick(2, 2, 3, 4))
        x, last = self.spoiled(self.tensor(shape)), shape[-1:]
        op = self.pick("softmax", "softmax", "log_softmax", "layer", "batch", "batch", "rms", "add")
        if "softmax" in op:
            return Call(op, [x, int(self.random.integers(len(shape)))], {})
        if op == "layer":
            axes = shape[-self.pick(1, 2) :]
            return Call("layer_norm", [x, self.tensor(axes), self.maybe(self.tensor(axes))], {})
        if op == "batch":
            given = self.pick({}, {"mean": self.tensor(shape[1:2]), "var": self.scale(shape[1])})
            return Call("batch_norm", [x, self.maybe(self.tensor(shape[1:2]))], given)
        if op == "rms":
            return Call(self.pick("rms_norm", "rms_norm_with_rstd"), [x, self.tensor(last)], {})
        args = [x, self.tensor(shape, str(x.dtype)), self.tensor(last)]
        if self.pick(0, 1):
            return Call(self.pick("add_rms_norm", "add_rms_norm_with_rstd"), args, {})
        options = {
            "bias": self.maybe(self.tensor(last)),
            "smooth_scale": self.maybe(self.tensor(last)),
        }
        return Call("add_rms_norm_quant", args, options)

    def transpose(self):
        dtype = self.pick("uint8", "float16", "float32", "float32", "int64", "complex128")
        if self.pick(0, 0, 0, 0, 0, 1):
            return Call("to_nz", [self.tensor(self.shape(self.pick(2, 3)), dtype)], {})
        shape = self.shape(self.pick(2, 2, 3, 3, 4, 5, 6, 7, 8))
        perm = self.random.permutation(len(shape)).tolist()
        return Call("transpose", [self.spoiled(self.tensor(shape, dtype)), perm], {})

    def factor(self, shape, dtype):
        if not self.with_data or self.pick(0, 1):
            return self.tensor(shape, dtype)
        return self.tensor((*shape[:-2], shape[-1], shape[-2]), dtype).mT

    def product(self):
        """Here the elements are M * N * K, times the batches."""
        batches = self.pick((), (), (3,), (2, 5))
        self.elements //= math.prod(batches)
        m, n, k = self.shape(3)
        dtype = self.pick("int8", "int8", *FLOATS)
        m, n, k = min(m, 10**7), min(n, 10**7), min(k, 100_000)
        if self.pick(0, 0, 0, 1):
            count = self.between(1, 9)
            args = [self.factor((m, k), dtype), self.factor((count, k, n), dtype)]
            options = (
                {"a_scale": self.scale(m), "b_scale": self.scale(count, n)}
                if dtype == "int8"
                else {}
            )
            options["bias"] = self.maybe(self.tensor((count, n)))
            return Call("grouped_matmul", [*args, self.groups(count, m)], options)
        own = tuple(self.pick(1, size) for size in batches)
        args = [self.factor((*batches, m, k), dtype), self.factor((*own, k, n), dtype)]
        if dtype != "int8":
            options = {
                "bias": self.maybe(self.tensor((n,))),
                "precision": self.pick("strict", "fast"),
            }
            return Call(
                "matmul", args, options | {"add": self.pick(None, None, self.tensor((m, n)))}
            )
        result = self.pick("int32", "int8", *FLOATS)
        bias = self.maybe(
            self.tensor((n,), "int32" if result == "int32" else self.pick("int32", None))
        )
        options = {"bias": bias, "out_dtype": result}
        if result == "int8":
            options |= {"out_scale": self.scale(n), "out_offset": 2.0}
        if result != "int32":
            args += [self.maybe(self.scale(m)), self.pick(1e-3, self.scale(n))]
        return Call("quant_matmul", args, options)

    def function(self):
        shape = self.shape(self.pick(1, 2, 3, 4))
        x = self.tensor(shape)
        other = self.tensor([self.pick(1, size) for size in shape], str(x.dtype))
        return self.pick(
            Call(self.pick("gelu", "exp", "isnan"), [x], {}),
            Call(self.pick("add", "multiply", "maximum"), [x, self.pick(x, other, 2.0)], {}),
            Call("clip", [x, -1.0, other], {}),
            Call("cast", [x, self.pick("int8", *FLOATS)], {}),
            Call("take", [self.tensor([self.between(1, 8000)]), self.tensor(shape, "int32")], {}),
        )


FAMILIES = ["quantizer", "reduction", "norm", "transpose", "product", "function"]


def random_call(family, seed, least, most, with_data=False):
    return getattr(
        Caller([FAMILIES.index(family), *np.ravel(seed)], least, most, with_data), family
    )()
