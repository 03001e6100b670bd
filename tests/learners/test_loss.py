"""PPO's hand-derived gradient, against autograd's."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal, kl_divergence

from rollscope.config import PPOConfig
from rollscope.learners.ppo.loss import Experience, PPOLoss, ScheduledValues
from rollscope.networks.distributions import ActionDistribution


class Choice(NamedTuple):
    """One discrete action, as torch sees it."""

    count: int
    action_size = 1

    @property
    def input_size(self):
        return self.count

    def distribution(self, inputs):
        return Categorical(logits=inputs[:, None])


class Reals(NamedTuple):
    """One Box action, as torch sees it."""

    action_size: int

    @property
    def input_size(self):
        return 2 * self.action_size

    def distribution(self, inputs):
        mean, log_std = inputs.chunk(2, dim=1)
        return Normal(mean, log_std.exp())


PAIR = spaces.Box(-1, 1, (2,))
# Each action space, with its independent parts.
ACTIONS = {
    "discrete": (spaces.Discrete(4), [Choice(4)]),
    "box": (PAIR, [Reals(2)]),
    "multi-discrete": (spaces.MultiDiscrete([3, 3, 2]), [Choice(3), Choice(3), Choice(2)]),
    "multi-binary": (spaces.MultiBinary(2), [Choice(2), Choice(2)]),
    "mixed": (
        spaces.Tuple([spaces.Discrete(3), PAIR, spaces.Dict(a=spaces.Discrete(2))]),
        [Choice(3), Reals(2), Choice(2)],
    ),
}
SCHEDULED = ScheduledValues(lr=0.0, clip=0.2, entropy_weight=0.05, kl_penalty=0.3)


def random_experience(distribution, dist_inputs, rng):
    rows = len(dist_inputs)
    action = distribution.sample(dist_inputs, distribution.noise(rng, rows)).astype(float)
    return Experience(
        action=action,
        log_prob=distribution.terms(dist_inputs, action).log_prob,
        value=rng.normal(size=rows),
        advantage=rng.normal(size=rows),
        value_target=rng.normal(size=rows),
        dist_inputs=dist_inputs,
    )


def torch_distributions(dist_inputs, parts):
    columns = dist_inputs.split([part.input_size for part in parts], dim=1)
    return [part.distribution(inputs) for part, inputs in zip(parts, columns, strict=True)]


def torch_value_loss(values, old, settings):
    loss = (values - old.value_target) ** 2
    if settings.value_clip:
        clipped = old.value + (values - old.value).clamp(-settings.value_clip, settings.value_clip)
        loss = torch.maximum(loss, (clipped - old.value_target) ** 2)
    if settings.value_loss_cap:
        loss = loss.clamp(max=settings.value_loss_cap)
    return loss


def torch_loss(dist_inputs, values, experience, parts, settings):
    """Return the loss as the paper writes it, and the mean of each term."""
    columns = dataclasses.asdict(experience)
    old = Experience(**{name: torch.tensor(column) for name, column in columns.items() if column is not None})
    new_distributions = torch_distributions(dist_inputs, parts)
    old_distributions = torch_distributions(old.dist_inputs, parts)
    actions = old.action.split([part.action_size for part in parts], dim=1)

    log_prob = sum(new.log_prob(action).sum(1) for new, action in zip(new_distributions, actions, strict=True))
    ratio = (log_prob - old.log_prob).exp()
    clipped_ratio = ratio.clamp(1 - SCHEDULED.clip, 1 + SCHEDULED.clip)
    policy_loss = -torch.minimum(ratio * old.advantage, clipped_ratio * old.advantage)
    value_loss = torch_value_loss(values, old, settings)
    entropy = sum(new.entropy().sum(1) for new in new_distributions)
    kl = sum(kl_divergence(*pair).sum(1) for pair in zip(old_distributions, new_distributions, strict=True))

    loss = policy_loss + settings.value_weight * value_loss - SCHEDULED.entropy_weight * entropy
    loss += SCHEDULED.kl_penalty * kl
    terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
    return loss.mean(), {name: term.mean().item() for name, term in terms.items()}


@pytest.mark.parametrize("name", ACTIONS)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("changes", [{}, {"value_clip": 0.3}, {"value_loss_cap": 0.8}])
def test_the_loss_and_its_gradient_equal_autograd(name, masked, changes):
    space, parts = ACTIONS[name]
    distribution = ActionDistribution(space)
    settings = PPOConfig(**changes)
    rng = np.random.default_rng(0)
    rows = 64
    logit_count = sum(part.count for part in parts if isinstance(part, Choice))
    legal = np.ones((rows, logit_count), bool)
    if masked and logit_count:
        legal[::2, 0] = False
    old_inputs = rng.normal(size=(rows, distribution.input_size))
    inputs = old_inputs + 0.3 * rng.normal(size=old_inputs.shape)
    masked_inputs = distribution.mask(inputs, legal)
    values = rng.normal(size=rows)
    old = random_experience(distribution, distribution.mask(old_inputs, legal), rng)

    ours = PPOLoss(distribution, settings, SCHEDULED).gradients(masked_inputs, values, old, with_stats=True)

    torch_inputs = torch.tensor(inputs, requires_grad=True)
    torch_values = torch.tensor(values, requires_grad=True)
    torch_masked_inputs = torch.where(torch.tensor(masked_inputs == inputs), torch_inputs, -1e9)
    loss, expected_stats = torch_loss(torch_masked_inputs, torch_values, old, parts, settings)
    loss.backward()
    assert 0 < ours.stats["clip_fraction"] < 1
    assert {key: ours.stats[key] for key in expected_stats} == pytest.approx(expected_stats)
    np.testing.assert_allclose(ours.d_dist_inputs, torch_inputs.grad, atol=1e-10)
    np.testing.assert_allclose(ours.d_values, torch_values.grad, atol=1e-10)


def test_a_loss_in_pieces_equals_the_whole(monkeypatch):
    rng = np.random.default_rng(0)
    distribution = ActionDistribution(spaces.Discrete(5))
    loss = PPOLoss(distribution, PPOConfig(), SCHEDULED)
    old = random_experience(distribution, rng.normal(size=(7, 5)), rng)
    inputs = rng.normal(size=(7, 5))
    values = rng.normal(size=7)
    whole = loss.gradients(inputs, values, old, with_stats=True)
    monkeypatch.setattr("rollscope.batch.PIECE_NUMBERS", 15)
    monkeypatch.setattr("rollscope.learners.ppo.loss.PIECE_NUMBERS", 15)

    in_pieces = loss.gradients(inputs, values, old, with_stats=True)

    assert in_pieces.d_dist_inputs == pytest.approx(whole.d_dist_inputs)
    assert in_pieces.d_values == pytest.approx(whole.d_values)
    assert in_pieces.stats == pytest.approx(whole.stats)
