"""Workloads that look for cliffs: each family, from one row to many, at even and odd widths."""

from tilewright._bench.mappings import Mapping
from tilewright._bench.products import Product
from tilewright._bench.workloads import AnyWorkload, Workload

# One past a power of two is the worst case for tiles.
_ROWS = {"cpu": (1, 33, 513, 2049), "cuda": (1, 33, 513, 16384)}
# Rows of an odd width start at every misalignment.
_WIDTHS = (4096, 4097)
_PRODUCT_ROWS = {
    "cpu": (1, 4, 17, 65, 257),
    "cuda": (1, 17, 65, 129, 257, 513, 1025, 4096, 16384),
}
# The dtype, N and K.
_WEIGHTS = {
    "cpu": [("float32", 2048, 2048), ("float32", 2047, 2047)],
    "cuda": [
        ("bfloat16", 28672, 4096),
        ("bfloat16", 4096, 14336),
        ("bfloat16", 4096, 4096),
        ("bfloat16", 1024, 4096),
        ("bfloat16", 4095, 4095),
        ("float32", 4096, 4096),
    ],
}


def _on_rows(rows: int, width: int) -> list[AnyWorkload]:
    shape, gated = (rows, width), (rows, 2 * width)
    end = f"-{rows}x{width}"
    return [
        Workload("dsq-int32" + end, "dequant_swiglu_quant", gated, "int32"),
        Workload("dsq-bfloat16" + end, "dequant_swiglu_quant", gated, "bfloat16"),
        *(
            Workload(op + end, op, shape, "bfloat16")
            for op in ("dynamic_quant", "quantize", "add_rms_norm_quant", "layer_norm", "softmax")
        ),
        *(
            Workload(f"{op}-axis{axis}{end}", op, shape, "bfloat16", {"axis": axis})
            for op, axis in [("softmax", 0), ("sum", 0), ("sum", 1), ("argmax", 1)]
        ),
        Mapping("transpose" + end, "transpose", shape, "bfloat16", {"perm": [1, 0]}),
        Mapping("add-bias" + end, "add", shape, "bfloat16", other=(width,)),
    ]


def workloads(device: str) -> list[AnyWorkload]:
    """Return the sweep for a device. Widths are those of the results."""
    products = [
        Product(f"matmul-{dtype}-{m}x{n}x{k}", "matmul", m, n, k, dtype)
        for dtype, n, k in _WEIGHTS[device]
        for m in _PRODUCT_ROWS[device]
    ]
    grid = [_on_rows(rows, width) for width in _WIDTHS for rows in _ROWS[device]]
    return [*(one for family in zip(*grid, strict=True) for one in family), *products]
