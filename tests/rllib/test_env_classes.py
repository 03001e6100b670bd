"""RLlib's env classes and wrappers."""

import numpy as np
import pettingzoo
from gymnasium import spaces
from rllib.kit import BOX, TWO, Pair, Steps, result_of, small

from rollscope.rllib import (
    MultiAgentEnv,
    ParallelPettingZooEnv,
    PettingZooEnv,
    make_multi_agent,
    register_env,
)


def test_group_earns_its_members_sum_and_lists_their_infos():
    infos = []
    register_env(
        "group",
        lambda config: Pair().with_agent_groups(
            {"group": ["a", "b"]}, spaces.Tuple([BOX] * 2), spaces.Tuple([TWO] * 2)
        ),
    )
    config = small("group", batch=4).callbacks(
        on_episode_step=lambda episode, **_: infos.append(episode.last_info_for("group"))
    )

    assert result_of(config)["env_runners"]["agent_episode_returns_mean"] == {"group": 8.0}
    assert infos[0] == {"_group_info": [{"t": 1}, {"t": 1}], "_group_rewards": [1.0, 2.0]}


def test_make_multi_agent_runs_copies():
    result = result_of(small(make_multi_agent(Steps), num_agents=3, length=2))

    assert result["env_runners"]["agent_episode_returns_mean"] == {"0": 3.0, "1": 3.0, "2": 3.0}


def test_turn_based_pettingzoo_game_is_zero_sum():
    config = small(lambda _: PettingZooEnv(pettingzoo.make("aec", "classic/rps_v2", max_cycles=5)), batch=40)

    result = result_of(config.multi_agent(policies={"player_0", "player_1"}, policy_mapping_fn=lambda agent, *_: agent))

    first, second = (np.array(result["hist_stats"][f"policy_player_{side}_reward"]) for side in (0, 1))
    assert len(first) == 4 and first.any() and (first == -second).all()


def test_parallel_pettingzoo_agents_with_different_spaces_get_policies_at_build():
    from mpe2 import simple_speaker_listener_v4 as game

    config = small(lambda _: ParallelPettingZooEnv(game.parallel_env(max_cycles=5)), batch=10)
    config.multi_agent(policies={"speaker", "listener"}, policy_mapping_fn=lambda agent, *_, **__: agent[:-2])
    algorithm = config.build()

    assert [algorithm.get_policy(name).action_space.n for name in ("speaker", "listener")] == [3, 5]
    assert algorithm.train()["episode_len_mean"] == 5
    algorithm.stop()


def test_env_with_no_spaces_takes_those_of_the_policies():
    class Bare(MultiAgentEnv):
        def __init__(self, config):
            self.num_agents = 1

        def reset(self):
            return {0: 1}

        def step(self, actions):
            return {0: 0}, {0: 2.0}, {"__all__": True}, {}

    assert result_of(small(Bare).multi_agent(policies={"p": (None, TWO, TWO, {})}))["policy_reward_mean"] == {"p": 2.0}


def test_a_batch_counted_by_agent_steps_holds_that_many():
    result = result_of(small(Pair, batch=12).multi_agent(count_steps_by="agent_steps"))

    assert (result["num_env_steps_sampled_lifetime"], result["agent_timesteps_total"]) == (8, 12)
