"""Draws a run of the benchmark: shares of copy speed, and gains over the peers."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from tilewright._bench.report import Report
from tilewright._text import escaped

_INCHES_A_ROW = 0.16
_LONGEST_NAME = 60  # A longer one would leave the bars no room.
_AHEAD, _BEHIND = "tab:blue", "tab:orange"


def _shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def draw(report: Report, file_format: str) -> bytes:
    """Return a picture of a report, in a format such as "png"."""
    rows = report.results
    figure = Figure(figsize=(10, 1.4 + _INCHES_A_ROW * len(rows)), layout="constrained")
    gains = {index: row.speedup for index, row in enumerate(rows) if row.speedup}
    axes = figure.subplots(1, 2 if gains else 1, sharey=True, squeeze=False)[0]

    shares = [100 * row.share_of_copy for row in rows]
    colors = [_AHEAD if row.tera_ops_per_s is None else "0.7" for row in rows]
    axes[0].barh(range(len(rows)), shares, color=colors)
    axes[0].axvline(100, color="black", linewidth=0.8)
    names = [_shortened(escaped(row.id)) for row in rows]
    axes[0].set_yticks(range(len(rows)), names, fontsize=7, parse_math=False)
    axes[0].set(ylim=(len(rows) - 0.5, -0.5), xlabel="% of copy speed (matrix products in grey)")
    if gains:
        bars = axes[1].barh(
            list(gains),
            [gain - 1 for gain in gains.values()],
            left=1,
            color=[_AHEAD if gain >= 1 else _BEHIND for gain in gains.values()],
        )
        axes[1].bar_label(bars, [f"{gain:.2f}" for gain in gains.values()], fontsize=6, padding=2)
        axes[1].axvline(1, color="black", linewidth=0.8)
        axes[1].set_xscale("log", base=2)
        axes[1].xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes[1].xaxis.set_minor_formatter(NullFormatter())
        axes[1].margins(x=0.08)
        axes[1].set_xlabel("Gain over the best peer")
    figure.suptitle(report.heading, fontsize=10)
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format, dpi=100)
    return picture.getvalue()
