"""What must hold for every combination of settings."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from off_policy import PUSH
from pettingzoo import AECEnv
from toys import BOX, TWO, iterations, kept, lines, same_weights, vector

import rollscope as rs
from rollscope.inspector.inspection import Inspection
from rollscope.inspector.what_if import WhatIf
from rollscope.storage.finding import find_checkpoint

# A first part may end before the evaluation that ranks its checkpoints is due, and one of the games has only draws.
pytestmark = pytest.mark.filterwarnings("ignore:.*no evaluation has been due yet", "ignore:.*and so nobody won")


class Alone(gymnasium.Env):
    """Lasts 2 to 6 steps, by its seed. Step t pays t, and a thousandth more for action 1."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, int(self.np_random.integers(2, 7))
        return vector(0), {}

    def step(self, action):
        self.t += 1
        return vector(self.t), self.t + int(np.sum(action) > 0) / 1000, self.t == self.length, False, {}


class Together:
    """The same for two agents, which share each step's pay."""

    observation_spaces, action_spaces = dict.fromkeys("ab", BOX), dict.fromkeys("ab", TWO)

    def __init__(self):
        self.inner = Alone()

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys("ab", self.inner.reset(seed=seed)[0]), {}

    def step(self, actions):
        obs, reward, over, _, _ = self.inner.step(actions["a"])
        return dict.fromkeys("ab", obs), dict.fromkeys("ab", reward / 2), {"__all__": over}, {"__all__": False}, {}


class InTurns(AECEnv):
    """The same for two agents that take turns."""

    metadata, possible_agents = {}, ["a", "b"]

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return TWO

    def observe(self, agent):
        return vector(self.inner.t)

    def reset(self, seed=None, options=None):
        self.inner = Alone()
        self.inner.reset(seed=seed)
        self.agents, self.agent_selection, self.infos = ["a", "b"], "a", {"a": {}, "b": {}}
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        _, reward, over, _, _ = self.inner.step(action)
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: reward * (agent == mover) for agent in "ab"}
        self._accumulate_rewards()
        self.terminations, self.agent_selection = dict.fromkeys("ab", over), "ab"[self.inner.t % 2]


class AlonePushing(Alone):
    action_space = PUSH


class TogetherPushing(Together):
    action_spaces = dict.fromkeys("ab", PUSH)


class InTurnsPushing(InTurns):
    def action_space(self, agent):
        return PUSH


def vectorised():
    return gymnasium.vector.SyncVectorEnv([Alone] * 2)


def vectorised_pushing():
    return gymnasium.vector.SyncVectorEnv([AlonePushing] * 2)


VECTOR_ENVS = (vectorised, vectorised_pushing)
GAMES = (Together, TogetherPushing, InTurns, InTurnsPushing)


def choose_one(obs):
    return 1


def push_hard(obs):
    return vector(1.5)


class Batches(rs.Callback):
    def __init__(self):
        self.seen = []

    def on_learn_start(self, batch):
        columns = batch.obs.tolist(), batch.actions.tolist(), batch.rewards.tolist(), batch.terminated.tolist()
        self.seen.append(list(zip(*columns, strict=True)))


def run_in_parts(base, stops):
    """Train up to each stop in turn, with a resume between them. Returns the last weights and all batches."""
    batches = Batches()
    for part, stop in enumerate(stops):
        changed = base.replace(callbacks=[batches], stop={"iterations": stop})
        with rs.Trainer.resume(changed) if part else rs.Trainer(changed) as trainer:
            trainer.fit()
    return trainer.get_weights(), batches.seen


