"""An algorithm that is not PPO runs through the same trainer, loop and checkpoints, with no change to them."""

import numpy as np
import pytest
from toys import Counter, config, train, vector, weights_after

import rollscope as rs
from rollscope.batch import OutputSpec
from rollscope.learners import ALGORITHMS
from rollscope.learners.ppo.spec import PPOSpec
from rollscope.policies.base import PolicyOutput
from rollscope.policies.kinds import POLICY_CLASSES
from rollscope.policies.network import NetworkPolicy


class GreedyPolicy(NetworkPolicy):
    """Takes the action with the highest score, and keeps its lead over the other one with each row."""

    kind = "greedy"
    samples = False
    outputs = {"lead": OutputSpec(())}

    def choose(self, obs, mask, state, noise, lives):
        scores = self.network.act(self.prepare(obs), state).dist_inputs
        lead = np.abs(scores[:, 1] - scores[:, 0])
        return PolicyOutput(scores.argmax(axis=1)[:, None], {"lead": lead})


class RecordingLearner:
    """Keeps its batches, and counts their transitions."""

    def __init__(self):
        self.batches = []
        self.transitions = 0

    def add(self, batch, *, is_stale=False):
        self.batches.append(batch)

    def update(self, env_steps, seed):
        self.transitions += len(self.batches[-1])
        return {"transitions": self.transitions}

    def state(self):
        return {"transitions": np.array(self.transitions)}

    def load_state(self, state):
        self.transitions = int(state["transitions"])

    def buffer_bytes(self):
        return 0

    def buffer_state(self):
        return {}


@pytest.fixture
def learners(monkeypatch):
    """Put the algorithm in place, and return the learners that it makes."""
    made = []

    class GreedySpec:
        policy_kind = GreedyPolicy.kind
        advantage_fn = None

        def __init__(self, settings, policy_name):
            self.model = settings.model_for(policy_name)

        def make_policy(self, spaces, seed, device):
            return GreedyPolicy(spaces, self.model, seed, device)

        def make_learner(self, policy):
            made.append(RecordingLearner())
            return made[-1]

        def last_learning_step(self):
            return float("inf")

    # It borrows PPO's name, since `Config.algorithm` accepts only those that its type lists.
    monkeypatch.setitem(ALGORITHMS, "ppo", GreedySpec)
    monkeypatch.setitem(POLICY_CLASSES, GreedyPolicy.kind, GreedyPolicy)
    return made


def greedy_run(*callbacks, **settings):
    return config(Counter, *callbacks, model={"hidden": [], "normalize_obs": False}, **settings)


def train_with_known_scores():
    """Train once with the scores (2.5, observation), so that action 1 is taken from step 3 on."""
    with rs.Trainer(greedy_run()) as trainer:
        trainer.set_weights("default", {"policy_head.weight": [[0.0], [1.0]], "policy_head.bias": [2.5, 0.0]})
        trainer.train()


def test_its_batches_hold_the_column_that_its_policy_declares_and_none_of_ppos(learners):
    train_with_known_scores()

    [batch] = learners[0].batches
    assert list(batch.outputs) == ["lead"]
    assert batch.outputs["lead"][batch.rows].tolist() == [2.5, 1.5, 0.5, 0.5, 1.5] * 2
    assert batch.action[batch.rows, 0].tolist() == [0, 0, 0, 1, 1] * 2


def test_its_stats_are_the_only_learn_keys(learners):
    result = train(greedy_run(), 2)[-1]

    assert {key: result[key] for key in result if key.startswith("learn/")} == {"learn/default/transitions": 20}


def test_it_resumes_with_its_learners_state(learners):
    train(greedy_run(), 2)

    with rs.Trainer.resume(greedy_run()) as trainer:
        result = trainer.train()

    assert result["iteration"] == 3
    assert result["learn/default/transitions"] == 30


def test_its_policy_loads_without_a_learner(learners, monkeypatch):
    train_with_known_scores()
    monkeypatch.delitem(ALGORITHMS, "ppo")

    actor = rs.load_policy("run").actor()

    assert actor.batch([vector(2), vector(3)]) == [0, 1]


def test_it_is_evaluated(learners):
    result = train(greedy_run(evaluation={"every": 1, "episodes": 2}))[0]

    assert result["eval/return/mean"] == 1 + 2 + 3 + 4 + 5


def test_the_trainer_fits_its_normalizer(learners):
    weights = weights_after(config(Counter), 2)

    assert weights["normalizer.obs.count"] == 20
    assert weights["normalizer.obs.mean"] == pytest.approx([2.0])


def test_hooks_edit_its_rewards_and_see_no_values(learners):
    class Double(rs.Callback):
        def on_trajectory(self, trajectory):
            assert trajectory.values is None
            assert trajectory.log_probs is None
            trajectory.rewards *= 2

    train(greedy_run(Double()))

    assert learners[0].batches[0].reward.tolist() == [2, 4, 6, 8, 10] * 2


def test_a_saved_policy_of_an_unknown_kind_is_refused_by_name(learners, monkeypatch):
    train(greedy_run())
    monkeypatch.delitem(POLICY_CLASSES, GreedyPolicy.kind)

    with pytest.raises(rs.CheckpointError, match="of the kind 'greedy', which this release does not know"):
        rs.load_policy("run")


def test_ppo_refuses_to_take_over_its_policy(learners, monkeypatch):
    train(greedy_run())
    monkeypatch.setitem(ALGORITHMS, "ppo", PPOSpec)

    with (
        rs.Trainer(greedy_run(run_dir="ppo")) as trainer,
        pytest.raises(rs.CheckpointError, match="of the kind 'greedy', and this one 'actor_critic'"),
    ):
        trainer.load("run")
