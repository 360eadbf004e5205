"""Writes a comparison as one HTML page, with its plots and data beside it."""

import base64
import csv
import io
import math
import statistics
from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ..core.errors import RefusedError
from ..core.scores import format_score
from ..core.storage.files import writing_output
from .comparison import Comparison
from .plots import draw
from .statistics import Estimate

_MARKER = ".rollick-comparison"

Rows = Iterator[dict[str, Any]]


def check_folder(out: Path) -> None:
    """Take only a new folder or an earlier comparison's, so that nothing else is overwritten."""
    if not (out / _MARKER).exists() and out.is_dir() and any(out.iterdir()):
        raise RefusedError(f"{out} holds something other than a comparison; choose another --out")


def claim_folder(out: Path) -> None:
    try:
        check_folder(out)
        out.mkdir(parents=True, exist_ok=True)
        (out / _MARKER).touch()
    except OSError as error:
        raise RefusedError(f"cannot create {out}: {error.strerror}") from error


def write_report(comparison: Comparison, out: Path) -> Path:
    plots = draw(comparison)
    contents = {f"{name}.png": png for name, png in plots.items()}
    for name, table in {"runs": _runs, "estimates": _estimates, "curves": _curves}.items():
        rows, text = list(table(comparison)), io.StringIO(newline="")
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(rows)
        contents[f"{name}.csv"] = text.getvalue().encode()

    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    jinja.filters.update(interval=interval, score=format_score, median=statistics.median)
    page = jinja.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        comparison=comparison,
        runs=list(_runs(comparison)),
        plots={name: base64.b64encode(png).decode() for name, png in plots.items()},
    )
    for name, data in (contents | {"report.html": page.encode()}).items():
        with writing_output(out / name) as file:
            file.write(data)
    return out / "report.html"


def as_text(comparison: Comparison) -> str:
    lines = []
    width = max(map(len, comparison.groups))
    for measure in comparison.all_measures:
        lines.append(f"\n{measure.title}: mean [95% interval], and interquartile mean")
        for name, (mean, middle) in measure.estimates.items():
            lines.append(f"  {name:{width}}  {interval(mean):28}  {interval(middle)}")
        lines += filter(None, [measure.verdict])
    return "\n".join([*lines, "", *comparison.cautions])


def interval(estimate: Estimate) -> str:
    value, low, high = estimate
    if math.isnan(low):
        return format_score(value)
    return "{} [{}, {}]".format(*(format_score(each, high - low) for each in estimate))


def _runs(comparison: Comparison) -> Rows:
    _, learning = comparison.measures
    for name, runs in comparison.groups.items():
        for run, average in zip(runs, learning.values[name], strict=True):
            yield {
                "configuration": name,
                "seed": run.seed,
                "final_score": run.score,
                "final_episodes": run.summary["score"]["episodes"],
                "score_while_learning": float(average),
                **{key: run.summary[key] for key in ("stop_reason", "env_steps", "wall_seconds")},
                # The prefix also keeps a spreadsheet from taking a name for a formula.
                **{f"metrics.{key}": run.metrics[key] for key in comparison.metrics},
                "folder": run.path.absolute(),
            }


def _estimates(comparison: Comparison) -> Rows:
    for measure in comparison.all_measures:
        for name, estimates in measure.estimates.items():
            for statistic, estimate in zip(("mean", "interquartile mean"), estimates, strict=True):
                row = {"measure": measure.title, "configuration": name, "statistic": statistic}
                yield row | estimate._asdict()


def _curves(comparison: Comparison) -> Rows:
    for name, runs in comparison.groups.items():
        for run in runs:
            columns = asdict(run.curve)
            for point in zip(*(column.tolist() for column in columns.values()), strict=True):
                row = {"configuration": name, "seed": run.seed}
                yield row | dict(zip(columns, point, strict=True))
