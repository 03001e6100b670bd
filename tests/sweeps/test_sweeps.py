"""Sweeps, searches and comparisons of real runs."""

import json
import os
import shutil
import time
from pathlib import Path

import gymnasium
import psutil
import pytest
from games import Highest, high, low, saved_run
from gymnasium.envs.registration import EnvSpec
from toys import Counter, Walk, config, iterations, lines, python, train
from watching import start_command
from worker_checks import await_end_of

import rollscope as rs
from rollscope.cli import main, sweep
from rollscope.config.encoding import encode_section
from rollscope.sweeps.jobs import allows_one_copy
from rollscope.utils.seeding import unseen_seed

pytestmark = pytest.mark.slow

ONE_ITERATION = {"stop": {"iterations": 1}}


def stamps(folder):
    return {
        path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file() and "seed-" in str(path)
    }


def test_a_killed_sweep_repeats_no_run_and_names_the_good_rate(capsys):
    arguments = "sweep CartPole-v1 --vary ppo.lr=1e-7,1e-3 --seeds 3 --run-dir sw --stop.env-steps 20000 --episodes 5"
    with start_command(*arguments.split(), "--jobs", 2) as first_try:
        while not (first_line := first_try.stdout.readline()).startswith("[1/6]"):
            assert first_line
        while not list(Path("sw").glob("*/seed-1/checkpoints/0*")):
            time.sleep(0.01)
        children = psutil.Process(first_try.pid).children(recursive=True)
        first_try.kill()
    assert children
    assert not await_end_of(children)
    finished = first_line.split()[1]
    before = stamps(Path("sw", finished))

    assert main([*arguments.split(), "--json"]) == 0

    answer = json.loads(capsys.readouterr().out)
    assert [group["settings"] for group in answer["groups"]] == [{"ppo.lr": 1e-3}, {"ppo.lr": 1e-7}]
    assert [group["seeds"] for group in answer["groups"]] == [3, 3]
    assert answer["decided"]
    assert stamps(Path("sw", finished)) == before
    assert [iterations(run) for run in Path("sw").glob("*/seed-*")] == [list(range(1, 11))] * 6


def test_a_failed_run_stops_no_other_and_a_lambda_env_is_scored(capsys):
    def make(fault):
        if fault == "dies":
            os._exit(9)
        assert not fault, "no licence"
        return Walk()

    settings = config(make, run_dir="sw", progress=True, **ONE_ITERATION)

    comparison = rs.sweep(settings, {"env_config.fault": ["", "raises", "dies"]}, seeds=1, episodes=3)

    (group,) = comparison.groups
    reasons = " ".join(comparison.left_out.values())
    assert "AssertionError: no licence" in reasons and "code 9" in reasons
    assert capsys.readouterr().out.count("failed:") == 2
    by_hand = rs.evaluate(group.runs[0], episodes=3, env=make, evaluation={"seed": unseen_seed(0, 3)})
    assert group.scores == [by_hand["eval/return/mean"]]


def test_a_sweep_grows_by_seeds_and_limits_and_refuses_other_settings():
    settings = config(Counter, run_dir="sw", **ONE_ITERATION)
    rs.sweep(settings, {"ppo.lr": [0.1]}, seeds=1, episodes=1)

    with pytest.raises(rs.ConfigError, match=r"ppo\.gamma was 0\.99, and is now 0\.5"):
        rs.sweep(settings.replace(ppo={"gamma": 0.5}), {"ppo.lr": [0.1]}, seeds=1)
    (group,) = rs.sweep(settings.replace(stop={"iterations": 2}), {"ppo.lr": [0.1]}, seeds=2, episodes=1).groups

    assert group.runs == [Path("sw/ppo.lr=0.1/seed-0"), Path("sw/ppo.lr=0.1/seed-1")]
    assert [iterations(run) for run in group.runs] == [[1, 2], [1, 2]]
    assert [rs.load_run(run).settings["seed"] for run in group.runs] == [0, 1]


