"""What a save leaves on disk, and what comes back from it."""

import csv
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from rllib.format_1 import Stubborn, own_policy
from rllib.kit import Pair, output_of, small, train

import rollscope as rs
from rollscope.rllib import Algorithm, MeanStdFilter, NotSupportedError, Policy, PolicySpec, RLModule, make_multi_agent
from rollscope.rllib.config import serialization


def head(algorithm):
    return algorithm.get_weights()["default_policy"]["value_head.bias"].tolist()


@pytest.mark.slow
def test_a_kill_at_any_point_of_a_save_leaves_one_whole_checkpoint(monkeypatch):
    algorithm = small(new=True).build()
    algorithm.train()
    algorithm.save_to_path("saved")
    Path("saved/notes.txt").write_text("mine")
    weights = {1: head(algorithm)}
    algorithm.train()
    weights[2] = head(algorithm)
    moments, numbers = [], itertools.count()

    def after_a_copy(change):
        def changing(*args, **kwargs):
            # This is what a kill would leave, since no clean-up runs on the copy.
            moments.append(shutil.copytree("saved", f"killed-{next(numbers)}"))
            return change(*args, **kwargs)

        return changing

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        algorithm.save_to_path("saved")

    iterations = []
    for folder in moments:
        algorithm.restore(folder)
        iterations.append(algorithm.iteration)
        assert head(algorithm) == weights[algorithm.iteration]
        algorithm.save_to_path(folder)
        assert sorted(os.listdir(folder)) == sorted(os.listdir("saved"))
    assert iterations == sorted(iterations) and set(iterations) == {1, 2}
    assert Path("saved/notes.txt").read_text() == "mine"
    algorithm.stop()


@pytest.mark.parametrize(
    ("new", "inner", "kind"),
    [(True, "learner_group/learner/rl_module/default_policy", RLModule), (False, "policies/default_policy", Policy)],
)
def test_rllibs_inner_folders_exist_and_load(new, inner, kind):
    folder = Path(train(small(new=new))[0].save_to_path("saved"), inner)

    assert folder.is_dir() and isinstance(kind.from_checkpoint(folder), kind)


def test_a_save_serves_programs_from_before_and_after_ray_2_7():
    algorithm = small().rollouts().build()
    algorithm.train()
    first = algorithm.save("saved")
    algorithm.train()

    second = algorithm.save("saved")

    assert Path(second.checkpoint.path) == Path("saved").resolve()
    assert isinstance(Policy.from_checkpoint("saved/policies/default_policy"), Policy)
    for path, iteration in ((str(first), 1), (str(second), 2), ("saved", 2)):
        algorithm.restore(path)
        assert algorithm.iteration == iteration
    algorithm.stop()


def test_the_log_folder_holds_the_config_and_a_csv():
    folder = Path(train(small().training(lr=0.25), 2)[0].logdir)

    with (folder / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))

    assert [(row["training_iteration"], row["env_runners/episode_return_mean"]) for row in rows] == [
        ("1", "6.0"),
        ("2", "6.0"),
    ]
    assert json.loads((folder / "params.json").read_text())["lr"] == 0.25
    assert pickle.loads((folder / "params.pkl").read_bytes())["lr"] == 0.25


def against(kind):
    policies = {"a": PolicySpec(), "b": PolicySpec(kind)}
    return small(Pair).multi_agent(policies=policies, policy_mapping_fn=own_policy, policies_to_train=["a"])


class Remembering(Stubborn):
    games = 0

    def get_state(self):
        return super().get_state() | {"games": self.games}

    def set_state(self, state):
        super().set_state(state)
        self.games = state["games"]


def test_a_hand_written_policys_large_weights_and_own_state_are_saved():
    algorithm = train(against(Remembering), 0)[0]
    algorithm.get_policy("b").set_state({"weights": {"choice": (np.arange(50_000), torch.ones(2))}, "games": 7})

    restored = Algorithm.from_checkpoint(algorithm.save_to_path("saved"))
    restored.stop()

    policy = restored.get_policy("b")
    assert policy.games == 7
    assert np.array_equal(policy.choice[0], np.arange(50_000)) and torch.equal(policy.choice[1], torch.ones(2))


@pytest.mark.slow
def test_weights_that_cannot_be_saved_are_refused():
    algorithm = train(against(Stubborn), 0)[0]
    algorithm.set_weights({"b": {"choice": object()}})

    with pytest.raises(NotSupportedError, match=r"saving weights\.weights\.choice of the policy 'b'"):
        algorithm.save_to_path("saved")


def test_training_does_not_go_on_without_the_callbacks_unless_told_to(monkeypatch):
    path = train(small(callbacks={"on_episode_end": lambda info: None}))[0].save_to_path("saved")
    # Another process has seen none of this one's code.
    monkeypatch.setattr(serialization, "_SEEN", {})

    lacking, told = Algorithm.from_checkpoint(path), Algorithm.from_checkpoint(path, callbacks=[])

    with pytest.raises(rs.ConfigError, match=r"callbacks=\[\]"):
        lacking.train()
    assert told.train()["training_iteration"] == 2
    lacking.stop()
    told.stop()


def test_a_policy_keeps_its_filter_where_the_connector_factory_is_missing(monkeypatch):
    algorithm = train(small(new=True).env_runners(env_to_module_connector=lambda env: MeanStdFilter()))[0]
    algorithm.save_to_path("saved")
    monkeypatch.setattr(serialization, "_SEEN", {})

    policies = algorithm.get_policy(), Policy.from_checkpoint("saved/policies/default_policy")

    before, after = (each.compute_single_action(np.array([2.0]))[2]["vf_preds"] for each in policies)
    assert before == after


@pytest.mark.slow
def test_an_env_from_make_multi_agent_trains_on_in_another_process():
    train(small(make_multi_agent("CartPole-v1"), num_agents=2))[0].save_to_path("saved")
    Path("program.py").write_text("""
import json
from ray.rllib.algorithms import Algorithm
result = Algorithm.from_checkpoint("saved").train()
print(json.dumps({"iteration": result["training_iteration"], "agent steps": result["agent_timesteps_total"]}))
""")

    assert output_of("program.py") == {"iteration": 2, "agent steps": 24}
