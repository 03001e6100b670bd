"""Learning does not depend on a feature's unit, offset or dtype, and exploration starts inside the bounds."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, TWO, Collect, Counter, Walk, config, train, vector

import rollscope as rs
from rollscope.config import ModelConfig
from rollscope.networks.normalizer import RobustNormalizer
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import ActionCodec, Spaces


class Cue(gymnasium.Env):
    """Shows `offset + unit * cue`, and pays for repeating the cue."""

    action_space = TWO

    def __init__(self, offset, unit, dtype):
        self.offset, self.unit, self.dtype = offset, unit, dtype
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.obs = np.array([self.offset + self.unit * self.cue], self.dtype)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.cue), True, False, {}


@pytest.mark.parametrize(
    ("offset", "unit", "dtype"),
    [
        (0, 1, "float32"),
        (0, 1e-6, "float32"),
        (0, 1e-12, "float32"),
        (1e9, 1e9, "float32"),
        (1.7e9, 10, "float64"),
        (1_700_000_000_000, 1, "int64"),
        (1_700_000_000, 1, "int32"),
    ],
)
def test_the_first_batch_is_learnt_from_in_any_unit(offset, unit, dtype):
    arguments = {"offset": offset, "unit": unit, "dtype": dtype}
    settings = config(Cue, steps=256, env_config=arguments, model={}, ppo={"epochs": 10})

    train(settings)

    observations = [np.array([offset + unit * cue], dtype) for cue in (0, 1)]
    assert rs.load_policy("run").actor().batch(observations) == [0, 1]


def test_hooks_see_a_float64_observation_whole():
    seen = Collect()

    train(config(Cue, seen, steps=20, env_config={"offset": 1.7e9, "unit": 0.001, "dtype": "float64"}))

    assert set(seen.batches[0].obs[:, 0]) == {1.7e9, 1.7e9 + 0.001}


def test_a_float64_number_beyond_float32_is_refused():
    with pytest.raises(rs.EnvError, match="beyond float32"):
        train(config(Cue, env_config={"offset": 1e200, "unit": 1, "dtype": "float64"}))


def normalizer(features):
    return RobustNormalizer(np.ones(features, bool), np.zeros(features, bool), np.float64)


def test_the_normaliser_gives_standard_scores_in_any_unit():
    scores = np.random.default_rng(0).normal(size=(300, 1))
    rows, fitted = scores * [1e-9, 1, 1e9, 1] + [0, 0, 0, 1e9], normalizer(4)

    for batch in np.split(rows, 3):
        fitted.update(np.split(batch, 2))

    expected = (scores - scores.mean()) / scores.std()
    np.testing.assert_allclose(fitted.apply(rows), np.tile(expected, 4), atol=1e-5)


@pytest.mark.parametrize("constant", [0.0, 0.1, 0.5, 1e9 / 3])
def test_a_feature_that_never_varied_changes_no_output_when_it_moves(constant):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    policy = ActorCriticPolicy(Spaces(space, TWO), ModelConfig())
    for size in (7, 100, 33):
        policy.observe(policy.observations.encode([[each, constant] for each in range(size)]), np.arange(size))

    stored = policy.observations.encode([[5, constant], [5, constant + 0.001], [5, -1e6], [6, constant]])

    first, nudged, moved, other = policy.prepare(stored)["vector"].tolist()
    assert first == nudged == moved != other


def test_a_feature_that_starts_to_vary_in_mid_run_is_faded_in():
    fitted, sizes = normalizer(1), []
    for _ in range(100):
        fitted.update([np.full((50, 1), 0.5)])

    for _ in range(20):
        fitted.update([np.full((50, 1), 0.501)])
        sizes.append(fitted.apply(np.array([[0.501]]))[0, 0])

    # Its plain standard score would start at 10.
    assert sizes[0] < 0.11 and 0.9 < sizes[-1] <= max(sizes) < 1


@pytest.mark.parametrize(("far_rows", "deviation"), [(1, 1.05), (1000, 3e5)])
def test_one_wild_reading_does_not_flatten_a_feature_but_a_real_move_is_followed(far_rows, deviation):
    rng, fitted = np.random.default_rng(0), normalizer(1)
    fitted.update([rng.normal(size=(9000, 1))])
    rows = rng.normal(size=(1000, 1))
    rows[:far_rows] = 1e6

    fitted.update([rows])

    assert 1 / fitted.gain[0] == pytest.approx(deviation, rel=0.03)


def test_the_first_update_starts_from_ratios_of_one_though_the_inputs_are_rescaled():
    model, ppo = {"recurrent": True, "memory": 4, "sequence_length": 4}, {"lr": 0.0}
    with rs.Trainer(config(Walk, envs=3, steps=50, env_config={"centre": 1e3}, model=model, ppo=ppo)) as trainer:
        trainer.set_weights("default", {"policy_head.weight": 300 * trainer.get_weights()["policy_head.weight"]})

        assert trainer.train()["learn/default/kl"] < 1e-8


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(300, np.inf, "f"), (-np.inf, -300, "f"), (0, np.inf, "f"), (1e9, np.inf, "f"), (50, np.inf, np.int64)],
)
def test_an_action_with_one_bound_starts_inside_it(low, high, dtype):
    class Oven(Counter):
        action_space = spaces.Box(low, high, (1,), dtype)

    seen = Collect()
    train(config(Oven, seen, steps=200))

    sent = seen.batches[0].actions[:, 0]
    assert ((low <= sent) & (sent <= high)).all() and ((low < sent) & (sent < high)).mean() > 0.6


def test_only_a_lone_bound_near_or_past_zero_moves_an_action():
    space = spaces.Box(vector(300, -np.inf, -1000, -np.inf, 2), vector(np.inf, 0, np.inf, np.inf, 4))

    assert ActionCodec(space).to_sent(np.zeros((1, 5))).tolist() == [[301, -1, 0, 0, 3]]
    assert ActionCodec(space, shift=False).to_sent(np.zeros((1, 5))).tolist() == [[300, 0, 0, 0, 3]]


def test_the_deviation_of_box_actions_is_logged():
    pushing = type("Pushing", (Counter,), {"action_space": spaces.Tuple([TWO, BOX])})

    result = train(config(pushing, model={"log_std": -1.5}))[0]

    assert result["learn/default/action_std"] == pytest.approx(np.exp(-1.5))
    assert "learn/default/action_std" not in train(config(Counter, run_dir="choices"))[0]