class SolvesOnSeed0(rs.Callback):
    def on_train_result(self, trainer, result):
        result["solved"] = float(trainer.config.seed == 0)


def test_a_higher_limit_does_not_part_the_seeds_that_stopped_early_from_the_others():
    stop = {"metric": "solved", "at": 1}
    settings = config(Counter, SolvesOnSeed0(), run_dir="sw", stop=stop | {"iterations": 2})
    rs.sweep(settings, seeds=2, episodes=1)

    (group,) = rs.sweep(settings.replace(stop={"iterations": 3}, replay={"keep": "all"}), seeds=2, episodes=1).groups

    assert [iterations(run) for run in group.runs] == [[1], [1, 2, 3]]


class CrashesOnSeed0(rs.Callback):
    def on_train_result(self, trainer, result):
        assert trainer.config.seed or trainer.config.ppo.lr < 1


def test_a_setting_counts_its_failed_runs_in_a_sweep_and_in_a_comparison():
    settings = config(Counter, CrashesOnSeed0(), run_dir="sw", stop={"iterations": 2})

    swept = rs.sweep(settings, {"ppo.lr": [2, 0.1]}, seeds=2, episodes=1)

    for comparison in (swept, rs.compare("sw", episodes=1)):
        assert {group.settings["ppo.lr"]: (group.seeds, group.failed) for group in comparison.groups} == {
            2: (1, 1),
            0.1: (2, 0),
        }


def test_a_run_that_was_resumed_with_a_setting_is_no_repeat_of_one_that_always_had_it():
    train(config(Counter, run_dir="runs/always", ppo={"lr": 0.1}, stop={"iterations": 2}), 2)
    train(config(Counter, run_dir="runs/later", ppo={"lr": 0.5}, stop={"iterations": 2}, seed=1))
    with rs.Trainer.resume("runs/later", ppo={"lr": 0.1}) as trainer:
        trainer.fit()

    assert {group.name for group in rs.compare("runs", episodes=1).groups} == {"ppo.lr=0.1", "ppo.lr=0.5 then 0.1"}


class NotesWandbVariables(rs.Callback):
    def on_trainer_start(self, trainer):
        names = ("WANDB_NAME", "WANDB_RUN_GROUP", "WANDB_RUN_ID")
        (trainer.run_dir / "seen").write_text(json.dumps([os.environ.get(name) for name in names]))


