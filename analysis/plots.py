"""Draws a comparison's plots as PNG files."""

import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from .comparison import Comparison
from .records import Record

_POINTS = 200
_STYLE = {
    "text.parse_math": False,  # a label is the user's text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_CURVES = {
    "score-by-steps": ("steps", "score"),
    "score-by-episodes": ("episodes", "score"),
    "score-by-time": ("seconds", "score"),
    "episode-length": ("steps", "length"),
}
_AXIS_LABELS = {
    "steps": "Environment steps",
    "episodes": "Training episodes",
    "seconds": "Wall time (seconds)",
    "score": "Evaluation score",
    "length": "Evaluation episode length",
}


def draw(comparison: Comparison) -> dict[str, bytes]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figures = {name: _curves(comparison, *axes) for name, axes in _CURVES.items()}
        figures["estimates"] = _estimates(comparison)
        return {name: _png(figure) for name, figure in figures.items()}


def _curves(comparison: Comparison, x: str, y: str) -> Figure:
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": _AXIS_LABELS[x], "ylabel": _AXIS_LABELS[y]})
    axes.set_title(comparison.environments, loc="left")
    for index, (name, runs) in enumerate(comparison.groups.items()):
        _band(axes, runs, x, y, name, index)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    short = max(map(len, comparison.groups)) < 16
    figure.legend(loc="outside lower center", ncols=3 if short else 1, frameon=False)
    return figure


def _band(axes: Axes, runs: list[Record], x: str, y: str, name: str, index: int) -> None:
    """Plot the mean over seeds, and shade the middle half. A solved run keeps its last value."""
    ends = [getattr(run.curve, x)[-1] for run in runs]
    unsolved = [end for end, run in zip(ends, runs, strict=True) if not run.solved]
    grid = np.linspace(0, min(unsolved, default=max(ends)), _POINTS)
    lines = np.array([np.interp(grid, getattr(r.curve, x), getattr(r.curve, y)) for r in runs])
    style = ("-", "--", ":")[index // 10 % 3]
    axes.plot(grid, lines.mean(0), style, color=f"C{index}", label=name)
    low, high = np.percentile(lines, [25, 75], axis=0)
    axes.fill_between(grid, low, high, color=f"C{index}", alpha=0.15, linewidth=0)


def _estimates(comparison: Comparison) -> Figure:
    names = list(comparison.groups)
    figure = Figure((10, 1.3 + 0.5 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(comparison.measures), sharey=True)
    for axes, measure in zip(panels, comparison.measures, strict=True):
        axes.set_title(measure.title, loc="left")
        for row, name in enumerate(names):
            colour, seeds = f"C{row}", measure.values[name]
            axes.plot(seeds, np.full(len(seeds), row - 0.25), "|", color=colour, alpha=0.6)
            marks = zip((row, row + 0.25), "oD", measure.estimates[name], strict=True)
            for y, mark, (value, low, high) in marks:
                axes.plot([low, high], [y, y], color=colour)
                axes.plot(value, y, mark, color=colour, markersize=5)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    for mark, label in (("|", "one seed"), ("o", "mean"), ("D", "interquartile mean")):
        panels[0].plot([], [], mark, color="grey", label=label)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=120)
    return file.getvalue()
