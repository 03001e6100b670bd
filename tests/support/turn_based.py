"""A game of three turns, as a script for `toys.Scripted` and as a PettingZoo env."""

import pettingzoo
from toys import BOX, TWO, vector

ALL = "__all__"


TURNS = [(["A"], {}, [], []), (["B"], {}, [], []), (["A"], {"A": 0.5}, [], []), ([], {"A": 1, "B": -1}, [ALL], [])]


class Turns(pettingzoo.AECEnv):
    """TURNS through PettingZoo's turn-based interface."""

    possible_agents = ["A", "B"]

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return TWO

    def observe(self, agent):
        return vector(self.t)

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, ["A", "B"], "A"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys("AB", 0) for _ in range(4)
        )
        self.infos = {"A": {}, "B": {}}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.t += 1
        self.rewards = dict.fromkeys("AB", 0) | TURNS[self.t][1]
        self.terminations = dict.fromkeys("AB", self.t == 3)
        self.agent_selection = "AB"[self.t % 2]
