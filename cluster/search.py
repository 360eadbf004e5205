"""Searches for settings with Optuna, stops weak trials early, and checks the winner.

Each trial keeps its result in a file beside its run, and rebuilds the study from the others' files.
So trials share no database, and a search that was cut short carries on from there.
"""

import hashlib
import json
import math
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.distributions import FloatDistribution as Floats
from optuna.distributions import IntDistribution as Integers
from optuna.trial import TrialState
from pydantic import BaseModel

from ..core.config.loading import settings_of
from ..core.config.settings import Config, EvalConfig, Settings
from ..core.config.yaml_input import parse_yaml
from ..core.errors import NotFiniteError, RefusedError
from ..core.storage.files import replacing
from ..core.storage.run_folder import RunFolder
from ..training.callbacks import Evaluation
from ..training.requests import Request
from .sweeps import SweptRun

_RUNGS = (0.2, 0.4, 0.7)  # at these shares of its budget, a weak trial is stopped
_MIN_RANDOM_TRIALS, _MAX_DRAWS = 4, 20
_LOG_SCALE_RATIO = 10
_WORST = -1e300  # Optuna takes no infinities among a trial's intermediate values


class Range(NamedTuple):
    """Holds the values that one setting may take."""

    distribution: BaseDistribution
    choices: list[Any] | None = None
    """If set, the distribution is over places in this list, whose items may be lists themselves."""

    @classmethod
    def parse(cls, key: str, given: Any, usual: Any) -> Self:
        """`usual` is the setting's value without a search, which tells whole numbers from real."""
        if isinstance(given, list) and given:
            return cls(CategoricalDistribution(range(len(given))), given)
        ends = [parse_yaml(end, key) for end in str(given).split("..")]
        are_numbers = all(type(end) in (int, float) and math.isfinite(end) for end in ends)
        if len(ends) != 2 or not are_numbers or ends[0] >= ends[1]:
            raise RefusedError(
                f"--search {key}={given} should be LOW..HIGH, or a list such as [1,3]"
            )
        low, high = ends
        log = low > 0 and high / low >= _LOG_SCALE_RATIO
        if all(type(each) is int for each in (ends if usual is None else [usual])):
            return cls(Integers(math.ceil(low), max(math.ceil(low), math.floor(high)), log))
        return cls(Floats(low, high, log))

    @property
    def extremes(self) -> list[Any]:
        bounded: Any = self.distribution
        return self.choices or [bounded.low, bounded.high]

    def value(self, drawn: Any) -> Any:
        return self.choices[drawn] if self.choices else drawn


class TrialResult(BaseModel):
    """Says what a trial drew, and how far it came."""

    drawn: dict[str, Any]
    state: Literal["running", "complete", "stopped early", "failed"] = "running"
    rungs: list[float] = []
    """Holds its best evaluation by each rung that it reached, and then its closing score."""
    value: float = _WORST
    steps: int = 0
    outcome: str = ""


def worth(config: Config, summary: dict[str, Any]) -> float:
    """Rank a finished run. Solved runs are above all others, and the sooner the higher."""
    settings = config.eval
    if summary["stop_reason"] == "solved":
        spent = summary["env_steps"] / config.steps if config.steps else 0.0
        spent = max(spent, summary["wall_seconds"] / (60 * (config.minutes or math.inf)))
        return _capped(settings, math.inf) + 2 - spent
    score = summary["score"]
    return _judged(settings, score["mean_return"], score["metrics"])


def _judged(settings: EvalConfig, mean_return: float, metrics: dict[str, float]) -> float:
    value = metrics.get(settings.metric) if settings.metric else mean_return
    return _WORST if value is None else _capped(settings, settings.sign * value)


def _capped(settings: EvalConfig, value: float) -> float:
    mark = settings.solved_score
    return value if mark is None else min(value, settings.sign * mark)


