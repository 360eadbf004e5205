"""Holds the samples drawn for each step played, whichever side is faster."""

from dataclasses import dataclass


@dataclass
class RateLimiter:
    """Each step after the warm-up pays for `samples_per_step` samples.

    The learner draws only what is paid for. The actors wait while `lead` samples lie undrawn.
    So long as `lead` covers one batch, one side can always go on.
    """

    samples_per_step: float
    warmup_steps: int
    lead: float
    owed: float = 0.0
    """A balance, so that a new ratio on resume applies only to the steps still to come."""

    @property
    def may_add(self) -> bool:
        return self.owed < self.lead

    def pay(self, steps_before: int, steps_after: int) -> None:
        paying = steps_after - max(steps_before, self.warmup_steps)
        self.owed += max(0, paying) * self.samples_per_step

    def warm_up_again(self, steps: int) -> None:
        """Let the next `warmup_steps` pay for no samples."""
        self.owed = -min(steps, self.warmup_steps) * self.samples_per_step
