"""The best checkpoint holds the weights that earned the best score, and nothing destroys it."""

import shutil
from pathlib import Path

import pytest
from toys import Counter, Walk, config, iterations, kept, lines, same_weights, tensorboard, train, vector

import rollscope as rs
from rollscope.cli import main
from rollscope.storage.finding import find


class Crashes(rs.Callback):
    def on_episode_end(self, episode):
        episode.log("crashes", episode.iteration)


class PeakAtFour(rs.Callback):
    def on_train_result(self, result):
        result["score"] = -abs(result["iteration"] - 4)


class PaysTheAction(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(action), *rest


def peaked(**settings):
    return config(Counter, PeakAtFour(), checkpoint={"best_by": "score", "keep": 1}, **settings)


@pytest.mark.parametrize(("mode", "best"), [(None, 1), ("max", 5)])
def test_a_metric_ranks_in_its_own_direction_unless_another_is_asked_for(mode, best):
    evaluation = {"every": 1, "episodes": 1, "lower_is_better": ["crashes"]}
    train(
        config(Counter, Crashes(), evaluation=evaluation, checkpoint={"best_by": "eval/crashes/mean", "mode": mode}), 5
    )

    assert find("run").iteration == best


def test_a_run_stops_in_the_metrics_own_direction():
    stop = {"metric": "train/crashes/mean", "at": 3, "iterations": 5}
    with rs.Trainer(config(Counter, Crashes(), evaluation={"lower_is_better": ["crashes"]}, stop=stop)) as trainer:
        assert trainer.fit()["iteration"] == 1


@pytest.mark.parametrize("every", [0, 1])
def test_a_training_return_ranks_the_weights_that_sampled_it(every):
    class WreckedUpdate(rs.Callback):
        def on_learn_start(self, trainer):
            good = trainer.iteration == 2
            trainer.set_weights(None, {"policy_head.bias": vector(-9, 9) if good else vector(9, -9)})

    rule = {"best_by": "train/return/mean", "keep": 1, "every": every}
    results = train(config(PaysTheAction, WreckedUpdate(), steps=50, checkpoint=rule), 6)

    assert [result["train/return/mean"] for result in results[1:]] == [0, 0, 5, 0, 0]
    assert kept() == [3, 6] and rs.evaluate("run")["eval/return/mean"] == 5


@pytest.mark.parametrize("hook", ["on_evaluate_end", "on_train_result"])
def test_weights_that_a_hook_replaces_are_saved_with_the_score_that_they_earned(hook):
    def spoil(self, trainer):
        trainer.set_weights(None, {"policy_head.bias": vector(9, -9)})

    settings = config(PaysTheAction, evaluation={"every": 1}, checkpoint={"best_by": "eval/return/mean", "keep": 1})
    with rs.Trainer(settings.replace(callbacks=[type("Spoil", (rs.Callback,), {hook: spoil})])) as trainer:
        trainer.set_weights(None, {"policy_head.bias": vector(-9, 9)})
        trainer.train()
        trainer.train()

    assert rs.evaluate("run")["eval/return/mean"] == 5


@pytest.mark.parametrize(
    "change",
    [
        {"evaluation": {"env_config": {"length": 2}}},
        {"evaluation": {"episodes": 2}},
        {"rollout": {"max_episode_steps": 2}},
        {"checkpoint": {"best_by": "eval/length/mean"}},
        {"checkpoint": {"mode": "min"}},
        {"checkpoint": {"best_by": None}},
    ],
    ids=str,
)
def test_another_way_of_scoring_starts_a_new_ranking_and_keeps_the_earlier_best(change):
    class Decline(rs.Callback):
        def on_evaluate_end(self, result):
            result["eval/score"] = -result["iteration"]
            result["eval/length/mean"] = result["iteration"]

    evaluation = {"every": 1, "episodes": 1}
    settings = config(Counter, Decline(), evaluation=evaluation, checkpoint={"best_by": "eval/score", "keep": 1})
    train(settings, 2)
    with rs.Trainer.resume(settings, **change) as trainer:
        for _ in range(3):
            trainer.train()

    assert find("run").iteration > 2 and kept()[0] == 1


def test_a_change_that_leaves_the_scores_alone_keeps_one_ranking():
    settings = peaked(evaluation={"every": 9})
    train(settings, 5)
    with rs.Trainer.resume(settings, ppo={"lr": 0.1}, rollout={"envs": 2}, evaluation={"every": 8}) as trainer:
        trainer.train()

    assert kept() == [4, 6] and find("run").iteration == 4


def test_a_run_that_reached_its_mark_trains_on_a_harder_task_with_fresh_returns():
    with rs.Trainer(config(Counter, stop={"metric": "train/return/recent", "at": 15, "iterations": 3})) as trainer:
        assert trainer.fit()["iteration"] == 1
    with rs.Trainer.resume("run", env_config={"length": 2}, checkpoint={"every": 1, "keep": 1}) as trainer:
        result = trainer.fit()

    assert (result["iteration"], result["train/return/recent"], kept()) == (3, 3, [1, 3])


def test_patience_counts_values_without_a_better_one_across_a_resume():
    settings = peaked(stop={"metric": "score", "patience": 3, "iterations": 5})
    with rs.Trainer(settings) as trainer:
        trainer.fit()
    with rs.Trainer.resume(settings, stop={"iterations": 50}) as trainer:
        assert trainer.fit()["iteration"] == 7

    assert [line["stop/since_best"] for line in lines("run/metrics.jsonl")] == [0, 0, 0, 0, 1, 2, 3]


@pytest.mark.parametrize("name", ["state.json", "policies.safetensors"])
def test_an_unreadable_best_is_refused_and_the_others_are_named(name):
    train(peaked(), 6)
    Path("run/checkpoints/000004", name).write_text("")

    with pytest.raises(rs.CheckpointError, match=r"000004.*another: 000006"):
        rs.load_policy("run")


def test_loading_the_best_to_evaluate_it_leaves_the_record_whole():
    with rs.Trainer(peaked()) as trainer:
        for _ in range(7):
            trainer.train()
        last = trainer.get_weights()
        trainer.load("run")
        assert trainer.evaluate(episodes=1)["iteration"] == 4
        trainer.save()

    assert iterations() == [1, 2, 3, 4, 5, 6, 7] and not Path("run/discarded").exists()
    assert same_weights(rs.load_policy("run/checkpoints/000007").get_weights(), last)
    assert find("run").path.name == "000004" and len(tensorboard().Scalars("score")) == 7


def test_a_resume_that_trains_nothing_rewinds_nothing_and_says_so(capsys):
    with rs.Trainer(config(Counter, checkpoint={"every": 2, "at_end": False}, stop={"iterations": 3})) as trainer:
        trainer.fit()
    with rs.Trainer.resume("run", stop={"iterations": 2}) as trainer:
        trainer.fit()

    assert iterations() == [1, 2, 3] and "Nothing was trained" in capsys.readouterr().err


def test_a_rewind_says_so_and_can_be_undone_and_redone(capsys):
    train(peaked(video={"every": 5}), 6)
    logs = {path: path.read_bytes() for path in Path("run").glob("*.*l")}

    assert main(["resume", "run/checkpoints/000004", "--stop.iterations", "5", "--ppo.lr", "0.5"]) == 0
    assert "up to iteration 6 has moved to run/discarded" in capsys.readouterr().err
    assert iterations() == [1, 2, 3, 4, 5] and lines("run/metrics.jsonl")[-1]["learn/default/lr"] == 0.5

    assert main(["resume", "run", "--undo-rewind"]) == 0
    assert {path: path.read_bytes() for path in logs} == logs and kept() == [4, 6]
    assert len(list(Path("run/videos").iterdir())) == 1 and len(tensorboard().Scalars("score")) == 6
    assert rs.undo_rewind("run") == 5 and rs.load_run("run").settings["ppo"]["lr"] == 0.5


def test_a_closed_trainer_loads_nothing():
    with rs.Trainer(peaked()) as trainer:
        for _ in range(6):
            trainer.train()

    with pytest.raises(rs.RollscopeError, match="closed"):
        trainer.load("run")
    assert trainer.iteration == 6 and iterations()[-1] == 6


def test_a_hook_may_roll_back_to_the_best():
    class RollBack(PeakAtFour):
        is_done = False

        def on_train_result(self, trainer, result):
            super().on_train_result(result)
            if result["iteration"] == 6 and not self.is_done:
                self.is_done = True
                trainer.load(trainer.run_dir)

    with rs.Trainer(peaked(stop={"iterations": 7}).replace(callbacks=[RollBack()])) as trainer:
        trainer.fit()

    assert iterations() == [1, 2, 3, 4, 5, 6, 7] and kept() == [4, 7]
    assert len({line["id"] for line in lines("run/episodes.jsonl")}) == 14


@pytest.mark.parametrize("workers", [0, 1])
def test_init_from_takes_the_weights_and_their_network_and_starts_the_counts_afresh(workers):
    schedule = {"lr": [[0, 0.01], [30, 0]]}
    train(config(Walk, run_dir="old", ppo=schedule, model={"hidden": [5], "activation": "relu"}), 3)
    parent = rs.load_policy("old").get_weights()

    settings = config(Walk, init_from="old", ppo=schedule, model={}, rollout={"workers": workers})
    with rs.Trainer(settings) as trainer:
        assert same_weights(trainer.get_weights(), parent) and trainer.config.model.activation == "relu"
        result = trainer.train()
    assert (result["iteration"], result["env_steps"], result["learn/default/lr"]) == (1, 10, pytest.approx(0.02 / 3))

    shutil.rmtree("old")
    with rs.Trainer.resume(settings) as trainer:
        assert trainer.train()["iteration"] == 2
    assert 'old/checkpoints/000003"' in Path("run/config.toml").read_text()


def test_init_from_refuses_weights_that_do_not_fit_and_leaves_no_folder():
    train(config(Walk, run_dir="old"))

    with pytest.raises(rs.CheckpointError, match=r"model\.hidden = \[8\], and not \[9\]"):
        rs.Trainer(config(Walk, init_from="old", model={"hidden": [9]}))
    with pytest.raises(rs.CheckpointError, match="this env has"):
        rs.Trainer(config("CartPole-v1", init_from="old"))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "settings",
    [{"stop": {"iterations": 2}}, {"ppo": {"lr": [[0, 1e-3], [20, 0]]}}, {"policies": {"default": {"path": "old"}}}],
    ids=str,
)
def test_a_fit_that_cannot_train_anything_names_init_from(settings):
    train(config(Walk, run_dir="old"), 2)

    with rs.Trainer(config(Walk, **{"stop": {"iterations": 9}, **settings})) as trainer:
        if "policies" not in settings:
            trainer.load("old")
        with pytest.raises(rs.ConfigError, match="init_from"):
            trainer.fit()
