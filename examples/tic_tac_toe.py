"""A turn-based game with action masks, learnt against a random opponent: python examples/tic_tac_toe.py

It needs: pip install pettingzoo
"""

import random

import numpy as np
import pettingzoo

import rollscope as rs

SEATS = ("player_1", "player_2")


def make_env(render_mode=None):
    return pettingzoo.make("aec", "classic/tictactoe_v3", render_mode=render_mode)


def random_move(obs):
    return random.choice(np.flatnonzero(obs["action_mask"]))


class Seats(rs.Callback):
    """Seats the learner first in half of the games, and logs how it did."""

    def on_episode_created(self, episode):
        episode.data["seat"] = SEATS[episode.seed % 2]

    def on_episode_end(self, episode):
        episode.log("won", episode.returns[episode.data["seat"]] > 0)
        # The game answers an illegal move by ending with a score that does not sum to zero.
        episode.log("illegal", episode.total_reward != 0)


def policy_for(agent, episode):
    return "learner" if agent == episode.data["seat"] else "opponent"


if __name__ == "__main__":
    config = rs.Config(
        env=make_env,
        callbacks=[Seats()],
        policies={"learner": rs.Learned(), "opponent": rs.Scripted(random_move)},
        policy_for=policy_for,
        stop={"env_steps": 80_000},
    )
    with rs.Trainer(config) as trainer:
        trainer.fit()
        result = trainer.evaluate(episodes=400)
    print(f"Won {result['eval/won/mean']:.1%} of 400 games, with {result['eval/illegal/sum']:.0f} illegal moves.")