@st.composite
def runs(draw):
    rollout = {
        "fragment_steps": draw(st.none() | st.integers(2, 5)),
        "max_episode_steps": draw(st.none() | st.integers(2, 4)),
        "whole_episodes": draw(st.booleans()),
    }
    every = draw(st.integers(0, 2))
    best_by = draw(st.sampled_from([None, "train/return/mean", *(["eval/return/mean"] if every else [])]))
    algorithm = draw(st.sampled_from(["ppo", "sac", "dqn"]))
    if algorithm == "sac":
        env = draw(st.sampled_from([AlonePushing, TogetherPushing, InTurnsPushing, vectorised_pushing]))
    else:
        env = draw(st.sampled_from([Alone, Together, InTurns, vectorised]))
    if algorithm == "ppo":
        learning = {"epochs": 1}
    else:
        learning = {"minibatch": 8, "updates_per_step": 0.1, "warmup_steps": draw(st.sampled_from([0, 50]))}
        learning["buffer_steps"] = draw(st.sampled_from([70, 1000]))
    imitate = {"source": push_hard if algorithm == "sac" else choose_one, "steps": 40, "epochs": 1}
    return rs.Config(
        imitate=draw(st.sampled_from([{}, {}, imitate])),
        env=env,
        algorithm=algorithm,
        progress=False,
        model={"hidden": [8]},
        rollout={"envs": draw(st.integers(2, 4)), "batch_steps": draw(st.integers(28, 45)), **rollout},
        **{algorithm: learning},
        seed=draw(st.integers(0, 99)),
        evaluation={"every": every, "episodes": 2, "sample": True},
        checkpoint={"every": draw(st.integers(0, 3)), "keep": draw(st.integers(1, 2)), "best_by": best_by},
    )


STOPS = st.lists(st.integers(1, 4), max_size=2, unique=True).map(lambda stops: [*sorted(stops), 5])


def check_counts_and_returns(base, run):
    results, episodes = lines(f"{run}/metrics.jsonl"), lines(f"{run}/episodes.jsonl")
    for before, after in zip([{"env_steps": 0}, *results], results, strict=False):
        over = after["env_steps"] - before["env_steps"] - base.rollout.batch_steps
        if base.rollout.whole_episodes or base.env in VECTOR_ENVS:
            # No episode is over 6 steps long, and a vector env has two copies.
            assert 0 <= over < 6 * base.rollout.envs * (2 if base.env in VECTOR_ENVS else 1)
        else:
            assert over == 0
    for episode in episodes:
        assert int(episode["return"] + 1e-9) == sum(range(episode["length"] + 1))
        assert episode["length"] <= (base.rollout.max_episode_steps or 6)
    trained = [episode for episode in episodes if not episode["evaluation"]]
    if base.rollout.whole_episodes:
        assert sum(episode["length"] for episode in trained) == results[-1]["env_steps"]
    assert Counter(episode["iteration"] for episode in trained) == {
        result["iteration"]: result["train/return/count"] for result in results
    }
    assert len({episode["id"] for episode in episodes}) == len(episodes)


def age_of_sampling_weights(base, stops, iteration):
    """With overlap, weights are one update older, except in the first iteration after a start or a resume."""
    return 2 if base.rollout.overlap and iteration - 1 not in (0, *stops) else 1


def check_nothing_is_lost(base, run, stops):
    results, key, every = lines(f"{run}/metrics.jsonl"), base.checkpoint.best_by, base.evaluation.every
    assert iterations(run) == [1, 2, 3, 4, 5] and kept(run)[-1] == 5
    assert ["eval/return/mean" in result for result in results] == [bool(every) and i % every == 0 for i in range(1, 6)]
    if key is not None:
        if base.imitate.source is not None:
            # The clone is evaluated too, and so are the last weights of each part.
            results += lines(f"{run}/evaluations.jsonl")
        best = max(result[key] for result in results if key in result)
        earned_by = [result["iteration"] for result in results if result.get(key) == best]
        if key.startswith("train/"):
            earned_by = [iteration - age_of_sampling_weights(base, stops, iteration) for iteration in earned_by]
        assert find_checkpoint(run).iteration in earned_by


@pytest.mark.slow
@settings(max_examples=60)
@given(runs(), STOPS)
def test_counts_and_returns_are_exact_and_nothing_is_lost(base, stops):
    with tempfile.TemporaryDirectory() as folder:
        weights, _ = run_in_parts(base.replace(run_dir=f"{folder}/parts"), stops)

        check_counts_and_returns(base, f"{folder}/parts")
        check_nothing_is_lost(base, f"{folder}/parts", stops)
        if base.rollout.whole_episodes and base.env not in VECTOR_ENVS:
            assert same_weights(weights, run_in_parts(base.replace(run_dir=f"{folder}/whole"), [5])[0])


