"""Spaces, masks, the ways to name an env, and what a wrong env is told."""

import json
import math
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, Collect, Counter, OneLegal, config, told, train, vector

import rollscope as rs
from rollscope.spaces import from_json, leaves, to_json

NESTED = spaces.Dict(
    place=spaces.Box(-np.inf, np.array([[1.0, 2.0]]), dtype=np.float64),
    parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[4, 0]])]),
    flags=spaces.MultiBinary([2, 2]),
    scalar=spaces.Box(0, 9, (), np.int16),
)


def test_nested_observations_are_stored_and_given_back_whole():
    class Sampler(Counter):
        observation_space = NESTED

        def reset(self, **arguments):
            return NESTED.sample(), {}

        def step(self, action):
            return NESTED.sample(), 0.0, True, False, {}

    seen = Collect()
    train(config(Sampler, seen))

    for path, space in leaves(NESTED):
        stored, given = seen.batches[0].obs, [episode.history().obs[0] for episode in seen.episodes]
        for key in path:
            stored, given = stored[key], [each[key] for each in given]
        assert stored.dtype == space.dtype
        np.testing.assert_allclose(stored, given, rtol=1e-6)


def test_spaces_survive_json():
    for space in (NESTED, spaces.Dict([(np.int64(3), BOX), (("a", 1), BOX)])):
        assert from_json(json.loads(json.dumps(to_json(space), allow_nan=False))) == space


def answering(space=BOX, first=None, **third_step):
    class Wrong(Counter):
        observation_space = space

        def reset(self, **arguments):
            super().reset(**arguments)
            return space.sample() if first is None else first, {}

        def step(self, action):
            self.t += 1
            answer = {"obs": space.sample(), "reward": 0.0, "terminated": False, "truncated": False, "info": {}}
            wrong = self.t == 3 and self.context.env_index == 1
            return tuple((answer | third_step if wrong else answer).values())

    return Wrong


PAIR = spaces.Dict(speed=spaces.Box(0, 1, (3,)), gear=spaces.Discrete(3))


@pytest.mark.parametrize(
    ("env", "parts"),
    [
        (answering(obs=vector(1, 2)), ["obs has shape (2,)", "(1,)"]),
        (answering(obs=vector(math.nan)), ["obs holds NaN"]),
        (answering(obs="high"), ["obs should be numbers"]),
        (answering(obs=None), ["None as the observation"]),
        (answering(PAIR, obs={"speed": np.zeros(4), "gear": 0}), ["obs['speed']", "(4,)", "(3,)"]),
        (answering(PAIR, obs={"speed": [0, math.inf, 0], "gear": 0}), ["obs['speed'] holds infinity", "index 1"]),
        (answering(PAIR, obs={"speed": np.zeros(3)}), ["obs['gear'] is missing"]),
        (answering(PAIR, obs={"speed": np.zeros(3), "gear": 3}), ["obs['gear'] is 3", "Discrete(3)"]),
        (answering(reward=math.nan), ["reward is NaN"]),
        (answering(reward=[1, 2]), ["reward should be one number"]),
        (answering(reward=None), ["reward should be one number"]),
        (answering(info={"action_mask": [0, 0]}), ["action_mask allows no action"]),
        (answering(info={"action_mask": [1, 1, 1]}), ["action_mask has 3 entries", "2 choices"]),
        (answering(extra=1), ["step() should return"]),
    ],
)
def test_bad_data_names_the_env_the_step_and_the_field(env, parts):
    with pytest.raises(rs.EnvError) as caught:
        train(config(env, envs=2))

    assert all(part in str(caught.value) for part in (*parts, "env 1", "step 3")), caught.value


def test_harmless_types_are_cast():
    result = train(config(answering(obs=[np.float64(1)], reward=np.array([2]), terminated=np.True_), envs=2))[0]

    assert result["train/return/mean"] == 2


