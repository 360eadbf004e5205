"""Lists the runs in a folder or on the cluster, with the status of each."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.scores import format_score
from ...core.storage.run_folder import RunFolder, runs_below
from ...core.storage.status import RunStatus, read_status
from .ledger import Ledger, LedgerDownError, open_ledger
from .paths import run_named, runs_folder

Row = dict[str, Any]


def folder_rows(folder: Path) -> list[Row]:
    return _rows(folder, scan(folder))


def cluster_rows() -> list[Row]:
    if ledger := open_ledger():
        with suppress(LedgerDownError):
            return _rows(runs_folder(), current(ledger))
    return folder_rows(runs_folder())


def as_table(rows: list[Row]) -> str:
    lines = [["RUN", "STATE", "ENVIRONMENT", "STEPS", "SCORE", "STEPS/S", ""]]
    for row in rows:
        score = "-" if row["score"] is None else format_score(row["score"])
        name = row["name"] if row["name"].isprintable() else ascii(row["name"])
        numbers = [f"{row['env_steps']:,}", score, f"{row['steps_per_second']:,.0f}"]
        lines.append([name, row["state"], row["env"], *numbers, row["detail"]])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<<>>><", widths, strict=True))
    return "\n".join(layout.format(*line).rstrip() for line in lines) if rows else "No runs yet."


def scan(folder: Path) -> dict[str, RunStatus]:
    paths = runs_below(folder)
    return {str(path.relative_to(folder)): read_status(RunFolder(path)) for path in paths}


def current(ledger: Ledger) -> dict[str, RunStatus]:
    """Give each run's status. Rebuild a stale ledger, and reread any run whose lease lapsed."""
    entries, fresh = ledger.entries(), ledger.is_fresh
    if fresh:
        lapsed = (name for name, entry in entries.items() if entry.status.is_live)
        found = {name: read_status(run_named(name)) for name in lapsed if not entries[name].leased}
    else:
        found = scan(runs_folder())
        for name in entries.keys() - found.keys():
            ledger.forget(name)
            del entries[name]
    for name, status in found.items():
        if name not in entries or not (entries[name].leased or entries[name].status == status):
            ledger.set_status(name, status)
    if not fresh:
        ledger.mark_fresh()
    return {name: entry.status for name, entry in entries.items()} | found


def _rows(folder: Path, statuses: dict[str, RunStatus]) -> list[Row]:
    rows = []
    for name, status in sorted(statuses.items()):
        shown = status.model_dump(exclude={"not_retryable"})
        rows.append({"name": name, "path": str(folder / name), **shown})
    return rows