def test_each_run_gets_a_name_of_its_own_for_wandb(monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")

    rs.sweep(config(Counter, NotesWandbVariables(), run_dir="sw", **ONE_ITERATION), {"ppo.lr": [0.1]}, seeds=1)

    assert json.loads(Path("sw/ppo.lr=0.1/seed-0/seen").read_text()) == ["ppo.lr=0.1/seed-0", "ppo.lr=0.1", None]


@pytest.mark.parametrize(
    ("settings", "is_alone"),
    [
        ({"env": "unity:editor"}, True),
        ({"env": rs.Unity("game", base_port=6000)}, True),
        ({"env": "unity:game", "env_config": {"base_port": 6000}}, True),
        ({"env": Counter, "evaluation": {"envs": "training"}}, True),
        ({"env": "unity:game"}, False),
    ],
)
def test_runs_go_in_turn_where_only_one_copy_of_the_env_can_exist(settings, is_alone):
    assert allows_one_copy(encode_section(rs.Config(**settings))) == is_alone


class PaysByFile(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        pay = Path("pay").read_text()
        return obs, int.from_bytes(os.urandom(4)) if pay == "any" else float(pay), *rest


def test_runs_from_before_an_edit_of_the_env_are_not_mixed_with_later_ones():
    settings = config(PaysByFile, run_dir="sw", **ONE_ITERATION)
    Path("pay").write_text("1")
    rs.sweep(settings, {"ppo.lr": [0.1]}, seeds=1, episodes=1)
    Path("pay").write_text("2")

    swept = rs.sweep(settings, {"ppo.lr": [0.1, 0.2]}, seeds=1, episodes=1)

    for comparison in (swept, rs.compare("sw", episodes=1)):
        assert [group.runs[0].parent.name for group in comparison.groups] == ["ppo.lr=0.2"]
        assert "The env has changed" in comparison.left_out[Path("sw/ppo.lr=0.1/seed-0")]


def test_an_env_that_does_not_repeat_is_not_taken_for_an_edited_one():
    Path("pay").write_text("any")

    rs.sweep(config(PaysByFile, run_dir="sw", **ONE_ITERATION), seeds=1, episodes=1)

    assert rs.compare("sw", episodes=1).left_out == {}


SCRIPT = """
import toys, rollscope as rs

class Mine(toys.Walk):
    pass

if __name__ == "__main__":
    settings = toys.config(Mine, run_dir="sw", stop={"iterations": 1}, envs=2, rollout={"workers": 1})
    print(rs.sweep(settings, seeds=1, episodes=2).groups[0].score)
"""


def test_a_scripts_own_env_trains_with_workers_and_is_found_again_by_compare():
    Path("script.py").write_text(SCRIPT)

    finished = python("script.py")

    assert rs.compare("sw", episodes=2).groups[0].score == float(finished.stdout), finished.stderr


def test_an_env_that_was_registered_in_this_process_is_found(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", lambda: Counter(length=2)))

    comparison = rs.sweep(config("Mine-v0", run_dir="sw", **ONE_ITERATION), seeds=1, episodes=1)

    assert comparison.groups[0].score == 3


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ({"ppo.lrr": [1]}, {}, "Did you mean"),
        ({"ppo.gamma": [0.5, 2]}, {}, "ppo.gamma"),
        ({"ppo.lr": 0.1}, {}, "over a list"),
        ({"ppo.lr": [0.1, "1e-1"]}, {}, "same stored settings"),
        ({"ppo.lr": "1e-5:1e-2:log"}, {}, "--trials"),
        ({"ppo.lr": "0:1:log"}, {"trials": 2}, "LOW above 0"),
        ({"ppo.epochs": "0.5:4"}, {"trials": 2}, "whole number"),
        ({"env_config.length": "2:9"}, {"trials": 2}, "easiest task.*Set evaluation.env_config.length"),
        ({"seed": [1, 2]}, {}, "number of seeds"),
        ({"stop.iterations": [None]}, {}, "must end"),
        ({}, {"seeds": 0}, "seeds should be"),
    ],
)
def test_a_fault_is_refused_before_anything_trains(vary, options, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.sweep(config(Counter, run_dir="sw", **ONE_ITERATION), vary, **options)

    assert not list(Path().rglob("config.toml"))


@pytest.mark.parametrize(
    ("words", "vary"),
    [
        (
            "CartPole-v1 --vary ppo.lr=1e-4, 1e-3 --vary=ppo.max-grad-norm=none,.5",
            {"ppo.lr": [1e-4, 1e-3], "ppo.max_grad_norm": [None, 0.5]},
        ),
        (
            "--vary model.hidden=[64, 64],[8] algorithm=ppo,dqn CartPole-v1",
            {"model.hidden": [[64, 64], [8]], "algorithm": ["ppo", "dqn"]},
        ),
        (
            'CartPole-v1 --vary env-config.map="a,b",c stop.env-steps=1e5,200_000',
            {"env_config.map": ["a,b", "c"], "stop.env_steps": [100_000, 200_000]},
        ),
        ("CartPole-v1 --vary ppo.lr=1e-5:1e-2:log", {"ppo.lr": "1e-5:1e-2:log"}),
        ("CartPole-v1 --vary stop.env-steps=100,000", None),
        ("CartPole-v1 --vary ppo.lr=0,001", None),
    ],
)
def test_vary_is_read_as_people_type_it(words, vary, monkeypatch):
    given = []

    def note(config, vary, **options):
        given.append(vary)
        raise rs.ConfigError("far enough")

    monkeypatch.setattr(sweep, "sweep", note)

    assert main(["sweep", *words.split()]) == 1
    assert given == ([] if vary is None else [vary])


class Hill(Counter):
    """Pays most for an `x` of 3, and is slow enough for a run to be stopped in its middle."""

    def __init__(self, x=0.0):
        super().__init__(length=1)
        self.x = x

    def step(self, action):
        time.sleep(0.02)
        obs, _, *rest = super().step(action)
        return obs, -abs(self.x - 3), *rest


def test_a_search_drops_hopeless_trials_confirms_its_winner_on_new_seeds_and_goes_on_where_it_was():
    settings = config(Hill, steps=2, run_dir="sw", stop={"iterations": 25}, checkpoint={"every": 0})
    options = {"trials": 7, "seeds": 1, "episodes": 1, "jobs": 2, "metric": "eval/return/mean"}

    comparison = rs.sweep(settings, {"env_config.x": "0.0:10.0"}, **options)

    trials = json.loads(Path("sw/sweep.json").read_text())["trials"]
    runs = sorted(Path("sw/trials").iterdir())
    tried = [rs.load_run(run).settings["env_config"]["x"] for run in runs]
    dropped = [run for run, trial in zip(runs, trials, strict=True) if trial["state"] == "pruned"]
    winner, as_given = comparison.groups
    assert dropped and all(len(iterations(run)) < 25 for run in dropped)
    assert winner.settings == {"env_config.x": min(tried, key=lambda x: abs(x - 3))}
    assert (as_given.score, winner.runs[0].name) == (-3, "seed-1")
    assert len(rs.compare("sw", episodes=1).groups) == 2

    logs = [lines(run / "metrics.jsonl") for run in runs]
    assert rs.sweep(settings, {"env_config.x": "0.0:10.0"}, **options).groups == comparison.groups
    assert [lines(run / "metrics.jsonl") for run in runs] == logs
    with pytest.raises(rs.ConfigError, match=r"stop\.iterations was 25, and is now 50"):
        rs.sweep(settings.replace(stop={"iterations": 50}), {"env_config.x": "0.0:10.0"}, **options)


class Crashes(rs.Callback):
    def on_episode_end(self, episode):
        episode.log("crashes", episode.length)


def test_compare_leaves_out_copies_and_unfinished_runs_and_takes_a_metric_and_common_settings():
    evaluation = {"lower_is_better": ["crashes"]}
    for length in (2, 4):
        train(
            config(
                Counter,
                Crashes(),
                run_dir=f"runs/{length}",
                env_config={"length": length},
                evaluation=evaluation,
                **ONE_ITERATION,
            )
        )
    shutil.copytree("runs/2", "runs/copy")
    train(config(Counter, run_dir="runs/short", stop={"iterations": 9}))
    before = sorted(Path("runs").rglob("*"))

    by_crashes = rs.compare("runs", metric="crashes", episodes=1)
    alike = rs.compare("runs/2", "runs/4", env_config={"length": 3}, episodes=1)

    assert [(group.settings, group.score) for group in by_crashes.groups] == [
        ({"env_config.length": 2}, 2),
        ({"env_config.length": 4}, 4),
    ]
    assert [run.name for run in by_crashes.left_out] == ["short", "copy"]
    assert "its own env_config.length" in by_crashes.verdict
    assert [group.score for group in alike.groups] == [6, 6]
    assert "its own" not in alike.verdict
    assert sorted(Path("runs").rglob("*")) == before


def test_games_are_compared_by_their_scores_in_matches_and_not_by_returns_that_cancel():
    for action in (0, 2):
        saved_run(
            Highest,
            action,
            run_dir=f"runs/{action}",
            ppo={"lr": 1 + action},
            evaluation={"opponents": {"low": low, "high": high}},
        )

    comparison = rs.compare("runs", episodes=4)

    assert [group.score for group in comparison.groups] == [0.75, 0.25]
    assert "eval/match/low/score" in comparison.metric
