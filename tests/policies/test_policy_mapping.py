"""Which policy acts for which agent."""

import shutil

import pytest
from gymnasium import spaces
from toys import BOX, TWO, Collect, Scripted, config, same_weights, train, vector
from turn_based import ALL, TURNS, Turns

import rollscope as rs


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


def test_one_of_several_saved_policies_must_be_named():
    train(config(Mixed, steps=6))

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


def test_a_scripted_policy_gets_the_arguments_that_it_names():
    seen = Collect()
    asked = []

    def always_one(obs, agent, episode):
        asked.append((agent, episode.length))
        return 1

    train(config(Turns, seen, steps=3, policies={"A": rs.Scripted(always_one), "B": rs.Learned()}))

    assert asked == [("A", 0), ("A", 2)]
    assert seen.episodes[0].history("A").actions == [1, 1]


def test_a_frozen_policy_does_not_learn():
    train(config(Turns, run_dir="old"))

    result = train(config(Turns, policies={"A": rs.Frozen("old"), "B": rs.Learned()}), 2)[-1]

    assert "learn/A/lr" not in result
    assert "learn/B/lr" in result


def test_a_run_keeps_a_frozen_policy_whose_source_is_gone():
    train(config(Turns, run_dir="old"))
    frozen = rs.load_policy("old").get_weights()
    train(config(Turns, policies={"A": rs.Frozen("old"), "B": rs.Learned()}), 2)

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
def test_a_wrong_choice_of_policy_is_explained(settings, message):
    with pytest.raises(rs.RollscopeError, match=message):
        train(config(Turns, **settings))
