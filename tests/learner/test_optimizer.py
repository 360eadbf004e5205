import copy

import pytest
import torch

from rollick.core.config.settings import AdamConfig, LearnerConfig
from rollick.learner.optimizer import Optimizer, ParameterGroup, learning_rate, orthogonalized

from helpers import through_a_file


def test_the_learning_rate_ramps_up_and_then_decays_to_a_share():
    config = LearnerConfig(learning_rate=2, ramp_updates=4, final_learning_rate_share=0.25)
    moments = [(0, 0), (3, 0), (50, 0.5), (99, 1)]
    assert [learning_rate(config, *moment) for moment in moments] == [0.5, 2, 1.25, 0.5]


def test_the_optimizer_is_torchs_adam_after_clipping():
    config = AdamConfig(max_gradient_norm=2)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    optimizer, adam = Optimizer(ours, config), torch.optim.Adam(theirs.parameters(), 0.1, eps=4e-5)
    for size in (0.01, 30, 0.1, 5):
        optimizer.step(size * ours(torch.ones(3)).square().sum(), torch.tensor(0.1))
        adam.zero_grad()
        (size * theirs(torch.ones(3)).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def two_layers():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))


def grouped_optimizer(network):
    first, second = (list(layer.parameters()) for layer in network)
    groups = [ParameterGroup(first, weight_decay=0.3), ParameterGroup(second, rate_factor=0.25)]
    return Optimizer(groups, AdamConfig(max_gradient_norm=2))


def loss_of(network, size=1):
    return size * network(torch.ones(3)).square().sum()


@pytest.mark.parametrize("rate", [0.1, torch.tensor(0.1)], ids=["float", "tensor"])
def test_parameter_groups_are_torchs_adamw_after_clipping_them_together(rate):
    ours, theirs = two_layers(), two_layers()
    groups = [
        {"params": theirs[0].parameters(), "lr": 0.1, "weight_decay": 0.3},
        {"params": theirs[1].parameters(), "lr": 0.025, "weight_decay": 0},
    ]
    optimizer, adamw = grouped_optimizer(ours), torch.optim.AdamW(groups, eps=4e-5)
    for size in (0.01, 30, 0.1, 5):
        norm = optimizer.step(loss_of(ours, size), rate)
        adamw.zero_grad()
        loss_of(theirs, size).backward()
        torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2))
        adamw.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_weight_decay_follows_its_groups_rate_and_spares_what_the_loss_does_not_reach():
    decayed, plain, unreached = (torch.tensor([8.0], requires_grad=True) for _ in range(3))
    groups = [ParameterGroup([decayed], 2, 0.5), ParameterGroup([plain])]
    optimizer = Optimizer([*groups, ParameterGroup([unreached], 2, 0.5)], AdamConfig())
    optimizer.step(0 * (decayed + plain).sum(), 0.25)
    assert [decayed.item(), plain.item(), unreached.item()] == [8 * (1 - 0.25 * 2 * 0.5), 8, 8]


def test_a_restored_optimizer_takes_the_same_step_in_every_group():
    original = two_layers()
    optimizer = grouped_optimizer(original)
    optimizer.step(loss_of(original, 30), 0.1)
    restored = grouped_optimizer(copied := copy.deepcopy(original))
    restored.restore(through_a_file(optimizer.state()))
    optimizer.step(loss_of(original), 0.1)
    restored.step(loss_of(copied), 0.1)
    torch.testing.assert_close(copied.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_their_values(shape, dtype):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left @ torch.tensor([100.0, 50, 20, 10, 3, 1]).diag() @ right / 1e6
    rotated = left.T @ orthogonalized(matrix, dtype).float() @ right.T
    assert rotated.diag().tolist() == pytest.approx([1] * 6, abs=0.6)
    assert (rotated - rotated.diag().diag()).abs().max() < (0.01 if dtype == torch.float32 else 0.2)
    assert not orthogonalized(torch.zeros(shape), dtype).any()


def test_muons_step_ignores_the_gradients_size_and_leaves_the_rest_to_adam():
    def stepped(size):
        weight, bias = torch.ones(4, 1, 5, 5, requires_grad=True), torch.ones(1, requires_grad=True)
        optimizer = Optimizer([ParameterGroup([weight, bias])], AdamConfig(), by_muon=[weight])
        optimizer.step(size * (weight[0, 0, 0, 0] + weight[1, 0, 0, 1] / 10) + bias.sum(), 0.5)
        return weight.detach().flatten(1), bias.item()

    (weight, bias), (other, _) = stepped(1), stepped(1e-4)
    torch.testing.assert_close(weight, other, atol=1e-3, rtol=0)
    assert bias == pytest.approx(0.5, abs=1e-4)
    # The decay leaves 1 - 0.5 * 0.3, and a singular value of 1 moves by 0.5 * 0.6 * sqrt(25).
    moved = (0.85 - weight) / 1.5
    assert moved.diagonal()[:2].tolist() == pytest.approx([1, 1], abs=0.6)
    assert (moved.abs() > 1e-5).sum() == 2
