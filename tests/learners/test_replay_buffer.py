"""What the replay buffer holds, and the n-step returns that it gives."""

import numpy as np
import pytest
import scipy.stats
from episode_scripts import plain_transitions, scripts
from gymnasium import spaces
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from off_policy import PUSH, learner_of, settings
from toys import Counter, OneLegal, Scripted, vector

import rollscope as rs
from rollscope.learners.off_policy.priorities import Priorities

GAMMA = 0.9


class PushScripted(Scripted):
    action_space = PUSH


def buffer_after(config, iterations):
    with rs.Trainer(config) as trainer:
        for _ in range(iterations):
            trainer.train()
        return learner_of(trainer).buffer


def targets_in(buffer, n_steps):
    """Return each transition's observation, n-step reward, discount and last observation."""
    rows = np.flatnonzero(buffer.gap[: len(buffer)])
    returns = buffer.returns(rows, n_steps, GAMMA)
    obs = buffer.obs["vector"][:, 0]
    return list(zip(obs[rows], returns.reward, returns.discount, obs[returns.last_row], strict=True))


def plain_targets(transitions, n_steps):
    by_life = {}
    for _, life, *transition in transitions:
        by_life.setdefault(life, []).append(transition)
    targets = []
    for steps in by_life.values():
        for start, (obs, *_) in enumerate(steps):
            window = steps[start : start + n_steps]
            reward = sum(GAMMA**delay * reward for delay, (_, reward, _, _) in enumerate(window))
            _, _, last_obs, terminated = window[-1]
            targets.append((obs, reward, 0.0 if terminated else GAMMA ** len(window), last_obs))
    return targets


def in_order(targets):
    return sorted(tuple(round(float(value), 3) for value in target) for target in targets)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No agent acted")
@hypothesis_settings(max_examples=80)
@given(scripts(), st.integers(1, 15), st.integers(1, 4), st.sampled_from(["sac", "dqn"]), st.none() | st.integers(1, 4))
def test_n_step_targets_equal_a_plain_calculation_however_agents_join_and_leave(
    tmp_path_factory, script, steps, n_steps, algorithm, fragment_steps
):
    env = PushScripted if algorithm == "sac" else Scripted
    config = settings(algorithm, env, steps=steps, env_config={"script": script}, run_dir=tmp_path_factory.mktemp("r"))
    transitions = plain_transitions(script, 4 * steps)

    buffer = buffer_after(config.replace(rollout={"fragment_steps": fragment_steps}), 4)

    np.testing.assert_allclose(
        in_order(targets_in(buffer, n_steps)), in_order(plain_targets(transitions, n_steps)), atol=2e-3
    )
    # Each observation is there once: one for each transition, and the first of each life.
    assert len(buffer) == len(transitions) + len({life for _, life, *_ in transitions})


@pytest.mark.parametrize("capacity", [2, 3, 7, 16, 40])
def test_a_full_buffer_holds_only_true_transitions(capacity):
    learning = {"buffer_steps": capacity}
    config = settings("dqn", Counter, steps=9, rollout={"envs": 2}, env_config={"length": 7}, learning=learning)

    targets = targets_in(buffer_after(config, 9), 3)

    assert len(targets) >= capacity // 2
    for obs, reward, discount, last_obs in targets:
        paid = range(int(obs) + 1, int(last_obs) + 1)
        assert 1 <= len(paid) <= 3
        assert reward == pytest.approx(sum(GAMMA**delay * step for delay, step in enumerate(paid)))
        assert discount == pytest.approx(0 if last_obs == 7 else GAMMA ** len(paid))


def test_an_episode_that_a_failed_env_broke_is_not_linked_to_the_next():
    class Breaks(Counter):
        def step(self, action):
            if self.t == 3 and not self.context.restarts:
                raise OSError("gone")
            return super().step(action)

    buffer = buffer_after(settings("dqn", Breaks, steps=3, rollout={"max_restarts": 1}), 2)

    assert [(obs, last_obs) for obs, _, _, last_obs in targets_in(buffer, 9)] == [(0, 3), (1, 3), (2, 3)] * 2


def test_a_last_row_that_allows_no_action_is_bootstrapped_from_all():
    class EndsWithNone(OneLegal):
        def step(self, action):
            *answer, info = super().step(action)
            return *answer, {"action_mask": np.zeros(5, np.int8)} if self.t == 50 else info

    buffer = buffer_after(settings("dqn", EndsWithNone, steps=50, env_config={"where": "info"}), 1)

    assert buffer.masks(np.arange(51)).sum(axis=1).tolist() == [1] * 50 + [5]


@pytest.mark.slow
def test_images_are_kept_as_bytes():
    class Camera(Counter):
        observation_space = spaces.Dict(view=spaces.Box(0, 255, (16, 16, 3), np.uint8), time=Counter.observation_space)

        def reset(self, **arguments):
            return {"view": np.zeros((16, 16, 3), np.uint8), "time": super().reset(**arguments)[0]}, {}

        def step(self, action):
            _, *rest = super().step(action)
            return {"view": np.full((16, 16, 3), self.t, np.uint8), "time": vector(self.t)}, *rest

    buffer = buffer_after(settings("dqn", Camera), 1)

    assert 16 * 16 * 3 < buffer.nbytes / buffer.capacity < 16 * 16 * 3 + 32


def test_uniform_draws_reach_every_transition_alike():
    buffer = buffer_after(settings("dqn", Counter, steps=20), 1)

    counts = np.bincount(buffer.draw(20_000, np.random.default_rng(0)), minlength=len(buffer))

    starts_transition = buffer.gap[: len(buffer)] > 0
    assert not counts[~starts_transition].any()
    assert scipy.stats.chisquare(counts[starts_transition]).pvalue > 0.01


def test_prioritised_draws_follow_the_priorities():
    values = np.array([0, 1, 0, 0, 0, 0, 0, 0, 2, 7, 0.0])
    priorities = Priorities(len(values))
    priorities.assign(np.arange(len(values)), values)

    counts = np.bincount(priorities.draw(20_000, np.random.default_rng(0)), minlength=len(values))

    assert not counts[values == 0].any()
    assert scipy.stats.chisquare(counts[values > 0], 2000 * values[values > 0]).pvalue > 0.01
