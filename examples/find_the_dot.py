"""Learning from pixels: python examples/find_the_dot.py

It needs the torch extra. An image observation gets a CNN with no setting.
"""

import gymnasium
import numpy as np

import rollscope as rs

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class FindTheDot(gymnasium.Env):
    """Walk a green square onto a red one on a 5x5 board, in at most 10 moves."""

    observation_space = gymnasium.spaces.Box(0, 255, (20, 20, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.walker, self.dot = (np.array(divmod(cell, 5)) for cell in self.np_random.choice(25, 2, replace=False))
        self.moves = 0
        return self.render(), {}

    def step(self, action):
        self.walker, self.moves = np.clip(self.walker + MOVES[action], 0, 4), self.moves + 1
        found = bool((self.walker == self.dot).all())
        return self.render(), float(found), found, self.moves == 10, {}

    def render(self):
        picture = np.zeros((20, 20, 3), np.uint8)
        for channel, (row, column) in enumerate((4 * self.dot, 4 * self.walker)):
            picture[row : row + 4, column : column + 4, channel] = 255
        return picture


if __name__ == "__main__":
    config = rs.Config(env=FindTheDot, ppo={"gamma": 0.8, "epochs": 4}, stop={"env_steps": 60_000})
    with rs.Trainer(config) as trainer:
        trainer.fit()
        print(f"Found the dot in {trainer.evaluate(episodes=200)['eval/return/mean']:.1%} of 200 episodes.")
