"""The audit of Triton. A line to be found ends in a comment that names the rule."""

import re
import textwrap

import pytest

from tilewright._audit.triton import audit_python

HEAD = """import triton
import triton.language as tl
LOG10_E = tl.constexpr(0.4342944819)

@triton.jit
def kernel(src, dst, aux, ids, R, C, D, stride_d, stride_r, stride_c, B: tl.constexpr):
    lane = tl.arange(0, B)
    x, y = tl.load(src + lane), tl.load(aux + lane)
"""


def source(body):
    return HEAD + textwrap.indent(textwrap.dedent(body), "    ")


def advice(text):
    return [one for one in audit_python(text).findings if one.rule != "approximate-call"]


def cases(text):
    """Split kernels that each start with a title."""
    _, *parts = re.split(r"^## (.*)\n", text, flags=re.M)
    return [pytest.param(body, id=name) for name, body in zip(parts[::2], parts[1::2], strict=True)]


LOOPS = """
## contiguous rows
for r in range(R):  # mergeable-loops
    row = src + r * C
    for start in range(0, C, B):
        at = start + lane
        tl.store(dst + r * C + at, 2 * tl.load(row + at, mask=at < C), mask=at < C)
## counted blocks
for r in range(R):  # mergeable-loops
    for block in range(tl.cdiv(C, B)):
        at = block * B + lane
        x += tl.load(src + r * C + at, at < C, 0.0)
## given strides, once for the nest
for d in range(D):
    for r in range(R):  # mergeable-loops
        for start in tl.range(0, C, B, num_stages=2):
            x += tl.load(src + d * stride_d + r * stride_r + (start + lane) * stride_c)
## merged
for d in range(D):
    for start in range(0, R * C, B):
        x += tl.load(src + d * stride_d + start + lane, mask=start + lane < R * C)
## axes that are not neighbours
for d in range(D):
    for start in range(0, C, B):
        x += tl.load(src + d * stride_d + (start + lane) * stride_c)
## a result for each row
for r in range(R):
    total = 0.0
    for start in range(0, C, B):
        total += tl.sum(tl.load(src + r * C + start + lane))
    tl.store(dst + r, total)
## a weight for each column
for r in range(R):
    for start in range(0, C, B):
        x += tl.load(src + r * C + start + lane) * tl.load(aux + start + lane)
## a mask on the row
for r in range(R):
    for start in range(0, C, B):
        x += tl.load(src + r * C + start + lane, mask=start + lane <= r)
## a decay for each row
for r in range(R):
    y = y * 0.5
    for start in range(0, C, B):
        x += y * tl.load(src + r * C + start + lane)
## a window
for r in range(R):
    for c in range(C):
        x += tl.load(src + (D + r) * stride_r + (D + c) * stride_c)
## a sum by single elements
for r in range(R):  # mergeable-loops
    total = 0.0
    for c in range(C):
        total += tl.load(src + r * C + c)
    tl.store(dst + r, total)
## a recurrence along the row
for r in range(R):
    for c in range(C):
        x = x * 0.5 + tl.load(src + r * C + c)
## a running sum
for r in range(R):
    for c in range(C):
        x += tl.load(src + r * C + c)
        tl.store(dst + r * C + c, x)
## a store that the next pass reads
for r in range(R):
    for c in range(C):
        tl.store(dst + r * C + c + 1, tl.load(dst + r * C + c))
## a total for each lane
for r in range(R):
    for start in range(0, C, B):
        x += tl.load(src + r * C + start + lane)
tl.store(dst + lane, x)
## a total of all lanes
for r in range(R):  # mergeable-loops
    for start in range(0, C, B):
        x += tl.load(src + r * C + start + lane)
tl.store(dst, tl.sum(x))
## every other element
for r in range(R):
    total = 0.0
    for c in range(0, C, 2):
        total += tl.load(src + r * C + c)
for r in range(R):
    for c in range(0, C, 2):
        tl.store(dst + r * C + c, 0.0)
## a sum that decays
for r in range(R):
    total = 0.0
    for c in range(C):
        total *= 0.5
        total += tl.load(src + r * C + c)
    tl.store(dst + r, total)
## a sum under a condition
for r in range(R):
    total = 0.0
    for c in range(C):
        if c != r:
            total += tl.load(src + r * C + c)
    tl.store(dst + r, total)
## a sum by subscripts
for r in range(R):  # mergeable-loops
    for c in range(C):
        dst[r] += src[r, c]
"""

