"""Whole programs of several eras under real Ray Tune.

Starting Ray is costly, so each program shows several things, and one test checks them all.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from rllib.kit import HERE, output_of
from toys import frames

pytestmark = [pytest.mark.slow, pytest.mark.ray]

PROGRAMS = HERE / "programs"


def test_old_gym_program_records_both_players_under_tune():
    output = output_of(PROGRAMS / "old_gym_story.py")

    videos = sorted(Path(output.pop("videos")).glob("*.mp4"))
    assert output == {
        "evaluation": {"fixed": 4.0, "trained": 8.0, "same_wind": True},
        "steps": 4.0,
        "restored": [4, 1],
        "old_interface": [4, 4],
    }
    assert len(videos) == 2
    for video in videos:
        brightness = [frame.mean() for frame in frames(video)]
        assert brightness == pytest.approx([0, 50, 100, 150, 200], abs=4)
        assert video.is_relative_to(Path("results").resolve())


def test_grid_search_from_checkpoint_and_function_trainable():
    output = output_of(PROGRAMS / "tune_search.py")

    assert "the algorithm 'IMPALA'" in output.pop("refusal")
    assert output == {
        "best": [{"price": 5.0}, 3, {"seller": 10.0}],
        "printed": True,
        "function_trial": 4,
        "former names": [30, 30, 0],
        "by folder": [1, 1],
    }


def test_a_program_with_changed_imports_keeps_the_best_checkpoints_by_a_nested_metric():
    run = subprocess.run([sys.executable, PROGRAMS / "changed_imports.py"], capture_output=True, text=True)

    assert json.dumps({"kept": [2, 4, 5], "best": 2}) in run.stdout, run.stdout + run.stderr[-4000:]


def test_old_tune_forms_run_and_envs_on_workers_reach_the_programs_ray():
    assert output_of(PROGRAMS / "old_tune_and_actors.py") == {
        "resets": 4,
        "length": 2,
        "experiment": [1, True, True],
        "reporter": 4,
        "logged": ["4", 1],
        "function": [2, [4, 4], 4],
        "own folder": True,
        "starred": ["env_runners", "PPO"],
    }


def test_trials_ask_a_cluster_that_can_grow_for_all_they_need_and_checkpoints_are_text():
    assert output_of(PROGRAMS / "early_tune.py") == {
        "own cluster": {"CPU": 2},
        "joined cluster": {"CPU": 9, "GPU": 1},
        "nodes": 2,
        "best": ["checkpoint-1", True, True, 1],
    }
