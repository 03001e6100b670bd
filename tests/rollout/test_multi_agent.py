"""Agents that join, leave, return, take turns and are paid late."""

import itertools
import shutil

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import BOX, TWO, Collect, Scripted, config, lines, same_weights, train, vector

import rollscope as rs

ALL = "__all__"
IDS = ["a", 7, ("team", 1), frozenset({2})]
GAMMA, DECAY = 0.9, 0.8


@st.composite
def scripts(draw):
    """An episode in which anything may happen to any agent in any step. Rewards never follow an agent's end."""
    live = set(draw(st.sets(st.sampled_from(IDS), max_size=3)))
    script = [([agent for agent in IDS if agent in live], {}, [], [])]
    for _ in range(draw(st.integers(1, 12))):
        observed, rewards, flags = [], {}, ([], [])
        for agent in IDS:
            if agent in live and draw(st.booleans()):
                rewards[agent] = float(draw(st.integers(-9, 9)))
            if draw(st.booleans()):
                observed.append(agent)
            if agent in live and draw(st.integers(0, 4)) == 0:
                flags[draw(st.integers(0, 1))].append(agent)
                live.remove(agent)
            elif agent in observed:
                live.add(agent)
        script.append((observed, rewards, *flags))
    script[-1][draw(st.integers(2, 3))].append(ALL)
    return script


def plainly(script, steps):
    """Each agent's transitions, one step at a time: (finished at, life, obs, reward, next obs, terminated)."""
    transitions, lives = [], itertools.count()
    for now in range(steps):
        t = now % (len(script) - 1) + 1
        if t == 1:
            acting = {agent: [next(lives), 0, 0.0] for agent in script[0][0]}
        observed, rewards, terminated, truncated = script[t]
        for agent in IDS:
            own = agent in terminated or agent in truncated
            over = own or ALL in terminated or ALL in truncated
            if agent in acting:
                acting[agent][2] += rewards.get(agent, 0.0)
                life, obs, reward = acting[agent]
                if agent in observed or over:
                    dead = agent in terminated if own else ALL in terminated
                    transitions.append((now, life, obs, reward, t if agent in observed else obs, dead))
                    acting[agent] = [life, t, 0.0]
                if over:
                    del acting[agent]
            elif agent in observed and not over:
                acting[agent] = [next(lives), t, 0.0]
    return transitions


@pytest.mark.filterwarnings("ignore:No agent acted")
@settings(max_examples=150)
@given(scripts(), st.integers(1, 15))
def test_returns_transitions_and_advantages_equal_a_plain_calculation(tmp_path_factory, script, steps):
    seen, iterations = Collect(), 4
    ppo = {"lr": 0, "gamma": GAMMA, "gae_lambda": DECAY, "scale_rewards": False}
    extras = {"model": {"hidden": [], "normalize_obs": False}, "run_dir": tmp_path_factory.mktemp("run")}
    with rs.Trainer(config(Scripted, seen, steps=steps, env_config={"script": script}, ppo=ppo, **extras)) as trainer:
        trainer.set_weights("default", {"value_head.weight": [[0.5]], "value_head.bias": [1.0]})
        results = [trainer.train() for _ in range(iterations)]

    transitions, batches = plainly(script, steps * iterations), iter(seen.batches)
    for iteration in range(iterations):
        expected, ahead = [], {}
        for now, life, obs, reward, after, dead in reversed(transitions):
            if now // steps == iteration:
                error = reward + GAMMA * (0 if dead else 0.5 * after + 1) - (0.5 * obs + 1)
                ahead[life] = error + GAMMA * DECAY * ahead.get(life, 0.0)
                expected.append((obs, reward, after, dead, round(ahead[life], 6)))
        if expected:
            batch = next(batches)
            columns = (
                batch.obs[:, 0],
                batch.rewards,
                batch.next_obs[:, 0],
                batch.terminated,
                batch.advantages.round(6),
            )
            np.testing.assert_allclose(sorted(zip(*columns, strict=True)), sorted(expected), atol=1e-5)
    assert next(batches, None) is None
    assert results[-1]["episodes"] == steps * iterations // (len(script) - 1)
    for record in (record for result in results for record in result.episodes):
        assert record.total_reward == sum(sum(step[1].values()) for step in script)
        assert record.returns == {agent: sum(step[1].get(agent, 0) for step in script) for agent in record.returns}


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