LOADS = """
## outer index alone
for r in range(R):
    for c in range(C):
        slot = r % D
        tl.store(dst + r * C + c, tl.load(aux + slot))  # invariant-load
## under a constant condition
for r in range(R):
    if D > 0:
        x += tl.load(pointer=aux + lane, mask=lane < C)  # invariant-load
## under a changing condition
for r in range(R):
    x += tl.load(aux + lane) if r == 0 else 1.0
    if r == R - 1:
        x += tl.load(src + lane)
## pointers that move
tile = tl.make_block_ptr(aux, (R,), (1,), (0,), (B,), (0,))
for r in range(R):
    x += tl.load(src + lane) + tl.load(tile)
    src += B
    tile = tl.advance(tile, (B,))
## a mask that moves
for r in range(R):
    x += tl.load(src + lane, mask=lane < r)
## written in the loop
for r in range(R):
    alias = dst + 1
    tl.store(alias + r, tl.load(dst))
## through an index that is written in the loop
for r in range(R):
    at = tl.load(ids)
    tl.store(ids, tl.load(src + at))
## handed to a helper
for r in range(R):
    update(aux + r, tl.load(aux))
## waiting for another program
while tl.load(ids) == 0:
    pass
for r in range(R):
    x += tl.load(aux, volatile=True)
for r in range(R):
    tl.debug_barrier()
    x += tl.load(aux)
## a coarse index
for start in range(0, R, B):
    x += tl.load(aux + (start + lane) // C % D, mask=start + lane < R)  # invariant-load
for r in range(R):
    x += tl.load(aux + r // C)  # invariant-load
## quotients that read something new
for start in range(0, R, B):
    at = start + lane
    x += tl.load(aux + start // B) + tl.load(src + at // 2)
    x += tl.load(src + at // C * stride_r + at % C)
## a table
for start in range(0, R, B):
    codes = tl.load(ids + start + lane).to(tl.int32) & 15
    tl.store(dst + start + lane, tl.load(aux + codes))  # table-lookup
## a table by its name
for r in range(R):
    x += tl.load(scale_table + D * 16 + tl.load(ids + r))  # table-lookup
## a table on chip
for start in range(0, R, B):
    tl.store(dst + start + lane, tl.gather(y, tl.load(ids + start + lane), 0))
## gathers of rows
for r in range(R):
    x += tl.load(src + tl.load(ids + r) * C + lane)
    y += tl.load(src + tl.load(ids + r * B + lane)[:, None] * C + lane[None, :])
## behind an indirect update
for r in range(R):
    cell = dst + tl.load(ids + r)
    count = tl.load(cell)
    row = tl.load(src + r * C + lane)  # load-order
    tl.store(dst + tl.load(ids + r), count + tl.sum(row))
## ahead of it
for r in range(R):
    row = tl.load(src + r * C + lane)
    count = tl.load(dst + tl.load(ids + r))
    tl.store(dst + tl.load(ids + r), count + tl.sum(row))
## behind a running state
for r in range(R):
    state = tl.load(dst + lane)
    tl.store(dst + lane, state + tl.load(src + r * C + lane))  # load-order
## behind a recurrence
for r in range(1, R):
    last = tl.load(dst + (r - 1) * C + lane)
    tl.store(dst + r * C + lane, last + tl.load(src + r * C + lane))  # load-order
## needing the load that waits
for r in range(R):
    at = tl.load(ids)
    tl.store(ids, tl.load(src + r * C + at))
## in the other branch
for r in range(R):
    if D > 0:
        tl.store(dst + lane, tl.load(dst + lane) + 1)
    else:
        x += tl.load(src + r * C + lane)
## after a way out
for r in range(R):
    if r > D:
        break
    x += tl.load(aux)
## written through a descriptor
tile = tl.make_tensor_descriptor(aux, [R], [1], [B])
for r in range(R):
    tile.store([r], tl.load(aux + lane))
for r in range(R):
    tl.store_tensor_descriptor(tile, [r], tl.load(aux + lane))
## written through what a helper returned
row = find_row(aux)
for r in range(R):
    tl.store(row + C + r, tl.load(aux))
## handed to a helper in a tuple
for r in range(R):
    update((aux, dst), tl.load(aux))
## an update in place
for start in range(0, R, B):
    old = tl.load(dst + start + lane)
    tl.store(dst + start + lane, old + tl.load(src + start + lane))
"""


@pytest.mark.parametrize("body", cases(LOOPS) + cases(LOADS))
def test_finds_the_marked_lines(body):
    text = source(body)
    lines = enumerate(text.split("\n"), 1)
    marked = [(number, line.split("  # ")[1]) for number, line in lines if "  # " in line]
    assert [(one.line, one.rule) for one in advice(text)] == marked


