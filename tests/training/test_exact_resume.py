"""Where batches end with their episodes, a resumed run equals an unbroken one bit for bit."""

import random
import signal
from typing import NamedTuple

import numpy as np
import pytest
from toys import Walk, config, lines, same_weights
from worker_checks import slow

import rollscope as rs


class Ragged(Walk):
    """Its episodes differ in length, so the envs get through different numbers of them."""

    def reset(self, *, seed=None, options=None):
        self.length = 2 + seed % 9
        return super().reset(seed=seed)


class DrawsGlobally(Walk):
    def __init__(self):
        super().__init__(length=5, centre=random.random())

    def draw(self):
        return random.random() + np.random.normal()


class Dice(rs.Callback):
    def on_learn_start(self, batch):
        batch.rewards += random.random()


class Outcome(NamedTuple):
    weights: dict
    episodes: list


def fitted(trainer):
    """Run a trainer to its end, and return the weights of all its learned policies and its logged episodes."""
    with trainer:
        last_result = trainer.fit()
    weights = {}
    for policy in {key.split("/")[1] for key in last_result if key.startswith("learn/")}:
        for name, array in trainer.get_weights(policy).items():
            weights[f"{policy}/{name}"] = array
    episodes = [line | {"worker_index": None} for line in lines(trainer.run_dir / "episodes.jsonl")]
    return Outcome(weights, episodes)


CASES = {
    "box actions": config("Pendulum-v1", envs=2, steps=400),
    "ragged episodes": config(Ragged, envs=3, steps=30, rollout={"whole_episodes": True}),
    "evaluation": config(Walk, envs=2, steps=24, evaluation={"every": 1, "sample": True, "episodes": 2}),
    "lstm": config(Walk, envs=2, steps=24, model={"recurrent": True, "memory": 4}),
    "many agents": config("mpe2.simple_adversary_v3:parallel_env", envs=2, steps=50),
    "global generators": config(DrawsGlobally, Dice(), envs=2, steps=20),
    "global generators in workers": config(DrawsGlobally, Dice(), envs=2, steps=20, rollout={"workers": 2}),
}
QUICK_CASES = ("ragged episodes", "evaluation", "global generators")


@pytest.mark.parametrize("case", [case if case in QUICK_CASES else slow(case) for case in CASES])
def test_two_and_two_iterations_equal_four(case):
    settings = CASES[case].replace(stop={"iterations": 4})
    unbroken = fitted(rs.Trainer(settings.replace(run_dir="whole")))
    fitted(rs.Trainer(settings.replace(stop={"iterations": 2})))

    resumed = fitted(rs.Trainer.resume(settings))

    assert resumed.episodes == unbroken.episodes
    assert same_weights(resumed.weights, unbroken.weights)


@pytest.mark.parametrize("case", ["ragged episodes", "global generators"])
def test_a_batch_that_ctrl_c_cut_short_is_sampled_again_as_it_was(case):
    class CtrlC(rs.Callback):
        def on_episode_end(self, episode):
            if episode.iteration == 3:
                signal.raise_signal(signal.SIGINT)

    settings = CASES[case].replace(stop={"iterations": 4})
    unbroken = fitted(rs.Trainer(settings.replace(run_dir="whole")))
    fitted(rs.Trainer(settings.replace(callbacks=[*settings.callbacks, CtrlC()])))

    resumed = fitted(rs.Trainer.resume(settings))

    assert resumed.episodes == unbroken.episodes
    assert same_weights(resumed.weights, unbroken.weights)


def test_a_seed_on_which_the_env_failed_is_not_met_again():
    class Cursed(Walk):
        seeds = []

        def reset(self, *, seed=None, options=None):
            self.seeds.append(seed)
            assert len(self.seeds) < 3 or seed != self.seeds[2]
            return super().reset(seed=seed)

    settings = config(Cursed, steps=6, stop={"iterations": 4})
    with pytest.raises(AssertionError):
        fitted(rs.Trainer(settings))

    assert len(fitted(rs.Trainer.resume(settings)).episodes) == 4
