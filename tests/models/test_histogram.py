import math

import pytest
import torch

from rollick.models.histogram import HistogramHead


def blank_head(bins, limit, dueling=False):
    head = HistogramHead(width=1, actions=2, bins=bins, limit=limit, dueling=dueling)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    return head


def test_values_and_the_loss_against_those_worked_out_on_paper():
    # The edges are at -8, 0 and 8, and so the centres are at -2 and 2.
    head = blank_head(bins=2, limit=8)
    outputs = torch.tensor([[[1.0, 3], [4, 1]]]).log()
    assert head.preferences(outputs)[0].tolist() == pytest.approx([1, -1.2])
    loss = head.cross_entropy(outputs, torch.tensor([1]), torch.zeros(1))
    assert loss.item() == pytest.approx(-(math.log(0.8) + math.log(0.2)) / 2)


def test_a_targets_histogram_has_the_target_as_its_mean():
    head, targets = blank_head(101, 100), torch.tensor([-50, -1, -0.02, 0, 0.003, 0.5, 7, 60])
    histograms = head.histograms(targets)
    torch.testing.assert_close(histograms.sum(1), torch.ones(8))
    torch.testing.assert_close(histograms @ head.centres, targets, rtol=1e-4, atol=1e-4)


def test_a_target_beyond_the_limit_goes_in_the_last_bins():
    histograms = blank_head(101, 100).histograms(torch.tensor([-1e6, 1e6]))
    assert histograms.argmax(1).tolist() == [0, 100]


def test_a_dueling_head_shares_the_first_logits_and_centres_the_others():
    head = blank_head(bins=2, limit=8, dueling=True)
    head.bias.data = torch.tensor([10.0, 20, 1, 2, 3, 8])
    logits = head(torch.zeros(1, 1)) - head.prior
    torch.testing.assert_close(logits, torch.tensor([[[9.0, 17], [11, 23]]]))