# Each example starts processes, which makes shrinking too slow.
@pytest.mark.slow
@settings(max_examples=6, phases=[Phase.generate])
@given(runs().filter(lambda base: base.env not in VECTOR_ENVS), STOPS, st.integers(1, 2))
def test_any_number_of_workers_gives_the_same_batches(base, stops, workers):
    with tempfile.TemporaryDirectory() as folder:
        weights, batches = run_in_parts(base.replace(run_dir=f"{folder}/none"), stops)
        shared = base.replace(run_dir=f"{folder}/some", rollout={"workers": workers})
        shared_weights, shared_batches = run_in_parts(shared, stops)

        assert shared_batches == batches
        for name, expected in weights.items():
            np.testing.assert_allclose(shared_weights[name], expected, atol=1e-4)
        check_counts_and_returns(base, f"{folder}/some")
        check_nothing_is_lost(base, f"{folder}/some", stops)


@st.composite
def runs_with_more_features(draw, may_overlap):
    base = draw(runs())
    changes = {"replay": {"keep": "all"}, "step_log": {"every": draw(st.integers(0, 1))}}
    if base.env in GAMES and draw(st.booleans()):
        changes["self_play"] = {"every": 1, "keep": 2}
    if may_overlap:
        changes["rollout"] = {"overlap": draw(st.sampled_from([True, True, False]))}
    return base.replace(**changes)


def check_episodes_can_be_inspected(run):
    episodes = [episode for episode in lines(f"{run}/episodes.jsonl") if episode["replayable"]]
    for episode in episodes[:: len(episodes) // 3 + 1]:
        inspection = Inspection(Path(run), episode["id"])
        real = inspection.real_course()
        unchanged = inspection.what_if_course(WhatIf(step=0, life=0, player="recording"))
        handed_over = inspection.what_if_course(WhatIf(step=1, life=1 % len(real["course"]["lives"])))

        assert real["source"] == "replay" and not any("no probabilities" in note for note in real["notes"])
        assert real["course"]["return"] == unchanged["return"] == pytest.approx(episode["return"])
        # Actions change a return only by thousandths.
        for other in (handed_over, inspection.baseline_course("random")):
            assert other["return"] == pytest.approx(episode["return"], abs=0.01)
            json.dumps(other, allow_nan=False)


def check_the_export_acts_as_the_policy(run):
    policy = rs.load_policy(run)
    observations = np.array([vector(step) for step in range(7)])

    [actions] = onnxruntime.InferenceSession(policy.to_onnx(run)).run(["action"], {"obs": observations})

    np.testing.assert_allclose(actions, policy.actor().batch(observations), atol=1e-4)


def check_the_tools_on(base, stops):
    with tempfile.TemporaryDirectory() as folder:
        run = f"{folder}/run"
        run_in_parts(base.replace(run_dir=run), stops)

        check_counts_and_returns(base, run)
        check_nothing_is_lost(base, run, stops)
        check_episodes_can_be_inspected(run)
        check_the_export_acts_as_the_policy(run)
        not_tested = rs.diagnose(run, budget=300, callbacks=[]).not_tested
        assert not [entry for entry in not_tested if "failed" in entry.reason or "opened" in entry.reason]


@pytest.mark.slow
@settings(max_examples=20, phases=[Phase.generate])
@given(runs_with_more_features(may_overlap=False), STOPS)
def test_any_run_can_be_inspected_exported_and_diagnosed(base, stops):
    check_the_tools_on(base, stops)


@pytest.mark.slow
@settings(max_examples=5, phases=[Phase.generate])
@given(runs_with_more_features(may_overlap=True), STOPS)
def test_so_can_a_run_that_samples_while_it_learns(base, stops):
    check_the_tools_on(base, stops)


@pytest.mark.slow
@settings(max_examples=3, phases=[Phase.generate])
@given(runs_with_more_features(may_overlap=True))
def test_a_sweeps_run_is_the_run_that_its_settings_give_alone(base):
    with tempfile.TemporaryDirectory() as folder:
        swept = base.replace(run_dir=f"{folder}/sweep", stop={"iterations": 5})
        (group,) = rs.sweep(swept, seeds=1, episodes=2).groups
        run_in_parts(base.replace(run_dir=f"{folder}/alone"), [5])

        assert same_weights(
            rs.load_policy(group.runs[0]).get_weights(), rs.load_policy(f"{folder}/alone").get_weights()
        )
