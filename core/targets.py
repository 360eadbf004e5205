"""Temporal-difference targets and losses."""

import torch
from torch import Tensor


def q_target(reward: Tensor, discount: Tensor, q_next: Tensor, q_selector: Tensor) -> Tensor:
    """Bootstrap from `q_next` at the action that `q_selector` prefers.

    With the online network as the selector this is double Q-learning (van Hasselt et al. 2016).
    reward, discount: [batch]. q_next, q_selector: [batch, actions].
    """
    return reward + discount * chosen(q_next, q_selector.argmax(1))


def chosen(q: Tensor, action: Tensor) -> Tensor:
    """q: [batch, actions]. action and the result: [batch]."""
    return q.gather(1, action[:, None]).squeeze(1)


def weighted_huber(prediction: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The mean Huber loss under importance weights (Schaul et al. 2016). All are [batch]."""
    return (weight * torch.nn.functional.huber_loss(prediction, target, reduction="none")).mean()
