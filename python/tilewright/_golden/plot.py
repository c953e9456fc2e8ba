"""The error plot: where in a tensor the errors lie, and how many steps they are."""

import io
import math
from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._golden import rounding
from tilewright._golden.verdict import Chunk, Rule, Verdict
from tilewright._reference.floats import wide
from tilewright._text import escaped

_MOST_TENSORS = 4
_CELLS_DOWN, _CELLS_ACROSS = 96, 160  # Each is several pixels, so that one wrong element shows.
_STEP_EDGES = [0, 1, 2, 4, 16, 256, 4096]
_STEP_LABELS = ["0", "1", "2-3", "4-15", "16-\n255", "256-\n4095", "more", "NaN\nor inf"]
# A cell has the worst grade of its elements.
_GRADES = {
    "equal": "#f4f4f4",
    "forgiven (1 ULP or the bound)": "#c6dbef",
    "within the limit": "#4292c6",
    "over the limit": "#e6550d",
    "NaN or infinity mismatched": "#000000",
}


def _ordinal(values: Array) -> Array:
    """Return each float's place among those of its dtype."""
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    magnitude = bits & ((1 << (8 * values.itemsize - 1)) - 1)
    return np.where(bits < 0, -magnitude, magnitude)


def _distance(a: Array, b: Array) -> Array:
    """In float64, which alone would lose a small difference between large integers."""
    coarse = abs(wide(a) - wide(b))
    if a.dtype.kind == b.dtype.kind and a.dtype.kind in "iu":
        return np.where(coarse < 2**32, abs(wide(a.astype(np.int64) - b.astype(np.int64))), coarse)
    return coarse


class ErrorMap:
    """Gathers one tensor's picture, in memory that doesn't grow with it."""

    def __init__(self, name: str, shape: tuple[int, ...], rule: Rule) -> None:
        self.name, self.shape, self.rule = name, shape, rule
        # A column of scales reads better as a row.
        sizes = [size for size in shape if size != 1] or [1]
        self.rows, self.columns = max(math.prod(sizes[:-1]), 1), max(sizes[-1], 1)
        self.is_matrix = len(sizes) > 1
        self.grades = np.zeros(
            (min(self.rows, _CELLS_DOWN), min(self.columns, _CELLS_ACROSS)), "i1"
        )
        self.counts = np.zeros(len(_STEP_LABELS), np.int64)

    @np.errstate(all="ignore")
    def add(self, chunk: Chunk) -> None:
        rule, rounded = self.rule, chunk.rounded()
        got, wanted = wide(chunk.actual), wide(chunk.expected)
        is_integer = rule.dtype.kind in "biu"
        error = _distance(chunk.actual, chunk.expected)
        steps = error if is_integer else _distance(_ordinal(chunk.actual), _ordinal(rounded))
        forgiven = error <= chunk.atol
        if rule.is_exact:
            is_over = steps > 0
        elif rule.judges_codes:
            is_over = steps > rounding.has_ties(rule.dtype)
            if chunk.ties is not None and rule.checks_ties:
                is_over |= (steps > 0) & (chunk.actual != chunk.ties)
        else:
            forgiven |= (steps <= 1) & (rule.standard == "tight")
            is_over = error / (abs(wanted) + 1e-7) >= rule.mare_limit
        is_special = ~(np.isfinite(got) & np.isfinite(wanted))
        coincides = (got == wide(rounded)) | (np.isnan(got) & np.isnan(wanted))
        is_mismatch = is_special & ~coincides
        is_equal = is_special | ((steps == 0) & (forgiven | ~is_over))
        grades = np.select([is_mismatch, is_equal, forgiven, is_over], [4, 0, 1, 3], 2)

        row, column = np.divmod(chunk.positions, self.columns)
        down, across = self.grades.shape
        cells = row * down // self.rows * across + column * across // self.columns
        np.maximum.at(self.grades.reshape(-1), cells, grades.astype(np.int8))
        bins = np.digitize(np.where(is_special, 0, np.ceil(steps)), _STEP_EDGES) - 1
        bins[is_mismatch] = len(_STEP_EDGES)
        self.counts += np.bincount(bins, minlength=len(self.counts))


def _draw_tensor(where: Any, sizes: Any, errors: ErrorMap, verdict: Verdict) -> None:
    from matplotlib.colors import ListedColormap

    where.imshow(
        errors.grades,
        cmap=ListedColormap(list(_GRADES.values())),
        vmin=-0.5,
        vmax=len(_GRADES) - 0.5,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, errors.columns - 0.5, errors.rows - 0.5, -0.5),
    )
    where.spines[:].set_position(("outward", 3))  # Faults gather at the edges.
    where.locator_params(integer=True, min_n_ticks=1)
    where.set_title(
        f"{escaped(errors.name)}, {errors.rule.dtype} {list(errors.shape)}: "
        f"{'passed' if verdict.passed else 'FAILED'}\n"
        f"MERE {verdict.mere:.3g}, MARE {verdict.mare:.3g} ({verdict.criterion})",
        loc="left",
        fontsize="medium",
        parse_math=False,
    )
    if errors.is_matrix:
        where.set(xlabel="column", ylabel="row")
    else:
        where.set(xlabel="element", yticks=[])

    bars = sizes.bar(_STEP_LABELS, errors.counts, color="#737373")
    sizes.bar_label(bars, [f"{count:,}" if count else "" for count in errors.counts], fontsize=7)
    sizes.set_ylim(0.5, 5 * max(verdict.elements, 2))
    sizes.set_yscale("log")
    sizes.set(
        xlabel=f"error in {'codes' if errors.rule.judges_codes else 'ULP'}", ylabel="elements"
    )
    sizes.tick_params("x", labelsize="small")
    sizes.spines[["top", "right"]].set_visible(False)


def worst_of(tensors: list[tuple[ErrorMap, Verdict]]) -> list[tuple[ErrorMap, Verdict]]:
    """Return the few that a picture has room for."""
    return sorted(tensors, key=lambda one: (one[1].passed, -one[1].mare))[:_MOST_TENSORS]


def draw(shown: list[tuple[ErrorMap, Verdict]], total: int, file_format: str) -> bytes:
    """Return a picture of the worst of `total` tensors, in a format such as "png"."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    figure = Figure(figsize=(12, 0.6 + 3.4 * len(shown)), dpi=110, layout="constrained")
    grid = figure.subplots(len(shown), 2, squeeze=False, width_ratios=(3, 2))
    for (where, sizes), (errors, verdict) in zip(grid, shown, strict=True):
        _draw_tensor(where, sizes, errors, verdict)
    if len(shown) < total:
        figure.suptitle(f"The worst {len(shown)} of {total} tensors")
    handles = [Patch(fc=colour, ec="#999999", label=grade) for grade, colour in _GRADES.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=file_format)
    return image.getvalue()
