"""Edits, assigned rates, schedules and seeds: what changes learning in RLlib changes it here."""

import numpy as np
import pytest
import torch
from rllib.kit import Pair, Steps, small, train
from torch import nn

import rollscope as rs
from rollscope.rllib import DefaultCallbacks, NotSupportedError, TorchModelV2


class Witness(TorchModelV2, nn.Module):
    """Keeps what its loss is given."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.head = nn.Linear(1, num_outputs)

    def forward(self, input_dict, state, seq_lens):
        self.outputs = self.head(input_dict["obs"] / 100)
        return self.outputs, state

    def value_function(self):
        return self.outputs[:, 0]

    def custom_loss(self, policy_loss, loss_inputs):
        self.given = loss_inputs
        return [each + nn.functional.cross_entropy(self.outputs, loss_inputs["actions"]) for each in policy_loss]


def given_to_the_loss(callbacks, *names):
    algorithm = train(small(Steps, callbacks, new=False, batch=4).training(model={"custom_model": Witness}))[0]
    given = algorithm.get_policy().model.given
    return sorted(torch.stack([given[name].flatten().float() for name in names], dim=1).tolist())


def editing(hook, argument, column):
    def edit(self, **given):
        given[argument][column][:] = given[argument][column] + 50

    return type("Edit", (DefaultCallbacks,), {hook: edit})


def test_a_custom_loss_gets_each_transitions_own_columns():
    rows = given_to_the_loss(None, "obs", "rewards", "new_obs", "dones")

    assert rows == [[0, 1, 1, 0], [0, 1, 1, 0], [1, 2, 2, 0], [2, 3, 3, 1]]


BATCH_HOOKS = [
    ("on_postprocess_trajectory", "postprocessed_batch"),
    ("on_sample_end", "samples"),
    ("on_learn_on_batch", "train_batch"),
]


@pytest.mark.parametrize(("hook", "argument"), BATCH_HOOKS)
def test_edited_observations_are_trained_on(hook, argument):
    assert given_to_the_loss(editing(hook, argument, "obs"), "obs", "rewards") == [[50, 1], [50, 1], [51, 2], [52, 3]]


@pytest.mark.parametrize(("hook", "argument"), BATCH_HOOKS)
def test_edited_actions_are_refused(hook, argument):
    with pytest.raises(NotSupportedError, match="editing a batch's 'actions'"):
        given_to_the_loss(editing(hook, argument, "actions"), "obs")


def stats(result):
    return result["info"]["learner"]["default_policy"]["learner_stats"]


def test_rates_that_are_assigned_to_a_policy_are_trained_with():
    algorithm = small(new=False, pay=100.0).build()
    policy = algorithm.get_policy()
    assert (policy.cur_lr, policy.entropy_coeff, policy.kl_coeff) == (5e-5, 0, 0.2)

    policy.cur_lr = 1e-6
    policy.entropy_coeff = 0.25
    policy.kl_coeff = 3.0
    policy.config["vf_clip_param"] = 0.5
    first = stats(algorithm.train())
    second = stats(algorithm.train())

    assert [first[key] for key in ("cur_lr", "entropy_coeff", "cur_kl_coeff", "vf_loss")] == [1e-6, 0.25, 3, 0.5]
    # The KL is far below its target, so its weight halves at each update.
    assert (second["entropy_coeff"], second["cur_kl_coeff"], policy.kl_coeff) == (0.25, 1.5, 0.75)
    algorithm.stop()


def test_changing_a_policys_gamma_is_refused():
    algorithm = small(new=False).build()
    algorithm.train()

    algorithm.get_policy().config["gamma"] = 0.5

    with pytest.raises(NotSupportedError, match=r"changing policy\.config\['gamma'\]"):
        algorithm.train()
    algorithm.stop()


@pytest.mark.parametrize(("env", "agent_steps"), [(Steps, 20), (Pair, 30)])
def test_the_old_stack_reads_schedules_at_the_agent_steps_before_the_batch(env, agent_steps):
    results = train(small(env, new=False, batch=20).training(lr_schedule=[[0, 0.01], [100, 0]]), 3)[1]

    assert [stats(each)["cur_lr"] for each in results] == pytest.approx(0.01 - np.arange(3) * agent_steps / 10_000)


class Seeds(Steps):
    seeds = ()

    def reset(self, *, seed=None, options=None):
        self.seeds += (seed,)
        return super().reset()


@pytest.mark.parametrize("seed", [None, 5])
def test_only_the_first_reset_is_seeded_and_only_by_the_configs_seed(seed):
    algorithm = small(Seeds, new=False).debugging(seed=seed).build()
    algorithm.train()

    assert algorithm.env_runner.env.seeds == ((None, None) if seed is None else (seed, None, None))
    algorithm.stop()


@pytest.mark.slow
def test_an_env_that_is_restarted_says_why():
    class Fragile(Steps):
        def step(self, action):
            assert self.context.recreated_worker, "first try"
            return super().step(action)

    rebuilt = []
    told = type(
        "Told", (DefaultCallbacks,), {"on_workers_recreated": lambda _, worker_ids, **rest: rebuilt.extend(worker_ids)}
    )
    with pytest.warns(rs.RollscopeWarning, match="Worker 1 failed.*AssertionError: first try"):
        train(small(Fragile, told, new=False, workers=1).fault_tolerance(recreate_failed_workers=True))
    assert rebuilt == [1]
