"""Score a run's policy on fresh, whole episodes."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from .arguments import SEED, add_env_overrides, add_policy_arguments, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser)
    add_env_overrides(parser)
    count, seed = whole_number(1, 10**6), whole_number(*SEED)
    parser.add_argument("--episodes", metavar="N", type=count, default=30, help="default: 30")
    parser.add_argument("--seed", metavar="N", type=seed, default=0, help="default: 0")
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")


def run(arguments: argparse.Namespace) -> int:
    from ..core.config.loading import parse_overrides
    from ..core.storage.run_folder import PolicyName, RunFolder

    folder, overrides = RunFolder.open(arguments.run), parse_overrides(arguments.overrides)
    from ..analysis.policy import caveats, score_run

    policy: PolicyName = "last" if arguments.last else "best"
    with redirect_stdout(sys.stderr):  # an environment may print
        score = score_run(folder, policy, arguments.episodes, arguments.seed, overrides)
        for caveat in caveats(folder, policy):
            print(caveat)
    if arguments.json:
        print(json.dumps({"policy": policy, **score.as_json()}))
    else:
        print(f"Mean return of the {policy} policy: {score}")
        if score.metrics:
            print(f"Metrics: {score.describe_metrics()}")
    return 0
