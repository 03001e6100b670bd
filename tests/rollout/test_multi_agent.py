"""Agents that join, leave, return, take turns and are paid late."""

import itertools

import numpy as np
import pytest
from toys import Collect, Scripted, config, lines, train
from turn_based import ALL, TURNS, Turns

import rollscope as rs


@pytest.mark.parametrize("env", [lambda: Scripted(TURNS), Turns])
def test_a_player_is_paid_when_it_is_not_its_turn(env):
    seen = Collect()
    result = train(config(env, seen, steps=3))[0]

    got = {each.agent: (each.rewards.tolist(), each.terminated[-1]) for each in seen.trajectories}
    assert got == {"A": ([0.5, 1], True), "B": ([-1], True)}
    assert seen.trajectories[0].others["B"] is seen.trajectories[1]
    assert seen.episodes[0].returns == {"A": 1.5, "B": -1}
    assert (seen.episodes[0].history("B").rewards, len(seen.episodes[0].history("B").obs)) == ([-1], 2)
    assert (result["train/agent/A/return/mean"], result["train/policy/default/return/count"]) == (1.5, 2)
    assert (result["env_steps"], result["agent_steps"], result["train/return/mean"]) == (3, 3, 0.5)


LATE = [(["a", "b"], {}, [], []), (["a", "b"], {}, ["b"], []), (["a"], {}, [], []), (["a"], {"b": 5}, [ALL], [])]


@pytest.mark.parametrize(("steps", "trained_twice"), [(3, 0), (4, 0), (1, 1)])
def test_a_reward_after_an_agent_has_left_trains_its_last_action(steps, trained_twice):
    seen = Collect()
    results = train(config(Scripted, seen, steps=steps, env_config={"script": LATE}), 12 // steps)

    assert [record.returns["b"] for result in results for record in result.episodes] == [5] * 4
    assert sum(batch.rewards[batch.terminated].sum() for batch in seen.batches) == 5 * 4
    assert sum(map(len, seen.batches)) == 16 + trained_twice


def test_a_row_carried_over_a_cut_keeps_the_log_probability_that_chose_its_action():
    script = [(["slow"], {}, [], []), *[(["fast"], {"fast": 1}, [], [])] * 6, (["slow"], {}, [ALL], [])]
    seen = Collect()
    with rs.Trainer(config(Scripted, seen, steps=4, env_config={"script": script})) as trainer:
        trainer.train()
        trainer.set_weights("default", {"policy_head.bias": [9.0, -9.0]})
        trainer.train()

    slow = next(each for each in seen.trajectories if each.agent == "slow")
    assert np.exp(slow.log_probs) == pytest.approx([0.5], abs=0.02)


def test_metric_names_stay_few_when_agent_ids_never_repeat():
    numbers = itertools.count()

    class Strangers(Scripted):
        def reset(self, **arguments):
            agent = next(numbers)
            self.script = [([agent], {}, [], []), ([], {agent: 1}, [ALL], [])]
            return super().reset()

    results = train(config(Strangers, steps=100, env_config={"script": []}), 3)

    assert len({key for result in results for key in result if key.startswith("train/agent/")}) == 33 * 6
    assert results[-1]["train/agent/(others)/return/count"] == 100
    assert lines("run/episodes.jsonl")[-1]["returns"] == {"299": 1}


def test_a_group_acts_as_one_agent():
    seen = Collect()
    train(config(Scripted, seen, steps=3, env_config={"script": LATE}, agent_groups={"team": ["a", "b"]}))

    history = seen.episodes[0].history("team")
    assert seen.episodes[0].agents == ["team"] and history.rewards == [0, 0, 5]
    assert np.asarray(history.obs)[:, :, 0].tolist() == [[0, 0], [1, 1], [2, 1], [3, 1]]
    assert len(history.actions[0]) == 2 and history.infos[-1]["rewards"] == {"a": 0, "b": 5}


@pytest.mark.slow
def test_a_pettingzoo_parallel_env_gives_the_returns_of_a_plain_replay():
    from mpe2 import simple_spread_v4

    seen = Collect()
    train(config(simple_spread_v4.parallel_env, seen, envs=2, steps=15), 4)

    episode, env, total = seen.episodes[1], simple_spread_v4.parallel_env(), 0.0
    env.reset(seed=episode.seed)
    for step in range(25):
        total += sum(env.step({agent: episode.history(agent).actions[step] for agent in env.agents})[1].values())
    assert episode.total_reward == pytest.approx(total) and episode.truncated and episode.length == 25


def test_a_batch_can_be_counted_in_agent_steps():
    script = [("abc", {}, [], []), ("abc", {}, [], []), ("a", {}, ["b", "c"], []), ("a", {}, [ALL], [])]
    settings = config(Scripted, steps=7, env_config={"script": script}, rollout={"batch_unit": "agent_steps"})

    assert [(result["env_steps"], result["agent_steps"]) for result in train(settings, 2)] == [(3, 7), (6, 14)]
