"""PettingZoo's turn-based (AEC) envs."""

import gymnasium
import pytest
from pettingzoo import AECEnv
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import BaseParallelWrapper, turn_based_aec_to_parallel
from toys import Collect, config, same_weights, train, weights_after

import rollscope as rs


class Turns(AECEnv):
    """Two agents make three moves each. Move k pays the mover k and the other agent 10.

    Its arguments choose among the ways in which real envs keep their rewards.

    Args:
        zeroes: Whether it zeroes the mover's `_cumulative_rewards`.
        accumulates: Whether it adds `rewards` to `_cumulative_rewards`.
        rewards: What `rewards` holds after a move: "kept" as it was paid, "cleared", or "as_last", the cumulative ones.
    """

    metadata = {}
    possible_agents = ["a", "b"]

    def __init__(self, zeroes=True, accumulates=True, rewards="kept"):
        self.zeroes = zeroes
        self.accumulates = accumulates
        self.rewards_after_move = rewards

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(7)

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(7)

    def observe(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.moves = 0
        self.agents = ["a", "b"]
        self.agent_selection = "a"
        self.rewards = {"a": 0, "b": 0}
        self._cumulative_rewards = {"a": 0, "b": 0}
        self.terminations = {"a": False, "b": False}
        self.truncations = {"a": False, "b": False}
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        other = "b" if mover == "a" else "a"
        self.moves += 1
        self.rewards = {mover: self.moves, other: 10}
        if self.zeroes:
            self._cumulative_rewards[mover] = 0
        if self.accumulates:
            self._accumulate_rewards()
        if self.rewards_after_move == "cleared":
            self._clear_rewards()
        if self.rewards_after_move == "as_last":
            self.rewards = dict(self._cumulative_rewards)
        self.terminations = dict.fromkeys("ab", self.moves == 6)
        self.agent_selection = other


@pytest.mark.parametrize(
    "habit", [{}, {"rewards": "cleared"}, {"rewards": "as_last"}, {"zeroes": False}, {"accumulates": False}], ids=str
)
def test_an_env_pays_the_same_through_last_as_through_rewards(habit):
    seen = Collect()

    train(config(Turns, seen, steps=12, env_config=habit))

    assert len(seen.episodes) == 2
    for episode in seen.episodes:
        assert episode.returns == {"a": 1 + 3 + 5 + 30, "b": 2 + 4 + 6 + 30}
        assert list(episode.history("a").rewards) == [11, 13, 15]


def test_an_episode_that_is_cut_keeps_the_rewards_that_last_had_not_yet_shown():
    (result,) = train(config(Turns, env_config={"rewards": "cleared"}, rollout={"max_episode_steps": 3}))

    assert result["train/return/mean"] == 1 + 2 + 3 + 30


def tictactoe_as_parallel():
    return turn_based_aec_to_parallel(tictactoe.env())


def test_turn_based_aec_to_parallel_trains_as_the_env_inside_it():
    converted = weights_after(config(tictactoe_as_parallel, steps=30))
    plain = weights_after(config(tictactoe.env, steps=30, run_dir="plain"))

    assert same_weights(converted, plain)


def test_a_wrapper_round_turn_based_aec_to_parallel_is_refused():
    with pytest.raises(rs.ConfigError, match="Pass the AEC env itself"):
        rs.Trainer(config(tictactoe_as_parallel, wrappers=[BaseParallelWrapper]))