def test_an_all_false_mask_is_accepted_on_a_terminal_step():
    assert train(config(answering(info={"action_mask": [0, 0]}, terminated=True), envs=2))[0]["episodes"] == 1


def test_an_error_in_the_env_surfaces_as_itself_and_the_trainer_can_go_on():
    class Brittle(Counter):
        broken = True

        def step(self, action):
            if Brittle.broken and self.t == 3:
                raise OSError("bad wheel")
            return super().step(action)

    with rs.Trainer(config(Brittle)) as trainer:
        with pytest.raises(OSError, match="bad wheel") as caught:
            trainer.train()
        Brittle.broken = False

        assert trainer.train()["train/return/sum"] == 30
    assert "env 0, episode train-0" in told(caught.value) and "step 4" in told(caught.value)


@pytest.mark.parametrize("where", ["obs", "info"])
@pytest.mark.parametrize("sample", [False, True])
def test_masks_hold_in_training_evaluation_video_and_the_loaded_policy(where, sample):
    evaluation = {"every": 1, "episodes": 20, "sample": sample, "baselines": {"random": "random"}}
    result = train(config(OneLegal, steps=1000, env_config={"where": where}, evaluation=evaluation, video={"every": 1}))
    assert result[0]["eval/return/sum"] == result[0]["train/return/sum"] == 1000 and len(result[0].media) == 1

    env, actor = OneLegal(where), rs.load_policy("run").actor(sample)
    obs, info = env.reset(seed=0)
    for _ in range(1000):
        obs, *_, info = env.step(actor(obs, info=info))


def test_a_mask_may_be_nested_as_the_actions_are():
    class Nested(Counter):
        action_space = spaces.Dict(dials=spaces.MultiDiscrete([2, 3]), force=BOX, gear=spaces.Discrete(2, start=7))
        info = {"action_mask": {"dials": ([0, 1], [0, 0, 1]), "gear": [1, 0]}}

        def reset(self, **arguments):
            return vector(0), self.info

        def step(self, action):
            return vector(0), float([*action["dials"], action["gear"]] == [1, 2, 7]), True, False, self.info

    assert train(config(Nested, steps=50))[0]["train/return/min"] == 1


def test_an_env_is_an_id_a_class_a_factory_a_module_or_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", Counter))
    for name in ("my sim.py", "json.py"):
        (tmp_path / name).write_text("from toys import Counter\ndef make(length):\n    return Counter(length)\n")
    named = ["Mine-v0", Counter, lambda length: Counter(length), lambda config: Counter(**config), "toys:Counter"]

    for place, env in enumerate([*named, "my sim.py:make", "json.py:make"]):
        result = train(config(env, env_config={"length": 2}, run_dir=f"run{place}"))[0]

        assert result["train/length/mean"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "toys:Countr"}, "Did you mean 'Counter'"),
        ({"env": "nowhere.py:Env"}, "There is no file"),
        ({"env": "no_such_module:Env"}, "There is no module"),
        ({"env": lambda: None}, "Return the env"),
        ({"env": Counter, "env_config": {"lenght": 3}}, "Did you mean 'length'"),
        ({"env": type("Text", (Counter,), {"observation_space": spaces.Text(5)})}, "not supported"),
    ],
)
def test_an_env_that_cannot_be_made_is_explained_and_leaves_no_folder(settings, message, tmp_path):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(**settings))
    assert not (tmp_path / "run").exists()


def test_every_episode_has_its_own_seed_unless_reseeding_is_off():
    seeds = {}
    for name, settings in {"0": {}, "1": {"seed": 1}, "once": {"rollout": {"reseed": False}}}.items():
        results = train(config(Counter, envs=3, steps=30, run_dir=name, **settings), 2)
        seeds[name] = [record.seed for result in results for record in result.episodes]

    assert len({*seeds["0"], *seeds["1"]}) == 24
    assert seeds["once"] == seeds["0"][:3] + [None] * 9
