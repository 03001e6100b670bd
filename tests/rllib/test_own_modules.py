"""A program's own RLModules: trained, recurrent, derived from the default one, and fixed."""

import numpy as np
import pytest
import torch
from rllib.kit import Pair, small, train
from rllib.own_modules import SIGNAL, THREE, AlwaysOne, Copy, Dense, MaskedCopy, Masking, Recall, Remembering
from toys import same_weights

from rollscope.rllib import (
    Algorithm,
    FlattenObservations,
    MultiRLModuleSpec,
    NotSupportedError,
    RLModule,
    RLModuleSpec,
)

MODULE_FOLDER = "learner_group/learner/rl_module/default_policy"


def with_module(env, module_class, workers=0, **spec):
    config = small(env, new=True, batch=256, workers=workers).env_runners(num_envs_per_env_runner=8)
    config.training(lr=0.02, minibatch_size=128, num_epochs=4, model={})
    model_config = {"width": 8, "fcnet_hiddens": [8], "max_seq_len": 3}
    return config.rl_module(rl_module_spec=RLModuleSpec(module_class, model_config=model_config, **spec))


@pytest.mark.parametrize(
    ("env", "module_class", "iterations"), [(Copy, Dense, 8), (MaskedCopy, Masking, 8), (Recall, Remembering, 20)]
)
def test_a_task_is_learnt(env, module_class, iterations):
    _, results = train(with_module(env, module_class), iterations)

    assert results[0]["env_runners"]["episode_return_mean"] < 0.7
    assert results[-1]["env_runners"]["episode_return_mean"] > 0.9


def test_workers_act_with_what_the_module_has_learnt():
    _, results = train(with_module(Copy, Dense, workers=1), 8)

    assert results[-1]["env_runners"]["episode_return_mean"] > 0.9


def test_the_programs_own_object_comes_back_from_a_checkpoint(tmp_path):
    algorithm = with_module(Copy, Dense).build()
    algorithm.train()
    algorithm.save_to_path(tmp_path / "saved")
    batch = {"obs": torch.eye(3)}
    logits = algorithm.get_module().forward_inference(batch)["action_dist_inputs"]
    algorithm.stop()

    restored = Algorithm.from_checkpoint(tmp_path / "saved")
    modules = [restored.get_module(), RLModule.from_checkpoint(tmp_path / "saved" / MODULE_FOLDER)]
    restored.stop()

    for module in modules:
        assert type(module) is Dense
        assert torch.equal(module.forward_inference(batch)["action_dist_inputs"], logits)


@pytest.mark.parametrize("module_class", [Dense, None])
def test_load_state_path_gives_the_first_weights(tmp_path, module_class):
    def config(**spec):
        settings = {"width": 8} if module_class else {"fcnet_hiddens": [8]}
        return small(Copy, new=True).rl_module(rl_module_spec=RLModuleSpec(module_class, model_config=settings, **spec))

    first = config().build()
    first.train()
    first.save_to_path(tmp_path / "saved")

    second = config(load_state_path=tmp_path / "saved" / MODULE_FOLDER).build()

    assert same_weights(second.get_module().get_state(), first.get_module().get_state())
    first.stop()
    second.stop()


def test_a_module_that_was_trained_by_itself_can_be_put_in():
    module = RLModuleSpec(Dense, SIGNAL, THREE, model_config={"width": 8}).build()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        logits = module.forward_train({"obs": torch.eye(3)})["action_dist_inputs"]
        torch.nn.functional.cross_entropy(logits, torch.arange(3)).backward()
        optimizer.step()
    algorithm = with_module(Copy, Dense).build()

    algorithm.get_module().set_state(module.get_state())

    assert algorithm.train()["env_runners"]["episode_return_mean"] > 0.95
    algorithm.stop()


def beside_a_fixed_module(fixed, to_train=("a",)):
    specs = MultiRLModuleSpec(rl_module_specs={"a": RLModuleSpec(), "b": RLModuleSpec(fixed)})
    config = small(Pair, new=True).rl_module(rl_module_spec=specs)
    return config.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, _: agent, policies_to_train=to_train)


def test_a_fixed_module_acts_and_is_not_trained():
    algorithm = beside_a_fixed_module(AlwaysOne).build()

    result = algorithm.train()

    taken = algorithm.env_runner.env.envs[0].unwrapped.taken
    algorithm.stop()
    assert {int(actions["b"]) for actions in taken if "b" in actions} == {1}
    assert "b" not in result["learners"]


def test_training_a_module_that_only_acts_is_refused():
    with pytest.raises(NotSupportedError, match="policies_to_train"):
        train(beside_a_fixed_module(AlwaysOne, to_train=None))


def test_a_connector_flattens_only_for_the_agents_that_it_names():
    shapes = set()

    class Watching(AlwaysOne):
        def _forward(self, batch, **kwargs):
            shapes.add(tuple(batch["obs"].shape[1:]))
            return super()._forward(batch)

    class Numbered(Pair):
        observation_space = THREE

        def reset(self, **options):
            return dict.fromkeys(super().reset(**options)[0], 0), {}

        def step(self, actions):
            obs, *rest = super().step(actions)
            return dict.fromkeys(obs, np.int64(1)), *rest

    for agent in "ab":
        config = beside_a_fixed_module(Watching).environment(Numbered)
        flatten = FlattenObservations(multi_agent=True, agent_ids={agent})
        shapes.clear()
        train(config.env_runners(env_to_module_connector=lambda *_, piece=flatten: piece))

        assert shapes == {(3,) if agent == "b" else ()}
