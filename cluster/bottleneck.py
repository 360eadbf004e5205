"""The part that held a run back, and the setting that would ease it."""

from collections.abc import Mapping

from ..core.config import Config


def bottleneck(busy_shares: Mapping[str, float], config: Config, in_turns: bool) -> str:
    """`busy_shares` is by part. The evaluator delays training only if the parts take turns."""
    replays = config.family.uses_replay
    remedies = {
        "learner": "lower replay.samples_per_step" if replays else "use a smaller model",
        "actors": "use Ray, with more --actors" if in_turns else "add cores, and more --actors",
        "replay": "raise learner.prefetch_samples" if replays else "use fewer --actors",
    } | ({"evaluator": "lower eval.share"} if in_turns else {})
    part = max(remedies, key=lambda name: busy_shares[name])
    return f"Bottleneck:  the {part}, busy {busy_shares[part]:.0%}. To ease it, {remedies[part]}."
