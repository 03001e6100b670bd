"""Workers and remote envs change where envs run, and nothing else."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import Counter, Walk, config, lines, train
from worker_checks import HookChecks, child_processes, living, run_with_hooks, slow

import rollscope as rs

TWO_WORKERS = {"workers": 2}
REMOTE = {"remote_envs": True}


@pytest.fixture(scope="module", params=[{}, slow(TWO_WORKERS), slow(REMOTE), slow(TWO_WORKERS | REMOTE)], ids=str)
def hooked_run(request, tmp_path_factory):
    before = child_processes()
    run = run_with_hooks(tmp_path_factory.mktemp("hooks") / "run", **request.param)
    assert not living(child_processes() - before)
    return run


class TestHooks(HookChecks):
    pass


def episodes_and_weights(workers):
    """Train and evaluate. The episodes leave out what must depend on the number of workers."""
    settings = config(Walk, envs=6, steps=100, rollout={"workers": workers}, run_dir=f"run{workers}")
    with rs.Trainer(settings.replace(evaluation={"every": 3, "sample": True})) as trainer:
        for _ in range(3):
            trainer.train()
    episodes = lines(f"run{workers}/episodes.jsonl")
    for episode in episodes:
        del episode["worker_index"]
        # Evaluation has one env for each worker.
        if episode["evaluation"]:
            del episode["env_index"]
    return episodes, trainer.get_weights()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [2, 3])
def test_workers_change_neither_the_episodes_nor_the_weights(workers):
    expected_episodes, expected_weights = episodes_and_weights(workers=0)

    episodes, weights = episodes_and_weights(workers)

    assert episodes == expected_episodes
    for name, expected in expected_weights.items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-5)


def test_no_two_episodes_share_a_seed():
    episodes, _ = episodes_and_weights(workers=0)

    assert len({episode["seed"] for episode in episodes}) == len(episodes)


@pytest.mark.slow
def test_merging_is_never_a_mean_of_means():
    class Uneven(rs.Callback):
        def on_env_created(self, context, metrics):
            metrics.log("x", [10] if context.worker_index == 1 else [0] * 9)
            metrics.log("total", 1 + context.worker_index, reduce="sum")

    (result,) = train(config(Counter, Uneven(), envs=2, rollout=TWO_WORKERS))

    assert (result["train/x/mean"], result["train/x/std"], result["train/total"]) == (1, 3, 5)


@pytest.mark.parametrize("rollout", [{}, slow(TWO_WORKERS), slow(REMOTE)], ids=str)
class TestForEachEnv:
    @pytest.fixture
    def trainer(self, rollout):
        with rs.Trainer(config(Counter, envs=3, steps=30, rollout=rollout)) as trainer:
            yield trainer

    def test_answers_come_by_env_index(self, trainer):
        assert trainer.for_each_env(lambda env: env.context["env_index"]) == [0, 1, 2]

    def test_a_change_to_the_envs_outlasts_a_function_that_fails(self, trainer):
        trainer.for_each_env(lambda env: setattr(env, "length", 2))

        with pytest.raises(ZeroDivisionError):
            trainer.for_each_env(lambda env: 1 / env.context.env_index)

        assert trainer.train()["train/length/max"] == 2


@pytest.mark.slow
def test_images_and_policies_that_appear_late_travel():
    class Late:
        def get_observation_space(self, agent):
            return spaces.Box(0, 255, (40, 40, 3), np.uint8)

        def get_action_space(self, agent):
            return spaces.Discrete(2)

        def reset(self, seed=None):
            return {"eye": np.full((40, 40, 3), seed % 251, np.uint8)}, {}

        def step(self, actions):
            return {}, {"eye": 1}, {"__all__": True}, {}, {}

    class Shades(rs.Callback):
        def on_learn_start(self, batch):
            self.learned_from = sorted(batch.obs.reshape(len(batch), -1).mean(1))

    shades = Shades()
    (result,) = train(config(Late, shades, envs=2, steps=40, rollout=TWO_WORKERS))

    assert shades.learned_from == sorted(record.seed % 251 for record in result.episodes)


@pytest.mark.slow
def test_a_run_saved_with_two_workers_resumes_with_none_and_with_three():
    train(config(Walk, envs=6, steps=72, rollout=TWO_WORKERS))
    for workers in (0, 3):
        with rs.Trainer.resume("run", rollout={"workers": workers}) as trainer:
            trainer.train()

    episodes = lines("run/episodes.jsonl")
    assert len({episode["seed"] for episode in episodes}) == len(episodes) == 36
    assert {episode["worker_index"] for episode in episodes if episode["iteration"] == 3} == {1, 2, 3}


@pytest.mark.slow
def test_every_open_env_has_its_own_index():
    class TakesPort(Counter):
        def __init__(self, context):
            super().__init__()
            self.port = Path(f"port-{context.env_index}")
            self.port.touch(exist_ok=False)

        def close(self):
            self.port.unlink()

    settings = config(TakesPort, envs=6, rollout={"workers": 3}, evaluation={"baselines": {"r": "random"}})
    with rs.Trainer(settings) as trainer:
        assert {record.env_index for record in trainer.evaluate(episodes=2).episodes} == {6, 7}
        assert len(list(Path().glob("port-*"))) == 6

    assert not list(Path().glob("port-*"))


@pytest.mark.slow
def test_an_id_registered_in_the_trainer_can_be_made_inside_a_workers_factory(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", Counter))

    (result,) = train(config(lambda: gymnasium.make("Mine-v0"), rollout={"workers": 1, "remote_envs": True}))

    assert result["train/return/mean"] == 15