@pytest.mark.parametrize(
    ("function", "body"),
    [
        ("round", "z = tl.where(x >= 0, tl.floor(x + 0.5), tl.ceil(x - 0.5))"),
        ("round", "z = tl.cast(x + tl.where(x < 0, -0.5, 0.5), tl.int8)"),
        ("round", "z = tl.minimum(tl.floor(tl.abs(x) + 0.5) * tl.where(x < 0, -1, 1), 127)"),
        ("trunc", "z = tl.where(x < 0, tl.ceil(x), tl.floor(x))"),
        ("relu", "z = tl.maximum(0.0, x + y)"),
        ("relu", "z = tl.where(x > 0, x, 0.0)"),
        ("relu", "z = tl.maximum(tl.dot(x, y), 0)"),
        ("tanh", "e = tl.exp(2 * x)\nz = 0.5 * y * (1 + (e - 1) / (e + 1))"),
        ("tanh", "z = 2 * tl.sigmoid(2 * (x + y)) - 1"),
        ("tanh", "z = 2 / (1 + tl.exp(-1.6 * x)) - 1"),
        ("tanh", "a, b = tl.exp(x), tl.exp(-x)\nz = (a - b) / (a + b)"),
        ("sinh", "z = (tl.exp(x) - tl.exp(-x)) * 0.5"),
        ("cosh", "z = (tl.exp(x) + tl.exp(-x)) / 2"),
        ("expm1", "z = tl.where(x > 0, x, y * (tl.exp(x) - 1.0))"),
        ("log1p", "z = tl.math.log(1 + tl.exp(x))"),
        ("log10", "z = tl.log(x) / tl.log(10.0)"),
        ("log10", "z = tl.log(x) * LOG10_E"),
        ("asinh", "z = tl.log(x + tl.sqrt(x * x + 1))"),
        ("acosh", "z = tl.log(x + tl.sqrt(x * x - 1))"),
        ("atanh", "z = 0.5 * tl.log((1 + x) / (1 - x))"),
        ("tan", "z = tl.sin(x) / tl.cos(x)"),
        ("pow", "z = tl.exp(y * tl.log(x))"),
        ("pow", "z = tl.exp2(tl.log2(y) * x)"),
        ("hypot", "z = tl.sqrt(x * x + y * y)"),
        ("copysign", "z = tl.where(y < 0, -tl.abs(x), tl.abs(x))"),
        ("isnan", "z = x != x"),
        ("isinf", "z = tl.abs(x) == float('inf')"),
        (
            "erf",
            "t = 1 / (1 + 0.3275911 * tl.abs(x))\n"
            "p = ((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736\n"
            "z = tl.where(x < 0, -1.0, 1.0) * (1 - (p * t + 0.254829592) * t * tl.exp(-x * x))",
        ),
    ],
)
def test_knows_a_function_in_any_spelling(function, body):
    text = source(body)
    (finding,) = advice(text)
    assert finding.line == text.count("\n") + 1
    assert re.match(rf"call libdevice\.{function}\b", finding.remedy)


@pytest.mark.parametrize(
    "expression",
    [
        "tl.extra.cann.libdevice.round(x / y).to(tl.int8)",
        "x.to(tl.int32).to(tl.float32)",
        "(x + 0.5).to(tl.float16)",
        "(x + 0.5).to(tl.int32, bitcast=True)",
        "x / (1.0 + tl.exp(-x))",
        "1.0 / tl.sqrt(x + 1e-6)",
        "tl.maximum(lane - C, 0)",
        "tl.maximum(x, 1e-9)",
        "tl.sqrt(tl.maximum(x, 0.0))",
        "tl.maximum(y - x * x, 0.0)",
        "tl.minimum(tl.maximum(x, 0.0), 6.0)",
        "tl.maximum(tl.minimum(x, 1.0), 0.0)",
        "tl.where(x > 0, y, 0.0)",
        "tl.where(x > 0, x, 0.01 * x)",
        "tl.exp(x - y) + tl.log(x + 2)",
        "x == float('-inf')",
        "C != C",
    ],
)
def test_leaves_other_math_alone(expression):
    assert advice(source(f"z = {expression}")) == []


def test_follows_imports_and_skips_host_code():
    text = (
        "from triton import jit as compiled, language as L\n"
        "from triton.language import maximum as larger\n"
        "def host(x):\n    return int(x + 0.5)\n"
        "@compiled(debug=True)\n"
        "def device(x):\n    return larger(x, 0.0), L.log(1 + x)\n"
    )
    found = [(one.line, one.message.split()[0]) for one in advice(text)]
    assert found == [(7, "log1p"), (7, "relu")]
