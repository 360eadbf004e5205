"""Groups runs that differ only by seed, and measures the groups against each other."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.config.settings import Settings
from ..core.errors import RefusedError
from ..core.types import Array
from .records import Record, read_record
from .statistics import (
    MIN_SEEDS,
    Difference,
    Estimate,
    bootstrap,
    differences,
    interquartile_mean,
    mean,
)

_SCORING = ("eval.epsilon", "eval.max_episode_steps", "eval.metric")
_IGNORED_SETTINGS = (
    "seed",
    "env.processes",
    "eval.envs",
    "eval.clips",
    "eval.final_episodes",
    "eval.final_error",
    "replay.keep_if_changed",
    "tracking.mlflow",
    "tracking.wandb",
    "tracking.project",
)


@dataclass(frozen=True)
class Measure:
    """Holds one measure of every group, with its estimates and its significance tests."""

    title: str
    method: str
    values: dict[str, Array]
    """Holds, for each group, one value for each seed."""
    sign: int | None = 1
    """It is 1 if higher is better, -1 if lower is, and None if that is not known."""

    @cached_property
    def estimates(self) -> dict[str, tuple[Estimate, Estimate]]:
        """Give each group's mean and interquartile mean, with the best group first."""
        ranked = sorted(self.values.items(), key=lambda item: -(self.sign or 1) * item[1].mean())
        return {name: (bootstrap(x, mean), bootstrap(x, interquartile_mean)) for name, x in ranked}

    @cached_property
    def pairs(self) -> list[Difference]:
        sign = self.sign
        return differences({name: sign * x for name, x in self.values.items()}) if sign else []

    @property
    def verdict(self) -> str:
        if not self.sign:
            return ""
        if not self.pairs:
            return "There is one configuration, and so nothing to compare it with."
        beaten = defaultdict(list)
        for pair in self.pairs:
            if pair.is_clear:
                beaten[pair.ahead].append(pair.behind)
        sentences = [f"{name} beats {' and '.join(rest)}." for name, rest in beaten.items()]
        if not all(pair.is_clear for pair in self.pairs):
            others = "Between the other pairs there is" if beaten else "There is"
            sentences.append(f"{others} no clear difference.")
        if any(pair.p_value is None for pair in self.pairs):
            sentences.append(f"It takes {MIN_SEEDS} seeds on each side to show one.")
        return " ".join(sentences)


class Comparison:
    """Groups finished runs by their settings, and measures the groups' scores."""

    def __init__(self, paths: list[Path]) -> None:
        records = [read_record(path) for path in {path.resolve(): path for path in paths}.values()]
        self.records = records
        self.groups = _group(records)
        # A solved run stops early, and keeps its last score. Any other ends the common span.
        unsolved = [record.summary["env_steps"] for record in records if not record.solved]
        self.span = min(unsolved, default=max(record.summary["env_steps"] for record in records))
        groups = self.groups.items()
        self.measures = [
            Measure(
                "Final score",
                "The mean return of each run's best policy, on episodes that did not choose it.",
                {name: np.array([r.score for r in runs]) for name, runs in groups},
            ),
            Measure(
                "Score while learning",
                f"The evaluation score averaged over the first {self.span:,} steps: higher for a "
                f"run that learns from fewer steps. A solved run keeps its last score.",
                {
                    name: np.array([average_score(r, self.span) for r in runs])
                    for name, runs in groups
                },
            ),
        ]

    @cached_property
    def metrics(self) -> dict[str, Measure]:
        """Give the environment's own metrics that every run's final score has."""
        method = "The mean over the episodes of the final score, from the environment's `info`."
        goals = {(r.settings["eval.metric"], r.settings["eval.goal"]) for r in self.records}
        signs = {name: -1 if goal == "lowest" else 1 for name, goal in goals if len(goals) == 1}
        return {
            name: Measure(
                f"Metric {name}",
                method,
                {
                    key: np.array([r.metrics[name] for r in runs])
                    for key, runs in self.groups.items()
                },
                signs.get(name),
            )
            for name in self.records[0].metrics
            if all(name in record.metrics for record in self.records)
        }

    @property
    def all_measures(self) -> list[Measure]:
        return [*self.measures, *self.metrics.values()]

    @property
    def environments(self) -> str:
        return ", ".join(dict.fromkeys(record.settings["env.id"] for record in self.records))

    @property
    def cautions(self) -> list[str]:
        varied = _varying([_identity(record) for record in self.records])
        summaries = [record.summary for record in self.records]
        scores = [summary["score"] for summary in summaries]
        of_the_task = set(varied) - {"env.flatten"}  # a Q-table sets it, and the scores stay alike
        envs_differ = any(key.startswith(("env.", "eval.env.")) for key in of_the_task)
        budgets_differ = "steps" in varied or "minutes" in varied
        untrained = any(not summary["updates"] for summary in summaries)
        identical = any(score.get("all_the_same") for score in scores)
        capped = any(score["capped_episodes"] for score in scores)
        found = {
            "The environments differ, so their scores need not be comparable.": envs_differ,
            "The budgets differ, which favours the final score of the larger.": budgets_differ,
            "The runs are scored under different rules.": bool(set(_SCORING) & set(varied)),
            "Some runs learnt nothing: they ended before their first update.": untrained,
            "Some final scores are of episodes that were all the same.": identical,
            "Some episodes were stopped at the evaluation's step limit.": capped,
        }
        return [caution for caution, applies in found.items() if applies]


def average_score(record: Record, span: int) -> float:
    steps = np.linspace(0, span, 1001)
    return float(np.trapezoid(np.interp(steps, record.curve.steps, record.curve.score), dx=1e-3))


def _group(records: list[Record]) -> dict[str, list[Record]]:
    by_settings: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_settings[json.dumps(_identity(record), sort_keys=True)].append(record)
    firsts = [runs[0] for runs in by_settings.values()]
    groups = {}
    for runs in by_settings.values():
        label = _label(runs[0], firsts)
        if len({run.seed for run in runs}) < len(runs):
            paths = ", ".join(str(run.path) for run in runs)
            raise RefusedError(f"runs of {label} repeat a seed, and would count twice: {paths}")
        groups[label] = sorted(runs, key=lambda run: run.seed)
    return groups


def _identity(record: Record) -> Settings:
    return {k: value for k, value in record.settings.items() if k not in _IGNORED_SETTINGS}


def _label(record: Record, groups: list[Record]) -> str:
    """Name a group by its algorithm, and the settings in which that algorithm's groups differ."""
    own = _identity(record)
    same_algo = [other for other in groups if other.settings["algo"] == own["algo"]]
    keys = _varying([_identity(other) for other in same_algo])
    if "env.id" in keys:  # leave out what only follows from the environment
        keys = [key for key in keys if key == "env.id" or _varies_by_choice(key, same_algo)]
    words = [f"{key}={json.dumps(own.get(key)).strip(chr(34))}" for key in keys]
    return " ".join([own["algo"], *words])


def _varies_by_choice(key: str, same_algo: list[Record]) -> bool:
    by_env = defaultdict(list)
    for record in same_algo:
        by_env[record.settings["env.id"]].append(record.settings)
    return any(key in _varying(settings) for settings in by_env.values())


def _varying(settings: list[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
