"""Targets and losses, as pure functions."""

import torch
from torch import Tensor

_FORBIDDEN = -1e25  # not infinite, so that its probability of 0 times itself is 0


def masked(q: Tensor, allowed: Tensor | None) -> Tensor:
    """Lower Q-values or logits so that neither a maximum nor a softmax takes a forbidden action."""
    return q if allowed is None else q.masked_fill(~allowed, _FORBIDDEN)


def bootstrap_value(q: Tensor, q_selector: Tensor, temperature: float) -> Tensor:
    """Give `q` at the action that `q_selector` prefers, or the soft value above temperature 0.

    With the online network as the selector this is double Q-learning (van Hasselt et al. 2016).
    q, q_selector: [batch, actions].
    """
    if not temperature:
        return chosen(q, q_selector.argmax(1))
    log_pi = (q_selector / temperature).log_softmax(1)
    return (log_pi.exp() * (q - temperature * log_pi)).sum(1)


def munchausen_bonus(q: Tensor, action: Tensor, temperature: float) -> Tensor:
    """Give tau log pi(action), at least -1 (Vieillard et al. 2020). q: [batch, actions]."""
    return (temperature * chosen((q / temperature).log_softmax(1), action)).clamp(min=-1)


def chosen(q: Tensor, action: Tensor) -> Tensor:
    """Give each row's value at its action. q: [batch, actions]. action: [batch]."""
    return q.gather(1, action[:, None]).squeeze(1)


def weighted_huber(prediction: Tensor, target: Tensor, importance: Tensor) -> Tensor:
    """Give the mean Huber loss under importance weights (Schaul et al. 2016). All are [batch]."""
    losses = torch.nn.functional.huber_loss(prediction, target, reduction="none")
    return (importance * losses).mean()