@dataclass(frozen=True)
class Search:
    """Holds what all the trials of one search share."""

    base: SweptRun
    """This run has the settings that the user gave, and no searched ones."""
    ranges: dict[str, Range]
    folder: Path

    @classmethod
    def of(cls, base: SweptRun, asked: Settings, out: Path) -> Self:
        """Other settings, ranges or code give another folder, so no old trial counts for them."""
        usual = settings_of(base.request.config)
        if not asked:
            raise RefusedError(
                "say what to search, such as --search learner.learning_rate=1e-4..1e-2"
            )
        if fixed := asked.keys() & {"algo", "seed", "steps", "minutes", "init"}:
            raise RefusedError(f"{min(fixed)} cannot be searched")
        ranges = {key: Range.parse(key, given, usual.get(key)) for key, given in asked.items()}
        for key, each in ranges.items():
            for value in each.extremes:
                _ = replace(base, settings=base.settings | {key: value}).request  # it may refuse
        digest = hashlib.sha256(repr([base.path.parent.name, sorted(ranges.items())]).encode())
        return cls(base, ranges, out.absolute() / "trials" / digest.hexdigest()[:10])

    def results(self) -> dict[int, TrialResult]:
        files = self.folder.glob("[0-9]*.json")
        return {
            int(path.stem): TrialResult.model_validate_json(path.read_bytes()) for path in files
        }

    def settings_for(self, result: TrialResult) -> Settings:
        return {key: self.ranges[key].value(drawn) for key, drawn in result.drawn.items()}

    def winner(self) -> TrialResult:
        results = self.results().values()
        if complete := [result for result in results if result.state == "complete"]:
            return max(complete, key=lambda result: result.value)
        raise RefusedError(f"every trial failed, such as: {next(iter(results)).outcome}")

    def draw(self, seed: int) -> dict[str, Any]:
        """Draw settings, and again if another trial has had them."""
        study, taken = self.study(seed), [result.drawn for result in self.results().values()]
        draws = (study.ask(self.distributions).params for _ in range(_MAX_DRAWS))
        new = next((each for each in draws if each not in taken), None)
        return new or study.ask(self.distributions).params

    def is_weak(self, value: float, rung: int) -> bool:
        """Say whether a trial is below the median, by more than half of what others gained later.

        Early scores are mostly noise where the complete trials did their learning after them.
        """
        complete = [r for r in self.results().values() if r.state == "complete" and r.rungs[rung:]]
        gains = [max(0, result.rungs[-1] - result.rungs[rung]) for result in complete]
        (trial := self.study(seed=0).ask()).report(value + max(gains, default=0) / 2, rung)
        return trial.should_prune()

    def study(self, seed: int) -> optuna.Study:
        """Give a study that knows every trial that has ended."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        random_trials = max(_MIN_RANDOM_TRIALS, 2 * len(self.ranges))
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=random_trials, seed=seed),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
        )
        for result in self.results().values():
            if result.state != "running":
                is_complete = result.state == "complete"
                trial = optuna.trial.create_trial(
                    state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
                    value=result.value if is_complete else None,
                    params=result.drawn,
                    distributions=self.distributions,
                    intermediate_values=dict(enumerate(result.rungs)),
                )
                study.add_trial(trial)
        return study

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: each.distribution for key, each in self.ranges.items()}


@dataclass(frozen=True)
class SearchTrial:
    """Draws its settings only when its turn comes, so that it learns from the trials before it."""

    search: Search
    number: int

    @property
    def path(self) -> Path:
        return self.search.folder / str(self.number)

    @property
    def request(self) -> Request:
        return self.search.base.request

    @property
    def is_finished(self) -> bool:
        return (result := self._result()) is not None and result.state != "running"

    @property
    def outcome(self) -> str:
        result = self._result()
        assert result
        return f"{as_words(self.search.settings_for(result))}: {result.outcome}"

    def train(self) -> None:
        search = self.search
        result = self._result() or TrialResult(drawn=search.draw(self.number))
        self.save(result)
        settings = search.base.settings | search.settings_for(result) | {"seed": self.number}
        run = replace(search.base, settings=settings, path=self.path)
        try:
            run.train([_Pruner(self, result)])
        except (NotFiniteError, RefusedError) as error:  # these settings diverge, or do not fit
            result.state, result.outcome = "failed", f"failed: {error}"
        else:
            if not run.is_finished:
                return
            config, summary = run.saved_config, RunFolder(self.path).summary() or {}
            result.value, result.steps = worth(config, summary), summary["env_steps"]
            result.state = "stopped early" if summary["stop_reason"] == "callback" else "complete"
            result.outcome = run.outcome + " (stopped early)" * (result.state != "complete")
            if result.state == "complete":  # a solved trial never reached the later rungs
                ending = _capped(config.eval, result.value)
                result.rungs += [ending] * (len(_RUNGS) + 1 - len(result.rungs))
        self.save(result)

    def _result(self) -> TrialResult | None:
        file = self.path.with_suffix(".json")
        return TrialResult.model_validate_json(file.read_bytes()) if file.exists() else None

    def save(self, result: TrialResult) -> None:
        self.search.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.path.with_suffix(".json")) as file:
            file.write(result.model_dump_json().encode())


class _Pruner:
    """Notes a trial's best evaluation at each rung, and stops it if that is weak."""

    def __init__(self, trial: SearchTrial, result: TrialResult) -> None:
        self._trial, self._result = trial, result
        self._best = max(result.rungs, default=_WORST)

    def __call__(self, evaluation: Evaluation) -> None:
        rungs, config = self._result.rungs, evaluation.config
        self._best = max(self._best, _judged(config.eval, evaluation.score, evaluation.metrics))
        if (reached := sum(evaluation.progress >= rung for rung in _RUNGS)) > len(rungs):
            rungs += [self._best] * (reached - len(rungs))
            self._trial.save(self._result)
            mark = _capped(config.eval, math.inf)  # at the mark, it may be about to be confirmed
            if self._best < mark and self._trial.search.is_weak(self._best, reached - 1):
                evaluation.stop()


def mean_worth(runs: list[SweptRun]) -> float:
    summaries = [RunFolder(run.path).summary() or {} for run in runs]
    return statistics.fmean(map(worth, (run.saved_config for run in runs), summaries))


def as_words(settings: Settings) -> str:
    texts = {k: f"{x:.4g}" if type(x) is float else json.dumps(x) for k, x in settings.items()}
    return " ".join(f"{key}={text}" for key, text in texts.items())
