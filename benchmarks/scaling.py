"""The replay actor under many synthetic actors: what a step costs it, and so where its limit is.

Usage: python benchmarks/scaling.py [--actors N ...] [--spec NAME] [--seconds S]

The actors and the learner are real Ray actors on Rollick's own clients, and compute nothing.
"""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
import ray
from synthetic import SPECS, chunks

from rollick.cluster.clients import LearnerClient, RolloutClient
from rollick.cluster.replay_actor import Caller, ReplayActor
from rollick.cluster.session import ray_session
from rollick.core.config.settings import OffPolicyConfig
from rollick.core.specs import EnvSpec
from rollick.core.types import Snapshot
from rollick.training.planning import GIB, Hardware, make_plan
from rollick.training.requests import load_request

WEIGHTS = {"all": np.zeros(1_700_000, np.float32)}  # as many as the 2015 network has


class Load(NamedTuple):
    steps: int
    chunks_by_actor: list[int]
    replay_seconds: float
    """Of CPU time."""
    checks: int
    """How often the replay asked whether a waiting chunk may come in."""
    shared_weights: bool
    """Whether every actor read the weights in place, from the node's one copy."""


class MeteredReplay(ReplayActor):
    async def start_counting(self) -> None:
        self._checks, check = 0, self._server.store.wants_experience

        def counted() -> bool:
            self._checks += 1
            return check()

        self._server.store.wants_experience = counted  # type: ignore[method-assign]

    async def meter(self) -> tuple[int, float, int]:
        return self._server.store.report().env_steps, time.process_time(), self._checks


class Actor:
    def __init__(self, spec: EnvSpec, steps: int, index: int, replay: Any, stream: Any) -> None:
        self._client = RolloutClient(Caller(f"actor {index}", 0), compress=False)
        self._client.connect(replay)
        self._chunks = stream(spec, steps, index)

    def play(self, seconds: float) -> tuple[int, bool]:
        sent, in_place, chunk = 0, True, next(self._chunks)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self._client.add(chunk):
                sent, chunk = sent + 1, next(self._chunks)
                in_place &= sent < 2 or not self._client.newest().online["all"].flags.writeable
        return sent, in_place


def learn(client: LearnerClient, config: OffPolicyConfig, until: list[Any]) -> None:
    updates = published = 0
    period = config.updates_in(config.learner.broadcast_period_steps)
    while ray.wait(until, num_returns=len(until), timeout=0)[1]:
        if sample := client.sample():
            assert sample.ids is not None
            client.update_priorities(sample.ids.copy(), np.ones(len(sample.ids), np.float32))
            updates += len(sample.ids) // config.learner.batch_size
            if updates - published >= period:
                client.publish(Snapshot(published := updates, WEIGHTS, WEIGHTS))


def measure(actors: int, spec: str, seconds: float, **settings: Any) -> Load:
    """With the settings that Breakout has on a GPU, in a Ray that is running."""
    request = load_request("breakout", {"steps": 10**12, "replay.capacity": 100_000} | settings)
    plan = make_plan(request, SPECS[spec], 0, Hardware(16, 16, 64 * GIB, gpu=True), on_ray=False)
    options = {"num_cpus": 0, "enable_task_events": False}
    replay = ray.remote(MeteredReplay).options(**options).remote()
    ray.get(replay.build.remote(plan.agent.store(), plan.budget, 0.0))
    ray.get(replay.start_counting.remote())
    client = LearnerClient(Caller("learner", 0))
    client.connect(replay)
    client.publish(Snapshot(0, WEIGHTS, WEIGHTS))
    kind = ray.remote(Actor).options(**options)
    config = plan.config
    assert isinstance(config, OffPolicyConfig)
    chunk_steps = config.actors.chunk_steps
    players = [
        kind.remote(plan.spec, chunk_steps, index, replay, chunks) for index in range(actors)
    ]
    ray.get([player.play.remote(0) for player in players])
    for length in (seconds / 4, seconds):  # the first fills the replay
        before = ray.get(replay.meter.remote())
        learn(client, config, results := [player.play.remote(length) for player in players])
    steps, cpu, checks = np.subtract(ray.get(replay.meter.remote()), before)
    sent, in_place = zip(*ray.get(results), strict=True)
    for actor in (replay, *players):
        ray.kill(actor)
    return Load(int(steps), list(sent), cpu, int(checks), all(in_place))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--spec", choices=SPECS, default="small-atari")
    parser.add_argument("--samples-per-step", type=float, nargs="+", default=[8])
    parser.add_argument("--seconds", type=float, default=8)
    arguments = parser.parse_args()
    print("| Actors | Samples a step | Steps/s | Replay's CPU, us a step | Checks a chunk |")
    with ray_session(None):
        for ratio in arguments.samples_per_step:
            for actors in arguments.actors:
                settings = {"replay.samples_per_step": ratio}
                load = measure(actors, arguments.spec, arguments.seconds, **settings)
                print(
                    f"| {actors} | {ratio:g} | {load.steps / arguments.seconds:,.0f} "
                    f"| {1e6 * load.replay_seconds / load.steps:.1f} "
                    f"| {load.checks / sum(load.chunks_by_actor):.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
