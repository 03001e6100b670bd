"""The caller's process is left as it was."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import Walk, config, same_weights, weights_after

import rollscope as rs


class DrawsGlobally(Walk):
    def draw(self):
        return random.random() + np.random.normal() + float(torch.rand(()))


class Dice(rs.Callback):
    def on_train_result(self, result):
        result["dice"] = random.random()


def draws():
    return random.random(), np.random.random(), float(torch.rand(()))


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_the_callers_generators_go_on_as_if_no_trainer_had_run(workers):
    seed_all(5)
    expected = [draws() for _ in range(4)]
    seed_all(5)

    settings = config(
        DrawsGlobally, Dice(), rollout={"workers": workers}, model={"recurrent": True}, evaluation={"every": 1}
    )
    with rs.Trainer(settings) as trainer:
        drawn = [draws()]
        trainer.train()
        drawn.append(draws())
        trainer.evaluate(baselines={"random": "random"}, episodes=2)
    drawn.append(draws())
    rs.load_policy("run")
    rs.evaluate("run", env=DrawsGlobally, episodes=1)
    drawn.append(draws())

    assert drawn == expected


def test_the_callers_draws_do_not_change_the_run():
    with rs.Trainer(config(DrawsGlobally, run_dir="disturbed")) as trainer:
        for seed in range(2):
            seed_all(seed)
            trainer.train()

    assert same_weights(trainer.get_weights(), weights_after(config(DrawsGlobally)))


@pytest.mark.slow
def test_the_path_and_the_variables_stay_while_a_file_still_finds_its_neighbours():
    Path("elsewhere").mkdir()
    Path("elsewhere/its_neighbour.py").write_text("LENGTH = 2")
    Path("elsewhere/its_env.py").write_text(
        "import toys\ndef make():\n    import its_neighbour\n    return toys.Counter(its_neighbour.LENGTH)"
    )
    path_before = list(sys.path)
    variables_before = dict(os.environ)

    for workers in (0, 1):
        settings = config("elsewhere/its_env.py:make", rollout={"workers": workers}, run_dir=f"run{workers}")
        with rs.Trainer(settings.replace(video={"every": 1})) as trainer:
            assert trainer.train()["train/length/mean"] == 2
    rs.evaluate("run0", video=True)
    rs.replay("run0")

    assert sys.path == path_before
    assert dict(os.environ) == variables_before
