"""Seeded inputs that are valid for an operator, and of a size that exercises it."""

import functools
import math
import zlib
from typing import cast

import numpy as np

import tilewright as tw
from tilewright._arrays import Array
from tilewright._golden.calls import Call, Draw
from tilewright._reference.elementwise import DOMAINS

_LARGEST_INTEGER = 1000
_INT8_SPREAD = 74  # The standard deviation of uniform int8 codes.
_CODES_PER_UNIT = 32  # Four standard deviations fill int8, so a few codes saturate.
_WEIGHT_OF_SCALE = {"b_scale": "a", "gate_up_scale": "gate_up", "down_scale": "down"}
_ROUNDING = {"round", "round_away", "trunc", "floor", "ceil"}
_CLASSIFYING = {"isnan", "isinf", "signbit"}


def drawing(call: Call, seed: int) -> Draw:
    """Draw each tensor from its own stream, so that adding an argument changes no other.

    The elements are the same however many are drawn at a time.
    """

    def start(name: str) -> np.random.Generator:
        return np.random.default_rng([seed, zlib.crc32(name.encode())])

    own = functools.cache(start)

    @functools.cache
    def following(name: str) -> np.random.Generator:
        """The same stream, after one float32 for each of the tensor's elements."""
        random, size = start(name), math.prod(call.arguments[name].shape)
        cast(np.random.PCG64, random.bit_generator).advance(size // 2)
        random.random(size % 2, np.float32)
        return random

    def draw(name: str, spec: tw.Spec) -> Array:
        if np.dtype(spec.dtype).kind in "biu":
            return _integers(call, name, spec, own(name))
        values = _floats(call, name, spec, own(name))
        if _has_codes(call, name):  # A tenth of these are zeros.
            values *= following(name).random(spec.shape, np.float32) > 0.1
        return values

    return draw


def _has_codes(call: Call, name: str) -> bool:
    return call.op == "cast" or (call.op, name) == ("dequantize", "q")


def _narrow_integers(low: int, high: int, spec: tw.Spec, random: np.random.Generator) -> Array:
    """Lemire's method, as in NumPy, which would drop the rest of a random word after each run."""
    words = np.dtype(f"u{np.dtype(spec.dtype).itemsize}")
    span, values = high - low + 1, 1 << 8 * words.itemsize
    products = random.integers(0, values, -(-spec.shape[0] // 4) * 4, words).astype(np.int64) * span
    return products[products % values >= values % span] // values + low


def _integers(call: Call, name: str, spec: tw.Spec, random: np.random.Generator) -> Array:
    if spec.dtype == "bool":
        return random.random(spec.shape) < 0.5
    if name == "group_sizes" and 0 not in spec.shape:
        rows = math.prod(call.arguments["a" if "a" in call.arguments else "x"].shape[:-1])
        return random.multinomial(rows, random.dirichlet(np.ones(spec.shape)))
    low, high = -_LARGEST_INTEGER, _LARGEST_INTEGER
    if name == "index":  # One past each end, where `take` gives its fill.
        table = call.arguments["table" if call.op == "take" else "x"]
        low, high = -1, table.shape[call.arguments.get("axis", 0)]
    elif name == "positions" and call.op == "rope":
        low, high = 0, max(call.arguments["table"].shape[0] - 1, 0)
    elif name in ("kv_starts", "kv_lengths", "q_lengths"):
        tokens = call.arguments["q" if name == "q_lengths" else "k"].shape[1]
        padding = tokens // 4 * (name == "kv_starts" or "kv_starts" in call.tensors)
        low, high = 0, {"kv_starts": padding, "kv_lengths": tokens - padding}.get(name, tokens)
    elif name in ("experts", "places"):  # -1 is skipped.
        given = call.arguments
        count = (
            given.get("num_experts") or given["rows" if name == "places" else "gate_up"].shape[0]
        )
        low, high = -1, count - 1
    elif name == "exponent":
        low, high = -8, 8
    info = np.iinfo(spec.dtype)
    low, high = max(low, info.min), min(high, info.max)
    if info.bits < 32:
        return _narrow_integers(low, high, spec, random)
    return random.integers(low, high, spec.shape, np.dtype(spec.dtype), endpoint=True)


def _floats(call: Call, name: str, spec: tw.Spec, random: np.random.Generator) -> Array:
    def uniform(low: float, high: float) -> Array:
        return random.random(spec.shape, np.float32) * (high - low) + low

    if name.endswith("scale") or name == "var":
        return uniform(0.5, 1.5) * _typical_scale(call, name)
    if name in ("temperature", "top_p", "min_p"):
        return uniform(0, 1)
    if name.endswith("offset"):
        return uniform(-8, 8)
    if call.op in DOMAINS and name != "b":
        return uniform(*DOMAINS[call.op])
    if name in ("lo", "hi"):
        return uniform(0.5, 1.5) * (-1 if name == "lo" else 1)
    if call.op in _ROUNDING:  # A quarter of these are ties.
        return np.rint(uniform(-32, 32)) / 4
    if call.op in _CLASSIFYING:
        return random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5], spec.shape)
    if _has_codes(call, name):
        return uniform(-300, 300)
    if call.op == "moe" and name in ("gate_up", "down"):
        return uniform(-2, 2) / math.sqrt(max(call.arguments[name].shape[-1], 1))
    if call.op == "rope" and name == "table":
        return uniform(-1, 1)
    return random.standard_normal(spec.shape, np.float32)


def _typical_scale(call: Call, name: str) -> float:
    """Keep real values near 1, where an activation bends and codes neither vanish nor saturate."""
    if name in ("scale", "out_scale"):
        return 1 / _CODES_PER_UNIT
    if name in ("a_scale", "x_scale"):
        return 1 / _INT8_SPREAD
    if name in _WEIGHT_OF_SCALE:
        depth = call.arguments[_WEIGHT_OF_SCALE[name]].shape[-1]
        return 1 / (_INT8_SPREAD * math.sqrt(max(depth, 1)))
    dequantizing = call.tensors.keys() & {"weight_scale", "activation_scale"}
    if name in dequantizing and call.arguments["x"].dtype == "int32":
        return math.pow(4 / _LARGEST_INTEGER, 1 / len(dequantizing))
    return 1
