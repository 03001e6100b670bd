"""What the user is told when an env gives wrong data, or raises."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, Counter, config, told, train, vector

import rollscope as rs

PAIR = spaces.Dict(speed=spaces.Box(0, 1, (3,)), gear=spaces.Discrete(3))


def answering(space=BOX, **changes):
    """An env class whose copy 1 has these changes in the answer to its third step."""

    class Changed(Counter):
        observation_space = space

        def reset(self, **arguments):
            super().reset(**arguments)
            return space.sample(), {}

        def step(self, action):
            self.t += 1
            answer = {"obs": space.sample(), "reward": 0.0, "terminated": False, "truncated": False, "info": {}}
            if self.t == 3 and self.context.env_index == 1:
                answer.update(changes)
            return tuple(answer.values())

    return Changed


@pytest.mark.parametrize(
    ("env", "phrases"),
    [
        (answering(obs=vector(1, 2)), ["obs has shape (2,)", "(1,)"]),
        (answering(obs=vector(math.nan)), ["obs holds NaN"]),
        (answering(obs="high"), ["obs should be numbers"]),
        (answering(obs=None), ["None as the observation"]),
        (answering(PAIR, obs={"speed": np.zeros(4), "gear": 0}), ["obs['speed']", "(4,)", "(3,)"]),
        (answering(PAIR, obs={"speed": [0, math.inf, 0], "gear": 0}), ["obs['speed'] holds infinity", "index 1"]),
        (answering(PAIR, obs={"speed": np.zeros(3)}), ["obs['gear'] is missing"]),
        (answering(PAIR, obs={"speed": np.zeros(3), "gear": 3}), ["obs['gear'] is 3", "Discrete(3)"]),
        (answering(reward=math.nan), ["reward is NaN"]),
        (answering(reward=[1, 2]), ["reward should be one number"]),
        (answering(reward=None), ["reward should be one number"]),
        (answering(info={"action_mask": [0, 0]}), ["action_mask allows no action"]),
        (answering(info={"action_mask": [1, 1, 1]}), ["action_mask has 3 entries", "2 choices"]),
        (answering(sixth_value=1), ["step() should return"]),
    ],
)
def test_bad_data_names_the_env_the_step_and_the_field(env, phrases):
    with pytest.raises(rs.EnvError) as caught:
        train(config(env, envs=2))

    for phrase in [*phrases, "env 1", "step 3"]:
        assert phrase in str(caught.value)


def test_harmless_types_are_cast():
    env = answering(obs=[np.float64(1)], reward=np.array([2]), terminated=np.True_)

    (result,) = train(config(env, envs=2))

    assert result["train/return/mean"] == 2


def test_a_mask_that_allows_nothing_is_accepted_on_a_terminal_step():
    env = answering(info={"action_mask": [0, 0]}, terminated=True)

    (result,) = train(config(env, envs=2))

    assert result["episodes"] == 1


class Brittle(Counter):
    """Raises in its fourth step, for as long as the class is marked as broken."""

    is_broken = True

    def step(self, action):
        if Brittle.is_broken and self.t == 3:
            raise OSError("bad wheel")
        return super().step(action)


def test_an_error_in_the_env_surfaces_as_itself_with_where_it_happened():
    with pytest.raises(OSError, match="bad wheel") as caught:
        train(config(Brittle))

    assert "env 0, episode train-0" in told(caught.value)
    assert "step 4" in told(caught.value)


def test_the_trainer_can_go_on_after_an_error_in_the_env(monkeypatch):
    with rs.Trainer(config(Brittle)) as trainer:
        with pytest.raises(OSError, match="bad wheel"):
            trainer.train()
        monkeypatch.setattr(Brittle, "is_broken", False)

        assert trainer.train()["train/return/sum"] == 30
