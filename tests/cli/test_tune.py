"""`rollick tune`."""

import json

import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from rollick.cluster.search import Range, Search, SearchTrial, TrialResult
from rollick.cluster.sweeps import plan_sweep
from rollick.core.errors import RefusedError

from helpers import config_for, summary_of

LEDGER = {"algo": "q-learning", "steps": 2000, "eval.period_steps": 200, "eval.least_steps": 0}
LEDGER |= {"eval.metric": "profit"}


def search_of(folder, asked):
    (base,) = plan_sweep("metric_envs:Ledger", LEDGER, [], range(1), {}, folder)
    return Search.of(base, asked, folder)


def test_a_range_is_of_whole_or_real_numbers_on_a_scale_that_suits_it():
    assert Range.parse("x", "1e-4..1e-2", 0.1).distribution == FloatDistribution(1e-4, 1e-2, True)
    assert Range.parse("x", "0..1", 0.5).distribution == FloatDistribution(0, 1)
    assert Range.parse("x", "1e3..1e5", 5).distribution == IntDistribution(1000, 100_000, True)
    assert Range.parse("x", [[8], [8, 8]], None).value(1) == [8, 8]


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({}, "say what to search"),
        ({"gamma": "0.9..0.5"}, "should be LOW..HIGH"),
        ({"gamma": 0.5}, "should be LOW..HIGH"),
        ({"gamma": "0.5..1.5"}, "gamma=1.5"),
        ({"gama": [1]}, "did you mean 'gamma'"),
        ({"seed": [1, 2]}, "seed cannot be searched"),
    ],
)
def test_a_bad_search_is_refused(tmp_path, asked, reason):
    with pytest.raises(RefusedError, match=reason):
        search_of(tmp_path, asked)


def test_a_trial_below_the_median_is_stopped_and_one_that_was_cut_short_keeps_its_draw(tmp_path):
    search = search_of(tmp_path, {"env.kwargs.profit": "0..10"})
    for number, profit in enumerate([5, 7, 1, 9]):
        (trial := SearchTrial(search, number)).save(
            TrialResult(drawn={"env.kwargs.profit": profit})
        )
        assert not trial.is_finished
        trial.train()
    results = [search.results()[number] for number in range(4)]
    assert [each.state for each in results] == ["complete", "complete", "stopped early", "complete"]
    assert (results[2].steps < 1000, search.winner().value) == (True, 9)


@pytest.mark.slow
@pytest.mark.parametrize(("profits", "expected"), [("[1,2]", {"profit": 2}), ("[-500]", {})])
def test_it_writes_the_winner_only_if_that_beats_the_defaults(rollick, tmp_path, profits, expected):
    given = [f"{key}={value}" for key, value in LEDGER.items()]
    words = ("tune", "metric_envs:Ledger", *given, "--search", f"env.kwargs.profit={profits}")
    words += ("--seeds", 1, "--out", "search")
    rollick(*words, "--trials", 4).ends_with(0)
    assert "6 trials: 2 to train" in rollick(*words, "--trials", 6).ends_with(0).out
    assert len([json.loads(p.read_text()) for p in tmp_path.glob("search/trials/*/*.json")]) == 6
    assert config_for(str(tmp_path / "search/best.yaml")).env.kwargs == expected
    rollick("train", "search/best.yaml", "--local", "--out", "run").ends_with(0)
    assert summary_of(tmp_path / "run")["score"]["metrics"]["profit"] == expected.get("profit", -99)
