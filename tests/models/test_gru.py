"""The GRU's gradient, and the layout of sequences."""

import numpy as np
import pytest
import torch

from rollick.models.gru import unroll
from rollick.models.memory import places


@pytest.mark.parametrize("steps", [1, 2, 9])
def test_the_quick_gradient_is_torchs_own(steps):
    torch.manual_seed(steps)
    gru, first = torch.nn.GRU(3, 4).double(), torch.randn(5, 4).double()
    inputs = torch.randn(steps, 5, 3).double().requires_grad_()
    weights = torch.randn(steps, 5, 4).double()
    ours, theirs = (
        torch.autograd.grad((weights * memories).sum(), [inputs, *gru.parameters()])
        for memories in (unroll(gru, inputs, first), gru(inputs, first[None])[0])
    )
    torch.testing.assert_close(ours, theirs)


def test_each_row_knows_its_place_in_its_sequence():
    assert places(np.array([3, 1, 2])).tolist() == [0, 1, 2, 0, 0, 1]
