"""Every hand-derived gradient against autograd, and every recurrence against a plain sum."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal, kl_divergence

from rollscope.batch import Batch
from rollscope.config import ModelConfig, PPOConfig
from rollscope.evaluation import intervals
from rollscope.learners.ppo.advantages import gae
from rollscope.learners.ppo.loss import Minibatch, ScheduledValues, gradients
from rollscope.learners.ppo.minibatches import shuffled_sequences
from rollscope.learners.ppo.reward_scale import RewardScaler
from rollscope.networks import blas
from rollscope.networks.base import Sequences
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.mlp import MLP
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces
from rollscope.utils.running_stats import RunningMeanStd

BOX = spaces.Box(-1, 1, (2,))
# Each action space, and its heads for torch: a number of choices, or minus a Box's size.
ACTIONS = {
    "discrete": (spaces.Discrete(4), [4]),
    "box": (BOX, [-2]),
    "multi-discrete": (spaces.MultiDiscrete([3, 3, 2]), [3, 3, 2]),
    "multi-binary": (spaces.MultiBinary(2), [2, 2]),
    "mixed": (spaces.Tuple([spaces.Discrete(3), BOX, spaces.Dict(a=spaces.Discrete(2))]), [3, -2, 2]),
}


def torch_heads(inputs, heads):
    parts = inputs.split([head if head > 0 else -2 * head for head in heads], dim=1)
    return [
        Categorical(logits=part[:, None]) if head > 0 else Normal(part[:, :-head], part[:, -head:].exp())
        for head, part in zip(heads, parts, strict=True)
    ]


def torch_loss(inputs, values, old, heads, rates, config):
    old = Minibatch(*(torch.tensor(column) for column in old))
    now, before = torch_heads(inputs, heads), torch_heads(old.dist_inputs, heads)
    actions = old.action.split([1 if head > 0 else -head for head in heads], dim=1)
    ratio = (sum(d.log_prob(a).sum(1) for d, a in zip(now, actions, strict=True)) - old.log_prob).exp()
    policy = -torch.minimum(ratio * old.advantage, ratio.clamp(1 - rates.clip, 1 + rates.clip) * old.advantage)
    value = (values - old.target) ** 2
    if config.value_clip:
        clipped = old.value + (values - old.value).clamp(-config.value_clip, config.value_clip)
        value = torch.maximum(value, (clipped - old.target) ** 2)
    if config.value_loss_cap:
        value = value.clamp(max=config.value_loss_cap)
    entropy = sum(d.entropy().sum(1) for d in now)
    kl = sum(kl_divergence(b, d).sum(1) for b, d in zip(before, now, strict=True))
    figures = {"policy_loss": policy, "value_loss": value, "entropy": entropy, "kl": kl}
    loss = policy + config.value_weight * value - rates.entropy * entropy + rates.kl_penalty * kl
    return loss.mean(), {name: each.mean().item() for name, each in figures.items()}


@pytest.mark.parametrize("name", ACTIONS)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("settings", [{}, {"value_clip": 0.3}, {"value_loss_cap": 0.8}])
def test_the_loss_and_its_gradient_equal_autograd(name, masked, settings):
    (space, heads), rng, rows = ACTIONS[name], np.random.default_rng(0), 64
    distribution, config, rates = ActionDistribution(space), PPOConfig(**settings), ScheduledValues(0, 0.2, 0.05, 0.3)
    before = rng.normal(size=(rows, distribution.input_size))
    inputs = before + 0.3 * rng.normal(size=before.shape)
    legal = np.ones((rows, sum(head for head in heads if head > 0)), bool)
    if masked and legal.size:
        legal[::2, 0] = False
    before, masked_inputs = distribution.mask(before, legal), distribution.mask(inputs, legal)
    action = distribution.sample(before, distribution.noise(rng, rows)).astype(float)
    values, *columns = rng.normal(size=(4, rows))
    old = Minibatch(action, distribution.terms(before, action).log_prob, *columns, before)

    d_inputs, d_values, figures = gradients(distribution, masked_inputs, values, old, rates, config, report=True)

    leaf, value_leaf = torch.tensor(inputs, requires_grad=True), torch.tensor(values, requires_grad=True)
    masked_leaf = torch.where(torch.tensor(masked_inputs == inputs), leaf, -1e9)
    loss, expected = torch_loss(masked_leaf, value_leaf, old, heads, rates, config)
    loss.backward()
    assert 0 < figures["clip_fraction"] < 1
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    np.testing.assert_allclose(d_inputs, leaf.grad, atol=1e-10)
    np.testing.assert_allclose(d_values, value_leaf.grad, atol=1e-10)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden": []},
        {"hidden": [5, 7, 3], "activation": "relu"},
        {"share_layers": True},
        {"state_dependent_std": True},
    ],
)
def test_the_mlp_takes_the_same_steps_as_autograd_with_adam(settings):
    config, rng = ModelConfig(**settings), np.random.default_rng(1)
    network = MLP(3, ActionDistribution(BOX), config, seed=0)
    weights = {name: torch.tensor(each, requires_grad=True) for name, each in network.weights().items()}
    optimizer = torch.optim.Adam(weights.values(), lr=0.01, eps=1e-5)

    def run(x, tower):
        for index in range(len(config.hidden)):
            layer = f"{'shared' if config.share_layers else tower}.{index}"
            x = getattr(torch, config.activation)(x @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
        return x @ weights[f"{tower}_head.weight"].T + weights[f"{tower}_head.bias"]

    for rows in (9, 9, 4, 1, 256):
        x, d_inputs, d_values = (rng.normal(size=shape).astype("f") for shape in ((rows, 3), (rows, 4), rows))
        inputs, values = run(torch.tensor(x), "policy"), run(torch.tensor(x), "value")[:, 0]
        obs = {"vector": x}
        for outputs in ((network.act(obs, None)[0], network.predict(obs, None)[0]), network.forward(obs, None)):
            np.testing.assert_allclose(outputs[0], inputs.detach(), atol=1e-5)
            np.testing.assert_allclose(outputs[1], values.detach(), atol=1e-5)
        optimizer.zero_grad()
        torch.autograd.backward([inputs, values], [torch.tensor(d_inputs), torch.tensor(d_values)])
        weights["policy_head.weight"].grad[2:] *= config.state_dependent_std
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), 0.5)
        network.backward(d_inputs, d_values)
        for name, gradient in network._named(network._gradient).items():
            np.testing.assert_allclose(gradient * min(1, 0.5 / norm.item()), weights[name].grad, atol=1e-5)
        optimizer.step()
        assert network.step(0.01, 0.5, 1e-5) == pytest.approx(norm.item(), rel=1e-4)
    for name, each in network.weights().items():
        np.testing.assert_allclose(each, weights[name].detach(), atol=1e-4)


@pytest.mark.parametrize(("transposed", "blocks"), [(False, 2), (True, 4)])
def test_a_product_in_blocks_equals_the_whole(monkeypatch, transposed, blocks):
    monkeypatch.setattr(blas, "_has_small_kernels", lambda: True)
    layer, gradient, weights = (np.zeros(shape, "f") for shape in ((2, 65, 256), (2, 65, 256), (2, 64, 65)))
    left, right, out = (gradient[:, :-1], layer.mT, weights) if transposed else (weights, layer, gradient[:, :-1])
    multiply = blas.product(left, right, out)
    for each in (left, right):
        each[:] = np.random.default_rng(0).integers(-3, 4, each.shape)

    multiply()

    assert blas._blocks(left, right) == blocks
    assert np.array_equal(out, np.einsum("tik,tkj->tij", left, right))


def test_a_pickled_mlp_acts_and_learns_as_its_original():
    rng = np.random.default_rng(0)
    original = MLP(3, ActionDistribution(BOX), ModelConfig(), seed=0)

    def learn(network, x):
        network.backward(*network.forward({"vector": x}, None))
        network.step(0.01, None, 1e-5)
        return network.act({"vector": x}, None).dist_inputs

    first, second = rng.normal(size=(2, 5, 3)).astype("f")
    learn(original, first)
    twin = pickle.loads(pickle.dumps(original))

    assert np.array_equal(learn(twin, second), learn(original, second))


def test_threads_can_share_an_mlp():
    network = MLP(3, ActionDistribution(BOX), ModelConfig(), seed=0)
    batches = np.random.default_rng(0).normal(size=(400, 200, 3)).astype("f")

    def act(x):
        return network.act({"vector": x}, None).dist_inputs

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(act, batches)), list(map(act, batches)))


def test_an_lstm_gives_the_same_outputs_step_by_step_as_in_padded_sequences():
    network = ActorCriticPolicy(Spaces(BOX, spaces.Discrete(3)), ModelConfig(recurrent=True, memory=5)).network
    rng, filled = np.random.default_rng(0), np.array([[1, 1, 1], [1, 0, 0], [1, 1, 0]], bool)
    x, start = rng.normal(size=(6, 2)).astype("f"), rng.normal(size=(3, 20)).astype("f")
    stepped = []
    for state, rows in zip(start[:, None], ([0, 1, 2], [3], [4, 5]), strict=True):
        for row in rows:
            _, value, state = network.act({"vector": x[[row]]}, state)
            stepped.append(value[0])

    _, values = network.forward({"vector": x}, Sequences(start, filled))

    np.testing.assert_allclose(values, stepped, atol=1e-5)


def test_samples_follow_the_softmax_and_the_normal():
    distribution, rows = ActionDistribution(spaces.Tuple([spaces.Discrete(3), spaces.Box(-9, 9, (1,))])), 40_000
    inputs = np.tile(np.float32([*np.log([0.2, 0.3, 0.5]), 2.0, np.log(3.0)]), (rows, 1))

    actions = distribution.sample(inputs, distribution.noise(np.random.default_rng(0), rows))

    assert np.bincount(actions[:, 0].astype(int)) / rows == pytest.approx([0.2, 0.3, 0.5], abs=0.01)
    assert scipy.stats.kstest(actions[:, 1], "norm", (2.0, 3.0)).pvalue > 0.01


@pytest.mark.parametrize(("legal", "entropy"), [([7, 4321], np.log(2)), ([7], 0.0)])
def test_a_mask_over_5000_actions_gives_exact_probabilities_and_finite_gradients(legal, entropy):
    distribution = ActionDistribution(spaces.Discrete(5000))
    inputs = distribution.mask(np.zeros((1, 5000), "f"), np.isin(np.arange(5000), legal)[None])

    terms = distribution.terms(inputs, np.float32([[7]]), inputs)

    assert np.exp(terms.log_prob) == pytest.approx(1 / len(legal))
    assert terms.entropy() == pytest.approx(entropy)
    assert np.isfinite(terms.backward(np.ones(1), 1.0, 1.0)).all()


def make_batch(lives, rng):
    """Lives of (length, end), with their rows scattered."""
    total = sum(length + 1 for length, _ in lives)
    chains = np.split(rng.permutation(total), np.cumsum([length + 1 for length, _ in lives])[:-1])
    rows, empty = np.concatenate([chain[:-1] for chain in chains]), np.zeros((total, 0))
    end = np.concatenate([[0] * (length - 1) + [end] for length, end in lives])
    life, unedited = np.repeat(range(len(lives)), [length for length, _ in lives]), np.full(len(rows), np.nan)
    successor, reward = np.concatenate([chain[1:] for chain in chains]), rng.normal(size=len(rows))
    by_row = ({}, empty, empty, rng.normal(size=total), np.arange(total)[:, None], None)
    return Batch(*by_row, rows, successor, reward, end, life, unedited, unedited)


LIVES = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 2)), min_size=1, max_size=6)


@given(LIVES, st.floats(0, 1), st.floats(0, 1))
def test_gae_equals_a_brute_force_sum(lives, gamma, decay):
    batch = make_batch(lives, np.random.default_rng(0))
    future = [0.0 if end == 1 else batch.value[row] for row, end in zip(batch.successor, batch.end, strict=True)]
    errors = batch.reward / 2.0 + gamma * np.array(future) - batch.value[batch.rows]
    expected = [
        sum((gamma * decay) ** (j - i) * errors[j] for j in range(i, len(batch)) if batch.life[j] == batch.life[i])
        for i in range(len(batch))
    ]

    advantages, targets = gae(batch, 2.0, gamma=gamma, gae_lambda=decay)

    np.testing.assert_allclose(advantages, expected, atol=1e-9)
    np.testing.assert_allclose(targets, expected + batch.value[batch.rows], atol=1e-9)


@given(LIVES, st.integers(1, 30), st.integers(1, 8))
def test_sequences_cover_every_transition_once_and_never_cross_lives(lives, size, length):
    batch = make_batch(lives, np.random.default_rng(0))

    epoch = shuffled_sequences(batch, size, length, np.random.default_rng(1))

    assert sorted(np.concatenate([epoch.order[part] for part, _ in epoch.parts])) == list(range(len(batch)))
    for part, (state, filled) in epoch.parts:
        for start, places in zip(state, np.split(epoch.order[part], filled.sum(1).cumsum()[:-1]), strict=True):
            assert len(places) <= length and len(set(batch.life[places])) == 1 and (np.diff(places) == 1).all()
            assert start == batch.rows[places[0]]


def test_the_reward_scale_is_the_deviation_of_discounted_returns_across_cuts():
    rng, scaler, running, seen = np.random.default_rng(0), RewardScaler(0.9), {}, []
    for lives in ([(7, 0), (3, 1)], [(5, 2), (4, 0)], [(2, 0), (6, 1)]):
        batch = make_batch(lives, rng)
        for life, reward, end in zip(batch.life, batch.reward, batch.end, strict=True):
            seen.append(0.9 * running.get(life, 0.0) + reward)
            running[life] = 0.0 if end else seen[-1]

        assert scaler.update(batch) == pytest.approx(np.std(seen))


def test_moments_merged_in_parts_equal_those_of_the_whole():
    rows, moments = np.random.default_rng(0).normal(1e6, 2, (100, 3)), RunningMeanStd((3,))
    for part in np.split(rows, [1, 1, 30]):
        moments.update(part)

    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)], rtol=1e-9)


@pytest.mark.parametrize("count", [2, 3, 4, 11, 200])
def test_intervals_equal_scipys(count):
    ours, theirs = np.random.default_rng(count).normal([[1], [0]], [[1], [3]], (2, count)).tolist()

    paired, unpaired = intervals.paired(ours, theirs, False), intervals.unpaired(ours, theirs)

    expected = scipy.stats.ttest_rel(ours, theirs).confidence_interval()
    assert (paired["ci_low"], paired["ci_high"]) == pytest.approx(expected)
    welch = scipy.stats.ttest_ind(ours, theirs, equal_var=False)
    reach = scipy.stats.t.ppf(0.975, int(welch.df)) * abs(unpaired["diff"] / welch.statistic)
    assert unpaired["ci_high"] - unpaired["diff"] == pytest.approx(reach)


def test_a_tie_counts_half_a_win():
    assert intervals.paired([1, 2, 3, 4], [0, 0, 3, 9], False)["win_rate"] == 0.625
    assert intervals.paired([1, 2, 3, 4], [0, 0, 3, 9], True)["win_rate"] == 0.375