class Mixed:
    """Two kinds of agent, and a third that is never announced."""

    observation_spaces = {"car_0": BOX, "car_1": BOX, "light_0": spaces.Discrete(3)}
    action_spaces = {"car_0": BOX, "car_1": BOX, "light_0": TWO}

    def get_observation_space(self, agent):
        return spaces.MultiBinary(2)

    def get_action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"car_0": vector(0), "car_1": vector(1), "light_0": 2}, {}

    def step(self, actions):
        assert all(action in self.action_spaces.get(agent, spaces.Discrete(4)) for agent, action in actions.items())
        self.t += 1
        obs = {"car_0": vector(0), "car_1": vector(1), "light_0": 2, "walker": [0, 1]}
        rewards = {"car_0": 1, "car_1": 2, "light_0": 10}
        return obs, rewards, {ALL: self.t == 3}, {ALL: False}, {"light_0": {"queue": self.t}, "weather": 4}


def test_agents_with_equal_spaces_share_a_policy_by_default():
    result = train(config(Mixed, steps=6, metrics={"info_keys": ["queue", "weather"]}))[0]

    rows = {key.split("/")[1]: value for key, value in result.items() if key.endswith("/rows")}
    assert (rows.pop("car"), rows.pop("light"), *rows.values()) == (12, 6, 4)
    assert [result[f"train/policy/car/return/{name}"] for name in ("mean", "count")] == [4.5, 4]
    assert (result["train/queue/mean"], result["train/weather/mean"], result["agent_steps"]) == (2, 4, 22)
    assert rs.load_policy("run", "light").actor()(2) in TWO
    with pytest.raises(rs.CheckpointError, match="Say which"):
        rs.load_policy("run")


def test_agents_that_differ_cannot_share_a_policy():
    with pytest.raises(rs.ConfigError, match=r"but agent 'light_0' has Discrete\(3\)"):
        train(config(Mixed, policies={"one": rs.Learned()}))


def test_policy_for_reads_the_episodes_data_once_per_life():
    asked = []

    class Deal(Collect):
        def on_episode_created(self, episode):
            episode.data["hero"] = "AB"[len(self.episodes) % 2]
            assert episode.policy_for(episode.data["hero"]) == "hero"

    def policy_for(agent, episode):
        asked.append(agent)
        return "hero" if agent == episode.data["hero"] else "villain"

    policies = {
        "hero": rs.Learned(ppo={"lr": 0.5}, model={"hidden": [3]}),
        "villain": rs.Learned(),
        "idle": rs.Learned(),
    }
    with rs.Trainer(config(lambda: Scripted(TURNS), Deal(), steps=6, policies=policies, policy_for=policy_for)) as t:
        result = t.train()

    assert asked == ["A", "B", "B", "A"]
    assert (result["train/policy/hero/return/max"], result["train/policy/hero/return/min"]) == (1.5, -1)
    assert (result["learn/hero/lr"], result["learn/villain/lr"]) == (0.5, 1e-3) and "learn/idle/lr" not in result
    assert t.get_weights("hero")["policy.0.bias"].shape == (3,)


def test_scripted_and_frozen_policies_act_but_do_not_learn():
    train(config(Turns, run_dir="old"))
    seen, told = Collect(), []

    def always_one(obs, agent, episode):
        told.append((agent, episode.length))
        return 1

    train(config(Turns, seen, steps=3, policies={"A": rs.Scripted(always_one), "B": rs.Learned()}, run_dir="scripted"))
    assert told == [("A", 0), ("A", 2)] and seen.episodes[0].history("A").actions == [1, 1]

    frozen = rs.load_policy("old").get_weights()
    result = train(config(Turns, policies={"A": rs.Frozen("old"), "B": rs.Learned()}), 2)[-1]
    assert "learn/A/lr" not in result and "learn/B/lr" in result
    shutil.rmtree("old")
    with rs.Trainer.resume("run", env=Turns) as trainer:
        assert same_weights(trainer.get_weights("A"), frozen)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policies": {"red": rs.Learned()}, "policy_for": lambda agent, episode: "redd"}, "Did you mean 'red'"),
        ({"policies": {"red": rs.Learned(), "blue": rs.Learned()}}, "Set policy_for"),
        ({"policies": {"A": rs.Scripted(lambda obs: 2), "B": rs.Learned()}}, r"action is 2.*Discrete\(2\)"),
    ],
)
def test_a_wrong_casting_is_explained(settings, message):
    with pytest.raises(rs.RollscopeError, match=message):
        train(config(Turns, **settings))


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
