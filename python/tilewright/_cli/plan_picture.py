"""Draws a plan: which core takes which tile, in what order, and how on-chip memory is filled."""

import io
import math
import textwrap
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tilewright import _core
from tilewright._core import Plan, Schedule
from tilewright._dealing import Integers, deal

_MOST_TILES = 200_000
"""More are sampled."""
_MOST_CELLS = 400
"""Along a side of the picture."""
_MOST_LABELS = (32, 24)
"""A grid of up to this many rows and columns has a number in each tile."""
_PATH_TILES = 300
_ROW_HEIGHT = 0.55


@dataclass(frozen=True)
class _Grid:
    """Some of a plan's tiles, in the order of their numbers."""

    shape: tuple[int, int]
    labels: tuple[str, str]
    rows: Integers
    columns: Integers
    cores: Integers
    turns: Integers
    is_whole: bool


def _lay_out(plan: Plan, schedule: Schedule) -> _Grid:
    count = schedule.rows * schedule.columns
    tiles = np.arange(min(count, _MOST_TILES))
    if count > _MOST_TILES:
        tiles = np.unique(np.random.default_rng(0).integers(0, count, 4 * _MOST_TILES))
    places = np.array(schedule.places(tiles.tolist()))
    width, labels = schedule.columns, (schedule.rows_are, schedule.columns_are)
    if 1 in (schedule.rows, width) and count > _MOST_LABELS[1]:
        # A single line of tiles is folded, as text is.
        width = min(2 ** math.ceil(math.log2(count) / 2), count)
        labels = f"{labels[schedule.rows == 1]}, {width:,} to a line", ""
    rows, columns = np.divmod(places, width)
    cores, turns = deal(plan, schedule, tiles)
    return _Grid(
        (-(-count // width), width), labels, rows, columns, cores, turns, len(tiles) == count
    )


def _draw_tiles(axes: Axes, grid: _Grid, values: Integers, colours: ListedColormap | str) -> None:
    height, width = grid.shape
    cells = min(height, _MOST_CELLS), min(width, _MOST_CELLS)
    image = np.full(cells, np.nan)
    image[grid.rows * cells[0] // height, grid.columns * cells[1] // width] = values
    shown = axes.imshow(
        image,
        cmap=colours,
        vmin=-0.5,
        vmax=values.max() + 0.5,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
    )
    axes.set(ylabel=grid.labels[0], xlabel=grid.labels[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    if height > _MOST_LABELS[0] or width > _MOST_LABELS[1]:
        axes.figure.colorbar(
            shown, ax=axes, ticks=MaxNLocator(integer=True, min_n_ticks=1), pad=0.02
        )
        return
    for row, column, value in zip(grid.rows, grid.columns, values, strict=True):
        is_light = sum(shown.to_rgba(value)[:3]) > 1.5
        ink = "black" if is_light else "white"
        axes.text(column, row, str(value), ha="center", va="center", fontsize=7, color=ink)
    axes.hlines(np.arange(height) + 0.5, -0.5, width - 0.5, "white", linewidth=0.5)
    axes.vlines(np.arange(width) + 0.5, -0.5, height - 0.5, "white", linewidth=0.5)


def _draw_schedule(left: Axes, right: Axes, plan: Plan) -> None:
    schedule = _core.schedule_of(plan)
    count = schedule.rows * schedule.columns
    if count == 0 or schedule.workers == 0:
        for axes in (left, right):
            axes.set_axis_off()
        left.set_title("There are no tiles")
        return
    grid = _lay_out(plan, schedule)
    hues = colormaps["tab20"](np.arange(grid.cores.max() + 1) * 7 % 20)
    _draw_tiles(left, grid, grid.cores, ListedColormap(hues))
    _draw_tiles(right, grid, grid.turns, "viridis")
    worker = "thread" if plan.target == "cpu" else "core"
    if plan.tiling.get("cluster", 1) > 1 and schedule.workers < plan.cores:
        worker = "cluster"
    caveat = (
        "" if schedule.dealing != "on_demand" else "\n(taken on demand: this is at equal speeds)"
    )
    left.set_title(f"Which {worker} takes each of {count:,} tiles{caveat}")
    right.set_title(f"How many tiles its {worker} takes before it")
    own = grid.cores == 0
    if grid.is_whole and 1 < own.sum() <= _PATH_TILES and not any(right.texts):
        right.plot(
            grid.columns[own], grid.rows[own], "o-", color="red", markersize=3, linewidth=0.7
        )
        right.set_title(f"{right.get_title()}\n(red: the path of {worker} 0)")


def _draw_memories(axes: Axes, plan: Plan) -> None:
    allocations = plan.to_dict().get("allocations") or [
        {"name": "", "memory": memory, "bytes": size, "copies": 1}
        for memory, size in plan.buffers.items()
    ]
    ticks = []
    for row, (memory, used) in enumerate(plan.buffers.items()):
        capacity = _core.capacity_of(plan.target, memory)
        ticks.append(f"{memory}: {used / 1024:,.1f} of {capacity / 1024:,.0f} KiB")
        axes.barh(row, 100, color="0.93")
        start = 0.0
        for index, each in enumerate(one for one in allocations if one["memory"] == memory):
            share = 100 * each["bytes"] / capacity
            for _ in range(each["copies"]):
                axes.barh(
                    row,
                    share,
                    left=start,
                    color=colormaps["Set3"](index % 12),
                    edgecolor="0.3",
                    linewidth=0.5,
                )
                if share > 0.65 * len(each["name"]):
                    axes.text(
                        start + share / 2, row, each["name"], ha="center", va="center", fontsize=8
                    )
                start += share
    axes.set_yticks(range(len(ticks)), ticks)
    axes.set(xlim=(0, 100), xlabel="% of a core's memory", title="On-chip memory")
    axes.invert_yaxis()


def draw(plan: Plan, file_format: str) -> bytes:
    """Return a picture of a plan, in a format such as "png"."""
    memories = 0.6 + _ROW_HEIGHT * len(plan.buffers)
    figure = Figure(figsize=(11, 6 + memories), layout="constrained")
    axes = figure.subplot_mosaic(
        [["core", "turn"], ["memory", "memory"]], height_ratios=[5, memories - 0.5]
    )
    _draw_schedule(axes["core"], axes["turn"], plan)
    _draw_memories(axes["memory"], plan)
    heading = f"{plan.op} on {plan.target}, as {list(plan.shape)}: {plan.strategy}"
    figure.suptitle(f"{heading}\n{textwrap.fill(plan.reason, 120)}", fontsize=11)
    if note := plan.to_dict().get("note"):
        figure.supxlabel(note, fontsize=9, color="0.35")
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format, dpi=100)
    return picture.getvalue()
