"""Inference by hand, through the two connector pipelines."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from rllib.kit import Pair, Steps, output_of, small
from rllib.test_connectors import Append, SeesCompany

from rollscope.errors import CheckpointError, ConfigError
from rollscope.rllib import (
    EnvToModulePipeline,
    FlattenObservations,
    FrameStackingEnvToModule,
    MeanStdFilter,
    ModuleToEnvPipeline,
    MultiAgentEpisode,
    PrevActionsPrevRewards,
    RLModule,
    RLModuleSpec,
    SingleAgentEpisode,
    TorchRLModule,
)
from rollscope.rllib.config import serialization

TO_MODULE = "saved/env_runner/env_to_module_connector"
TO_ENV = "saved/env_runner/module_to_env_connector"
MODULES = "saved/learner_group/learner/rl_module"


def saved_and_played(config):
    """Train, save, and return one episode that the algorithm plays greedily."""
    algorithm = config.build()
    algorithm.train()
    algorithm.save_to_path("saved")
    (episode,) = algorithm.env_runner.sample(num_episodes=1, explore=False)
    algorithm.stop()
    return episode


def loaded(module_path=f"{MODULES}/default_policy"):
    to_module = EnvToModulePipeline.from_checkpoint(TO_MODULE)
    return to_module, RLModule.from_checkpoint(module_path), ModuleToEnvPipeline.from_checkpoint(TO_ENV)


def parts_of(runner):
    return runner._env_to_module, runner.module, runner._module_to_env  # noqa: SLF001


def act(parts, episodes, explore=False):
    to_module, module, to_env = parts
    shared = {"rl_module": module, "episodes": episodes, "explore": explore, "shared_data": {}}
    return to_env(batch=module.forward_inference(to_module(**shared)), **shared)


def play(parts, env):
    episode = SingleAgentEpisode(observations=[env.reset()[0]])
    while not episode.is_done:
        outputs = act(parts, [episode])
        action = outputs.pop("actions")[0]
        obs, reward, terminated, truncated, _ = env.step(outputs.pop("actions_for_env")[0])
        extra = {name: column[0] for name, column in outputs.items()}
        episode.add_env_step(obs, action, reward, terminated=terminated, truncated=truncated, extra_model_outputs=extra)
    return episode


def assert_same_outputs(episode, expected):
    for name in ("action_dist_inputs", "action_logp"):
        given = episode.get_extra_model_outputs(name)
        np.testing.assert_allclose(given, expected.get_extra_model_outputs(name)[: len(expected)], rtol=1e-4, atol=1e-6)


class Linear(TorchRLModule):
    """Takes only flat rows."""

    def setup(self):
        self.layer = torch.nn.Linear(self.observation_space.shape[0], 3)

    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.layer(batch["obs"])[:, :2]}

    def compute_values(self, batch, embeddings=None):
        return self.layer(batch["obs"])[:, 2]


@pytest.mark.parametrize("module", ["built in", "recurrent", "own"])
@pytest.mark.parametrize(
    "make",
    [
        None,
        lambda env: [Append(4), FrameStackingEnvToModule(num_frames=2)],
        lambda env: [PrevActionsPrevRewards(n_prev_actions=2), FlattenObservations(), MeanStdFilter()],
    ],
)
def test_loaded_pipelines_give_the_outputs_that_sampling_did(make, module):
    config = small(new=True).env_runners(env_to_module_connector=make)
    if module == "recurrent":
        config.rl_module(model_config={"use_lstm": True, "lstm_cell_size": 4})
    if module == "own":
        config.rl_module(rl_module_spec=RLModuleSpec(module_class=Linear))
    expected = saved_and_played(config)

    episode = play(loaded(), Steps({}))

    assert_same_outputs(episode, expected)
    assert episode.get_actions() == list(expected.get_actions())
    assert episode.get_return() == 1 + 2 + 3


def test_the_env_gets_actions_within_its_bounds_and_exploring_varies_them():
    space = gymnasium.spaces.Box(10, 14, (2,))
    expected = saved_and_played(small(new=True, actions=space))
    parts = loaded()
    env = Steps({"actions": space})

    episode = play(parts, env)
    drawn = act(parts, [SingleAgentEpisode(observations=[np.zeros(1)]) for _ in range(20)], explore=True)

    np.testing.assert_allclose(env.taken, expected.get_actions(), rtol=1e-6)
    np.testing.assert_allclose(env.taken, 12 + 2 * np.array(episode.get_actions()), rtol=1e-6)
    assert len(np.unique(drawn["actions"])) == 40
    np.testing.assert_allclose(drawn["actions_for_env"], np.clip(12 + 2 * drawn["actions"], 10, 14), rtol=1e-6)


def test_a_module_may_return_its_actions_itself():
    saved_and_played(small(new=True))
    _, module, to_env = loaded()

    outputs = to_env(rl_module=module, batch={"actions": torch.tensor([1, 0])}, episodes=[SingleAgentEpisode()] * 2)

    assert {name: column.tolist() for name, column in outputs.items()} == {"actions": [1, 0], "actions_for_env": [1, 0]}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_runners_own_pipelines_act_as_it_does(workers):
    def by_hand_and_sampled(runner):
        episode = play(parts_of(runner), Steps({}))
        return episode, runner.sample(num_episodes=1, explore=False)[0]

    config = small(new=True, workers=workers).env_runners(env_to_module_connector=lambda env: Append(4))
    algorithm = config.build()

    (pair,) = algorithm.env_runner_group.foreach_env_runner(by_hand_and_sampled, local_env_runner=not workers)
    on_driver = play(parts_of(algorithm.env_runner), Steps({}))

    algorithm.stop()
    assert_same_outputs(*pair)
    assert_same_outputs(on_driver, pair[1])


def test_each_agent_of_a_built_episode_goes_to_its_module():
    def mapping(agent, *_):
        return f"module {agent}"

    config = small(Pair, new=True).env_runners(env_to_module_connector=lambda env: SeesCompany())
    expected = saved_and_played(config.multi_agent(policies={"module a", "module b"}, policy_mapping_fn=mapping))
    parts = loaded(MODULES)
    env = Pair()
    episode = MultiAgentEpisode(agent_to_module_mapping_fn=mapping)
    episode.add_env_reset(observations=env.reset()[0])

    while not episode.is_done:
        outputs = act(parts, [episode])
        (actions,) = outputs.pop("actions")
        obs, rewards, terminateds, _, _ = env.step(actions)
        extra = {agent: {name: column[0][agent] for name, column in outputs.items()} for agent in actions}
        episode.add_env_step(obs, actions, rewards, terminateds=terminateds, extra_model_outputs=extra)

    assert episode.get_return() == 4 * 1 + 2 * 2
    assert episode.get_rewards() == {"a": [1, 1, 1, 1], "b": [2, 2]}
    for agent in "ab":
        assert_same_outputs(episode.agent_episodes[agent], expected.agent_episodes[agent])
    with pytest.raises(ConfigError, match="agent_to_module_mapping_fn"):
        act(parts, [MultiAgentEpisode(observations=[env.reset()[0]])])


def test_a_built_episode_indexes_as_rllib_does():
    episode = SingleAgentEpisode(
        observations=[0, 1, 2, 3],
        actions=[1, 0, 1],
        rewards=[1.0, 2.0, 3.0],
        action_space=gymnasium.spaces.Discrete(2),
        len_lookback_buffer=1,
    )

    assert isinstance(episode, SingleAgentEpisode)
    assert (len(episode), episode.get_return()) == (2, 5.0)
    assert episode.get_observations() == [1, 2, 3]
    assert episode.get_rewards(-1, neg_index_as_lookback=True) == 1.0
    assert episode.get_rewards(slice(-5, None), fill=0.0) == [0, 0, 1, 2, 3]
    assert np.array(episode.get_actions([-4, -1], fill=0, one_hot_discrete=True)).tolist() == [[0, 0], [0, 1]]
    with pytest.raises(IndexError):
        episode.get_actions(2)


def test_a_connector_class_that_is_missing_is_named(monkeypatch):
    class Local(Append):
        pass

    saved_and_played(small(new=True).env_runners(env_to_module_connector=lambda env: Local(1)))
    monkeypatch.setattr(serialization, "_SEEN", {})

    with pytest.raises(CheckpointError, match="Local"):
        EnvToModulePipeline.from_checkpoint(TO_MODULE)


@pytest.mark.slow
def test_another_program_needs_neither_the_env_nor_the_connector_function():
    config = small(new=True).env_runners(env_to_module_connector=lambda env: FrameStackingEnvToModule(num_frames=3))
    saved_and_played(config.environment(lambda settings: Steps(settings)))
    Path("program.py").write_text(f"""
import json
import numpy as np
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

module = RLModule.from_checkpoint("{MODULES}/default_policy")
episode = SingleAgentEpisode()
episode.add_env_reset(np.array([5.0]))
episode.add_env_step(np.array([6.0]), 0, 0.0)
batch = EnvToModulePipeline.from_checkpoint("{TO_MODULE}")(episodes=[episode], rl_module=module)
logits = module.forward_inference(batch)["action_dist_inputs"]
print(json.dumps({{"obs": batch["obs"].tolist(), "shape": logits.shape}}))
""")

    assert output_of("program.py") == {"obs": [[0, 5, 6]], "shape": [1, 2]}
