"""A resumed run goes on where it stopped, with such changes to its settings as are safe."""

import shutil
from pathlib import Path

import pytest
from storage.helpers import always_zero, run_that_always_picks, train_for
from toys import Counter, Walk, config, lines, same_weights, tensorboard, train

import rollscope as rs


class OnlyActionZero(Counter):
    """Masks make every action, and so every batch, the same in any run."""

    def reset(self, **arguments):
        obs, _ = super().reset(**arguments)
        return obs, {"action_mask": [1, 0]}

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {"action_mask": [1, 0]}


def without_times(result):
    return {key: value for key, value in result.items() if not key.startswith("time/")}


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    """A run of four iterations of 2,000 steps, which was resumed after the second."""
    run = tmp_path_factory.mktemp("resumed") / "run"
    ppo = {"lr": [[0, 1e-3], [10_000, 0]], "minibatch": 2000}
    train(config(Walk, envs=4, steps=2000, ppo=ppo, run_dir=run), 2)
    with rs.Trainer.resume(run, stop={"env_steps": 8000}) as trainer:
        trainer.fit()
    return run


def test_schedules_go_on_after_a_resume(resumed_run):
    rates = [line["learn/default/lr"] for line in lines(resumed_run / "metrics.jsonl")]

    assert rates == pytest.approx([8e-4, 6e-4, 4e-4, 2e-4])


def test_the_logs_count_on_after_a_resume(resumed_run):
    assert [line["env_steps"] for line in lines(resumed_run / "metrics.jsonl")] == [2000, 4000, 6000, 8000]
    assert [event.step for event in tensorboard(resumed_run).Scalars("iteration")] == [2000, 4000, 6000, 8000]


def test_no_episode_seed_or_id_is_used_again_after_a_resume(resumed_run):
    episodes = lines(resumed_run / "episodes.jsonl")
    episode_count = lines(resumed_run / "metrics.jsonl")[-1]["episodes"]

    assert len({episode["seed"] for episode in episodes}) == episode_count
    assert len({episode["id"] for episode in episodes}) == episode_count


@pytest.mark.parametrize("model", [{}, pytest.param({"recurrent": True, "memory": 4}, marks=pytest.mark.slow)])
def test_a_resumed_run_takes_the_same_update_as_one_that_never_stopped(model):
    settings = config(OnlyActionZero, model=model, ppo={"epochs": 3, "minibatch": 4, "kl_penalty": 1, "kl_target": 1})
    train(settings, 2)

    with rs.Trainer.resume(settings) as resumed, rs.Trainer(settings.replace(run_dir="unbroken")) as unbroken:
        resumed_result = resumed.train()
        unbroken_result = train_for(unbroken, 3)

        assert same_weights(resumed.get_weights(), unbroken.get_weights())
    assert without_times(resumed_result) == without_times(unbroken_result)


def test_code_that_cannot_be_imported_is_named_and_asked_for_again():
    train(config(lambda: Counter()))

    with pytest.raises(rs.ConfigError, match=r"env \(.*<lambda>\).*Pass it again"):
        rs.Trainer.resume("run")
    with rs.Trainer.resume("run", env=Counter) as trainer:
        assert trainer.train()["iteration"] == 2


def test_other_model_settings_are_refused_on_resume():
    train(config(Counter))

    with pytest.raises(rs.CheckpointError, match="does not fit the model settings"):
        rs.Trainer.resume("run", model={"hidden": [9]})


@pytest.mark.parametrize("open_run", [rs.evaluate, rs.Trainer.resume])
@pytest.mark.parametrize(
    ("name", "value"), [("activation", "relu"), ("normalize_obs", False), ("scale_actions", False)]
)
def test_settings_under_which_the_weights_would_act_otherwise_are_refused(open_run, name, value):
    train(config(Walk))

    with pytest.raises(rs.CheckpointError, match=rf"trained with model\.{name} = "):
        open_run("run", model={name: value})


def train_with_a_baseline_and_delete_it():
    baselines = {"old": run_that_always_picks(0, "old"), "zero": always_zero}
    train(config(Walk, evaluation={"baselines": baselines}))
    shutil.rmtree("old")


def test_a_baseline_that_is_gone_is_refused_with_the_flag_that_removes_it():
    train_with_a_baseline_and_delete_it()

    with pytest.raises(rs.ConfigError, match=r"--evaluation\.baselines\.old none"):
        rs.Trainer.resume("run")


def test_none_removes_a_baseline():
    train_with_a_baseline_and_delete_it()

    with rs.Trainer.resume("run", evaluation={"baselines": {"old": None}}) as trainer:
        assert list(trainer.config.evaluation.baselines) == ["zero"]


def test_an_empty_table_empties_env_config():
    train(config(Walk, env_config={"length": 2}))

    with rs.Trainer.resume("run", env_config={}) as trainer:
        assert trainer.evaluate()["eval/length/mean"] == Walk().length


@pytest.mark.parametrize("env", [Walk, "CartPole-v1"])
def test_a_misspelt_argument_for_evaluation_is_refused_before_training(env):
    with pytest.raises(rs.ConfigError, match="env_config has 'lenght'"):
        rs.Trainer(config(env, evaluation={"every": 100, "env_config": {"lenght": 3}}))

    assert not Path("run").exists()


def test_changes_are_recorded_only_once_they_have_worked():
    train(config(Walk))

    with pytest.raises(TypeError), rs.Trainer.resume("run", env_config={"centre": "0,5"}) as trainer:
        trainer.train()
    assert rs.load_run("run").settings["env_config"] == {}

    with rs.Trainer.resume("run", env_config={"centre": 0.5}) as trainer:
        trainer.train()
        assert rs.load_run("run").settings["env_config"] == {"centre": 0.5}


def test_an_episode_replays_after_the_step_limit_was_lowered():
    train(config(Walk, steps=6))
    with rs.Trainer.resume("run", rollout={"max_episode_steps": 2}) as trainer:
        trainer.train()

    assert rs.replay("run", "train-0").length == 6
