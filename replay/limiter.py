"""Holds the samples drawn for each step played, whichever side is faster."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RateLimiter:
    """Each step after the warm-up pays for `samples_per_step` samples.

    The learner draws only what is paid for. The actors wait while `lead` samples lie undrawn.
    So long as `lead` covers one batch, one side can always go on.
    """

    samples_per_step: float
    warmup_steps: int
    lead: float

    def owed(self, steps: int, samples: int) -> float:
        return max(0, steps - self.warmup_steps) * self.samples_per_step - samples

    def may_add(self, steps: int, samples: int) -> bool:
        return self.owed(steps, samples) < self.lead
