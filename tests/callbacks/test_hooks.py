"""Hook order, the episode object, and what hooks may change."""

import collections
import gc
import weakref

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, Collect, Counter, Walk, config, told, train, vector

import rollscope as rs
from rollscope.callbacks.binding import HOOKS


def test_every_hook_fires_in_the_stated_order():
    events = []

    class Noting(Counter):
        def reset(self, **arguments):
            events.append("reset")
            return super().reset(**arguments)

    def note(name):
        return lambda self: events.append(name.removeprefix("on_"))

    everything = type("Everything", (rs.Callback,), {name: note(name) for name in HOOKS})
    train(config(Noting, everything, steps=3, env_config={"length": 2}, evaluation={"every": 1, "episodes": 1}))

    opening = ["episode_created", "reset", "episode_start"]
    whole = [*opening, "episode_step", "episode_step", "trajectory", "episode_end"]
    # Before the first evaluation, envs are probed with no episode hooks.
    probing = slice(events.index("evaluate_start") + 1, len(events) - events[::-1].index("env_created") - 1)
    assert set(events[probing]) == {"env_created", "reset"}
    del events[probing]
    assert events == [
        *("env_created", "trainer_start", *whole, *opening, "episode_step", "trajectory", "sample_end", "learn_start"),
        *("evaluate_start", "env_created", *whole, "evaluate_end", "train_result", "checkpoint_saved", "trainer_close"),
    ]


def test_the_end_hook_sees_its_own_env_before_the_reset():
    seen = []

    class Look(rs.Callback):
        def on_episode_end(self, env, episode):
            seen.append((episode.env_index, env.context.env_index, env.t))

    train(config(Counter, Look(), envs=3, steps=30))

    assert sorted(seen) == [(index, index, 5) for index in range(3) for _ in range(2)]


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


def test_fragments_cut_trajectories_but_not_the_batch_or_its_episodes():
    seen = Collect()
    result = train(config(Counter, seen, steps=10, rollout={"fragment_steps": 4}))[0]

    assert [trajectory.rewards.tolist() for trajectory in seen.trajectories] == [[1, 2, 3, 4], [5], [1, 2, 3], [4, 5]]
    assert (len(seen.batches[0]), result["train/return/sum"]) == (10, 30)


def test_whole_episodes_fire_the_sample_hook_once():
    counts = dict.fromkeys(["on_episode_start", "on_episode_step", "on_episode_end", "on_sample_end"], 0)

    def count(name):
        return lambda self: counts.update({name: counts[name] + 1})

    counting = type("Counting", (rs.Callback,), {name: count(name) for name in counts})
    result = train(config(Counter, counting, steps=18, rollout={"whole_episodes": True}))[0]

    assert list(counts.values()) == [4, 20, 4, 1] and result["env_steps"] == 20


@pytest.mark.parametrize(("envs", "steps"), [(3, 10), (16, 5), (4, 64)])
def test_an_iteration_takes_exactly_its_steps_and_envs_share_them_evenly(envs, steps):
    with rs.Trainer(config(Counter, envs=envs, steps=steps, env_config={"length": 10**6})) as trainer:
        assert [trainer.train()["env_steps"] for _ in range(envs)] == [steps * (k + 1) for k in range(envs)]
        assert trainer.for_each_env(lambda env: env.t) == [steps] * envs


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


def test_edits_to_rewards_and_estimates_are_trained_on_but_not_logged():
    class Shape(Collect):
        def on_trajectory(self, trajectory):
            trajectory.rewards *= 2
            trajectory.advantages[0] = 77

    seen = Shape()
    results = train(config(Counter, seen, steps=3), 2)

    assert [batch.rewards.tolist() for batch in seen.batches] == [[2, 4, 6], [8, 10, 2]]
    assert seen.batches[1].advantages[[0, 2]] == pytest.approx([77, 77])
    assert results[1]["train/return/mean"] == 15


def test_advantages_set_before_the_update_decide_it():
    class Favour(rs.Callback):
        def on_learn_start(self, batch):
            batch.advantages = np.where(batch.actions == 1, 1.0, -1.0)

    seen = Collect()
    train(config(Counter, Favour(), seen, steps=100, ppo={"epochs": 10, "lr": 0.02}), 8)

    assert seen.batches[-1].actions.mean() > 0.9


def test_a_trajectory_holds_the_networks_outputs():
    seen = Collect()
    train(config(Walk, seen, steps=6))

    (trajectory,) = seen.trajectories
    probabilities = np.exp(trajectory.dist_inputs) / np.exp(trajectory.dist_inputs).sum(1, keepdims=True)
    assert np.exp(trajectory.log_probs) == pytest.approx(probabilities[range(6), trajectory.actions], rel=1e-5)
    assert trajectory.terminated.tolist() == [False] * 5 + [True]
    assert np.array_equal(trajectory.obs[1:], trajectory.next_obs[:-1])
    assert (len(trajectory.values), len(trajectory.infos), trajectory.policy) == (6, 7, "default")


def test_episodes_and_their_data_are_freed_as_they_end():
    alive = weakref.WeakSet()

    class Hoard(rs.Callback):
        most = 0

        def on_episode_start(self, episode):
            episode.data["bulk"] = bytes(100_000)
            alive.add(episode)
            self.most = max(self.most, len(alive))

    hoard = Hoard()
    gc.disable()
    try:
        result = train(config(Counter, hoard, envs=4, steps=1000, env_config={"length": 1}))[0]
    finally:
        gc.enable()

    assert hoard.most <= 4
    assert len(result.episodes[0].data["bulk"]) == 100_000 and "32 MB" in repr(result.episodes[-1].data["bulk"])


def test_hooks_get_the_arguments_that_they_name_in_any_order():
    got = []

    class Picky(rs.Callback):
        def on_episode_end(self, metrics, *, env, extra=3):
            got.append((hasattr(metrics, "histogram"), type(env), extra))

        def on_train_result(self, **everything):
            got.append(sorted(everything))

    train(config(Counter, Picky(), steps=5))

    assert got == [(True, Counter, 3), ["result", "trainer"]]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"on_episode_ends": lambda self: None}, "Did you mean 'on_episode_end'"),
        ({"onEpisodeStep": lambda self: None}, "Did you mean 'on_episode_step'"),
        ({"on_episode_end": lambda self, epsiode: None}, "Did you mean 'episode'"),
        ({"on_train_result": lambda self, worker: None}, "It may name: result, trainer"),
    ],
)
def test_a_wrong_hook_is_refused_at_start_up(members, message, tmp_path):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(Counter, type("Mine", (rs.Callback,), members)))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("hook", "step"), [("on_episode_created", 0), ("on_episode_step", 1), ("on_trajectory", 5), ("on_episode_end", 5)]
)
def test_an_error_in_a_hook_surfaces_as_itself_and_says_where(hook, step):
    def fail(self, episode):
        if episode.env_index == 1:
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        train(config(Counter, type("Bug", (rs.Callback,), {hook: fail}), envs=2, rollout={"max_restarts": 5}))

    assert all(part in told(caught.value) for part in (hook, "env 1", "episode train-1", f"step {step}"))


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
