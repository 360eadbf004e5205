"""The replay actor under many synthetic actors: what a step costs it, and so where its limit is.

Usage: python benchmarks/scaling.py [--actors N ...] [--spec NAME] [--seconds S]

The actors and the learner are real Ray actors on Rollick's own links, and compute nothing.
"""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
import ray
from synthetic import SPECS, chunks

from rollick.cluster.on_ray.links import LearnerLink, RolloutLink
from rollick.cluster.on_ray.replay_host import Caller, ReplayHost
from rollick.cluster.on_ray.session import ray_session
from rollick.cluster.planning import GIB, Hardware, Plan, make_plan
from rollick.core.loading import load_request
from rollick.core.types import Snapshot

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


class MeteredReplay(ReplayHost):
    async def build(self, plan: Plan) -> None:
        await super().build(plan)
        self._checks, check = 0, self._store.wants_experience

        def counted() -> bool:
            self._checks += 1
            return check()

        self._store.wants_experience = counted

    async def meter(self) -> tuple[int, float, int]:
        return self._store.status().env_steps, time.process_time(), self._checks


class Actor:
    def __init__(self, plan: Plan, index: int, replay: Any, stream: Any) -> None:
        self._link = RolloutLink(Caller(f"actor {index}", 0), on_policy=False, distant=False)
        self._link.connect(replay)
        self._chunks = stream(plan.spec, plan.config.actors.chunk_steps, index)

    def play(self, seconds: float) -> tuple[int, bool]:
        sent, in_place, chunk = 0, True, next(self._chunks)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self._link.offer(chunk):
                sent, chunk = sent + 1, next(self._chunks)
                in_place &= sent < 2 or not self._link.newest().online["all"].flags.writeable
        return sent, in_place


def learn(link: LearnerLink, plan: Plan, until: list[Any]) -> None:
    config, updates, published = plan.config, 0, 0
    period = config.updates_in(config.learner.broadcast_period_steps)
    while ray.wait(until, num_returns=len(until), timeout=0)[1]:
        if sample := link.take():
            link.update_priorities(sample.ids.copy(), np.ones(len(sample.ids), np.float32))
            updates += len(sample.ids) // config.learner.batch_size
            if updates - published >= period:
                link.publish(Snapshot(published := updates, WEIGHTS, WEIGHTS))


def measure(actors: int, spec: str, seconds: float, **settings: Any) -> Load:
    """With the settings that Breakout has on a GPU, in a Ray that is running."""
    request = load_request("breakout", {"steps": 10**12, "replay.capacity": 100_000} | settings)
    plan = make_plan(request, SPECS[spec], 0, Hardware(16, 16, 64 * GIB, gpu=True), on_ray=False)
    options = {"num_cpus": 0, "enable_task_events": False}
    replay = ray.remote(MeteredReplay).options(**options).remote()
    ray.get(replay.build.remote(plan, 0.0))
    link = LearnerLink(Caller("learner", 0))
    link.connect(replay)
    link.publish(Snapshot(0, WEIGHTS, WEIGHTS))
    kind = ray.remote(Actor).options(**options)
    players = [kind.remote(plan, index, replay, chunks) for index in range(actors)]
    ray.get([player.play.remote(0) for player in players])
    for length in (seconds / 4, seconds):  # the first fills the replay
        before = ray.get(replay.meter.remote())
        learn(link, plan, results := [player.play.remote(length) for player in players])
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
