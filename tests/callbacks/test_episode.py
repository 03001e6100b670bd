"""The episode that hooks get, and its history."""

import collections
import gc
import weakref

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, Collect, Counter, config, train, vector

import rollscope as rs


@pytest.mark.parametrize("fragment", [1, 4, 5, 10, 64])
def test_an_episode_is_whole_however_it_is_cut(fragment):
    class Keep(Collect):
        def on_episode_step(self, episode):
            episode.data.setdefault("seen", []).append(episode.last_reward())

    seen = Keep()
    train(config(Counter, seen, steps=fragment, env_config={"length": 10}), -(-10 // fragment))

    episode, history = seen.episodes[0], seen.episodes[0].history()
    assert (episode.length, episode.total_reward, episode.terminated, episode.truncated) == (10, 55, True, False)
    assert history.rewards == episode.data["seen"] == list(range(1, 11))
    assert np.asarray(history.obs).ravel().tolist() == [info["t"] for info in history.infos] == list(range(11))
    assert len(history.actions) == 10 and history.actions[-1] == episode.last_action()


def test_history_is_safe_from_an_env_that_rewrites_its_arrays_and_dicts():
    class Reuser(Counter):
        observation_space = spaces.Dict(a=spaces.Dict(b=BOX))
        action_space = spaces.Box(1, 2, (1,))
        obs, info = {"a": {"b": vector(0)}}, {"deep": {"list": [], "array": vector(0)}}

        def reset(self, *, seed=None, options=None):
            self.t = self.obs["a"]["b"][0] = 0
            self.info["deep"]["list"].clear()
            return self.obs, self.info

        def step(self, action):
            action[:] = -1
            self.t += 1
            self.obs["a"]["b"][0] = self.info["deep"]["array"][0] = self.t
            self.info["deep"]["list"].append(self.t)
            return self.obs, 0, self.t == 3, False, self.info

    seen = Collect()
    train(config(Reuser, seen, steps=7))

    history = seen.episodes[0].history()
    assert [obs["a"]["b"][0] for obs in history.obs] == [0, 1, 2, 3]
    assert [info["deep"]["list"] for info in history.infos] == [[], [1], [1, 2], [1, 2, 3]]
    assert all(action >= 1 for action in history.actions)
    assert seen.batches[0].next_obs["a"]["b"].ravel().tolist() == [1, 2, 3, 1, 2, 3, 1]


def test_a_history_stays_as_it_was_when_it_was_taken():
    taken = []

    class Take(rs.Callback):
        def on_episode_step(self, episode):
            taken.append(episode.history())

    train(config(Counter, Take(), steps=3))

    assert [(each.rewards[:], each.obs[-1][0]) for each in taken] == [([1], 1), ([1, 2], 2), ([1, 2, 3], 3)]


class Hoard(rs.Callback):
    """Puts 100 kB into each episode's data, and notes the most episodes that were alive at once."""

    def __init__(self):
        self.alive = weakref.WeakSet()
        self.most_alive = 0

    def on_episode_start(self, episode):
        episode.data["bulk"] = bytes(100_000)
        self.alive.add(episode)
        self.most_alive = max(self.most_alive, len(self.alive))


def test_episodes_are_freed_as_they_end_with_no_help_from_the_garbage_collector():
    hoard = Hoard()
    gc.disable()
    try:
        train(config(Counter, hoard, envs=4, steps=100, env_config={"length": 1}))
    finally:
        gc.enable()

    assert hoard.most_alive <= 4


def test_the_records_of_a_batch_carry_a_bounded_amount_of_episode_data():
    (result,) = train(config(Counter, Hoard(), envs=4, steps=400, env_config={"length": 1}))

    assert len(result.episodes[0].data["bulk"]) == 100_000
    assert "32 MB" in repr(result.episodes[-1].data["bulk"])


def test_a_hook_may_set_attributes_of_its_own_on_an_episode():
    class Own(Collect):
        def on_episode_start(self, episode):
            episode.state = episode.lives = episode.adapter = "mine"

    seen = Own()
    train(config(Counter, seen, steps=5))

    assert (seen.episodes[0].state, seen.episodes[0].total_reward) == ("mine", 15)


def test_counters_and_named_tuples_in_an_info_are_copied_as_they_are():
    pair = collections.namedtuple("pair", "array")

    class Tallying(Counter):
        tally, array = collections.Counter(), vector(0)

        def step(self, action):
            self.tally["steps"] += 1
            self.array += 1
            return *super().step(action)[:4], {"tally": self.tally, "pair": pair(self.array)}

    seen = Collect()
    train(config(Tallying, seen, steps=5))

    infos = seen.episodes[0].history().infos[1:]
    assert [info["tally"]["steps"] for info in infos] == [info["pair"].array for info in infos] == [1, 2, 3, 4, 5]
