"""Starting a new run from another's weights."""

import shutil
from pathlib import Path

import pytest
from toys import Walk, config, same_weights, train

import rollscope as rs

WITH_AND_WITHOUT_WORKERS = pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
# It falls to zero over the parent's three iterations of 10 steps.
SCHEDULE = {"lr": [[0, 0.01], [30, 0]]}


def child_of_trained_run(workers):
    """Train a run in ./old, and return the config of one that starts from it and says nothing of its network."""
    train(config(Walk, run_dir="old", ppo=SCHEDULE, model={"hidden": [5], "activation": "relu"}), 3)
    return config(Walk, init_from="old", ppo=SCHEDULE, model={}, rollout={"workers": workers})


@WITH_AND_WITHOUT_WORKERS
def test_it_takes_the_weights_and_their_network(workers):
    with rs.Trainer(child_of_trained_run(workers)) as trainer:
        assert same_weights(trainer.get_weights(), rs.load_policy("old").get_weights())
        assert trainer.config.model.activation == "relu"


@WITH_AND_WITHOUT_WORKERS
def test_it_starts_the_counters_and_schedules_afresh(workers):
    [result] = train(child_of_trained_run(workers))

    assert result["iteration"] == 1
    assert result["env_steps"] == 10
    assert result["learn/default/lr"] == pytest.approx(0.01 * 2 / 3)


@WITH_AND_WITHOUT_WORKERS
def test_the_new_run_resumes_without_its_parent_and_still_names_it(workers):
    settings = child_of_trained_run(workers)
    train(settings)
    shutil.rmtree("old")

    with rs.Trainer.resume(settings) as trainer:
        assert trainer.train()["iteration"] == 2

    assert 'old/checkpoints/000003"' in Path("run/config.toml").read_text().replace("\\\\", "/")


@pytest.mark.parametrize(
    ("env", "hidden", "message"),
    [(Walk, [9], r"model\.hidden = \[8\], and not \[9\]"), ("CartPole-v1", [8], "this env has")],
    ids=["other network", "other env"],
)
def test_weights_that_do_not_fit_are_refused_and_leave_no_folder(env, hidden, message):
    train(config(Walk, run_dir="old"))

    with pytest.raises(rs.CheckpointError, match=message):
        rs.Trainer(config(env, init_from="old", model={"hidden": hidden}))

    assert not Path("run").exists()


@pytest.mark.parametrize(
    "settings",
    [{"stop": {"iterations": 2}}, {"stop": {"iterations": 9}, "ppo": {"lr": [[0, 1e-3], [20, 0]]}}],
    ids=["limit is reached", "schedule has ended"],
)
def test_a_fit_that_loaded_counters_leave_nothing_to_train_names_init_from(settings):
    train(config(Walk, run_dir="old"), 2)

    with rs.Trainer(config(Walk, **settings)) as trainer:
        trainer.load("old")
        with pytest.raises(rs.ConfigError, match="init_from"):
            trainer.fit()


def test_a_fit_with_only_a_frozen_policy_names_init_from():
    train(config(Walk, run_dir="old"), 2)
    settings = config(Walk, stop={"iterations": 9}, policies={"default": {"path": "old"}})

    with rs.Trainer(settings) as trainer, pytest.raises(rs.ConfigError, match="init_from"):
        trainer.fit()
