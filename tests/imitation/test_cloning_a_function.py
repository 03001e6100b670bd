"""`imitate.source` as a function: what is cloned, from which states, and with which kinds of env and network."""

import gymnasium
import numpy as np
import pytest
from cloning import ENV, TEACHER, agreement, each_algorithm, imitating, sign
from gymnasium import spaces
from toys import BOX, TWO, Collect, Counter, OneLegal, Walk, lines, same_weights, vector
from turn_based import Turns

import rollscope as rs


@each_algorithm
def test_the_clone_acts_as_its_source_before_any_training(algorithm):
    with rs.Trainer(imitating(ENV[algorithm], TEACHER[algorithm], algorithm)) as trainer:
        assert agreement(trainer.actor()) > 0.95
        assert (trainer.iteration, trainer.env_steps) == (0, 0)


@each_algorithm
def test_the_clone_is_saved_and_scored_at_iteration_0(algorithm):
    rs.Trainer(imitating(ENV[algorithm], TEACHER[algorithm], algorithm)).close()

    (evaluation,) = lines("run/evaluations.jsonl")
    assert evaluation["iteration"] == 0 and evaluation["eval/vs/source/paired"] == 1
    assert agreement(rs.load_policy("run").actor()) > 0.95


def test_the_function_is_asked_once_for_each_of_the_steps():
    asked = []

    def counting(obs):
        asked.append(obs)
        return sign(obs)

    with rs.Trainer(imitating(Walk, counting, steps=333, evaluation={"episodes": 0})) as trainer:
        result = trainer.train()

    assert len(asked) == result["imitate_env_steps"] == 333


class Slippery(gymnasium.Env):
    """The source always goes right. Only a slip to the left reaches negative places."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return vector(0), {}

    def step(self, action):
        self.place += 1 if action else -1
        return vector(self.place), 0.0, abs(self.place) == 2, False, {}


def test_the_function_is_asked_in_states_that_only_the_clone_reaches():
    places = set()

    def go_right(obs):
        places.add(int(obs[0]))
        return 1

    rs.Trainer(imitating(Slippery, go_right, steps=2000, evaluation={"episodes": 0})).close()

    assert places == {-1, 0, 1}


def test_the_value_is_warmed_up_before_training():
    hooks = Collect()
    settings = imitating(Counter, lambda obs: 1, steps=4000, callbacks=[hooks], ppo={"gamma": 1.0, "minibatch": 32})

    with rs.Trainer(settings) as trainer:
        trainer.train()

    batch = hooks.batches[-1]
    still_to_come = [sum(range(int(step) + 1, 6)) for step in batch.obs[:, 0]]
    np.testing.assert_allclose(batch.values, still_to_come, atol=1.0)


def test_the_anchor_fades_to_nothing_over_its_steps():
    with rs.Trainer(imitating(Walk, sign, anchor_steps=120)) as trainer:
        strengths = [trainer.train().get("learn/default/anchor") for _ in range(4)]

    assert strengths == [pytest.approx(0.75**3), pytest.approx(0.5**3), pytest.approx(0.25**3), None]


class Spiteful(rs.Callback):
    """Pays for the opposite of what the source does."""

    def on_learn_start(self, batch):
        batch.rewards = -batch.rewards


@pytest.mark.slow
@each_algorithm
def test_the_anchor_holds_the_clone_against_early_updates(algorithm):
    def distance_after_training(anchor_steps):
        settings = imitating(ENV[algorithm], TEACHER[algorithm], algorithm, anchor_steps=anchor_steps)
        changes = {"run_dir": f"run-{anchor_steps}", "callbacks": [Spiteful()], algorithm: {"lr": 0.02}}
        with rs.Trainer(
            settings.replace(**changes, rollout={"batch_steps": 300 if algorithm == "ppo" else 120})
        ) as trainer:
            for _ in range(60 if algorithm == "ppo" else 15):
                trainer.train()
            return 1 - agreement(trainer.actor())

    assert distance_after_training(10**6) < distance_after_training(0) - 0.2


@pytest.mark.parametrize("algorithm", ["sac", "dqn"])
def test_the_demonstrations_stay_in_a_replay_buffer_that_has_wrapped_around(algorithm):
    settings = imitating(ENV[algorithm], TEACHER[algorithm], algorithm).replace(**{algorithm: {"buffer_steps": 40}})

    with rs.Trainer(settings) as trainer:
        rows = [trainer.train()["learn/default/buffer_rows"] for _ in range(4)]

    # 600 steps in episodes of 6 have 700 observations.
    assert rows == [735, 740, 740, 740]


@pytest.mark.parametrize("where", ["obs", "info"])
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_masks_hold_while_cloning(algorithm, where):
    def only_legal(obs, info):
        return int(np.argmax((obs if where == "obs" else info)["action_mask"]))

    with rs.Trainer(imitating(OneLegal, only_legal, algorithm, env_config={"where": where})) as trainer:
        assert trainer.evaluate()["eval/return/mean"] == 50


def test_a_source_that_breaks_the_mask_is_named_with_its_step():
    with pytest.raises(rs.EnvError, match=r"imitate.source chose .* episode imitate-0, step \d"):
        rs.Trainer(imitating(OneLegal, lambda obs: 0))


@pytest.mark.parametrize("action", [7, float("nan"), "left", None])
def test_a_source_that_gives_no_valid_action_is_named(action):
    with pytest.raises(rs.RollscopeError, match=r"imitate\.source"):
        rs.Trainer(imitating(Walk, lambda obs: action))


def test_each_seat_of_a_turn_based_game_is_cloned_by_its_own_policy():
    policies = {"A": rs.Learned(), "B": rs.Learned(algorithm="dqn", dqn={"minibatch": 8})}

    with rs.Trainer(imitating(Turns, lambda obs, agent: int(agent == "A"), policies=policies)) as trainer:
        assert (trainer.actor("A")(vector(0)), trainer.actor("B")(vector(1))) == (1, 0)


def test_only_the_listed_policies_are_cloned():
    policies = {"A": rs.Learned(), "B": rs.Learned()}
    settings = imitating(Turns, lambda obs, agent: {"A": 1}[agent], policies=policies)

    with rs.Trainer(settings.replace(imitate={"policies": ["A"]})) as trainer:
        result = trainer.train()

    assert "learn/A/anchor" in result and "learn/B/anchor" not in result


def test_a_vector_env_is_cloned():
    with rs.Trainer(imitating(lambda: gymnasium.vector.SyncVectorEnv([Walk] * 3), sign)) as trainer:
        assert agreement(trainer.actor()) > 0.95


class Nested(Walk):
    observation_space = spaces.Dict({"x": BOX, "side": spaces.Discrete(2, start=3)})
    action_space = spaces.Dict({"push": spaces.Box(10, 20, (1,)), "gear": spaces.Discrete(3, start=-1)})

    def look(self):
        return {"x": vector(self.x), "side": 3 + self.t % 2}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        _, *rest = super().step(1)
        return self.look(), *rest


def test_nested_actions_are_cloned_in_the_envs_units():
    def source(obs):
        return {"push": np.clip(15 + obs["x"], 10, 20), "gear": -1 if obs["side"] == 3 else 1}

    with rs.Trainer(imitating(Nested, source)) as trainer:
        actions = [trainer.actor()({"x": vector(x), "side": side}) for x, side in [(-1, 3), (1, 4)]]

    assert [action["gear"] for action in actions] == [-1, 1]
    assert [action["push"][0] for action in actions] == pytest.approx([14, 16], abs=0.3)


@pytest.mark.slow
def test_a_recurrent_clone_remembers_what_its_source_does():
    def first_sign(obs, episode):
        return episode.data.setdefault("first", sign(obs))

    model = {"hidden": [16], "recurrent": True, "memory": 8}
    settings = imitating(Walk, first_sign, steps=1200, model=model, env_config={"length": 3})
    with rs.Trainer(settings.replace(imitate={"lr": 0.02, "epochs": 15})) as trainer:
        chosen = []
        for first in (-1, 1):
            actor = trainer.actor()
            chosen.append([actor(vector(x)) for x in (first, -first, -first)])

    assert chosen == [[0, 0, 0], [1, 1, 1]]


class Picture(Walk):
    observation_space = spaces.Box(0, 255, (12, 12, 1), np.uint8)

    def look(self):
        picture = np.zeros((12, 12, 1), np.uint8)
        picture[:, 9 if self.x > 0 else 2] = 255
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        _, *rest = super().step(action)
        return self.look(), *rest


@pytest.mark.slow
def test_a_cnn_is_cloned():
    settings = imitating(Picture, lambda obs: int(obs[0, 9, 0] > 0), steps=200).replace(imitate={"epochs": 5})

    with rs.Trainer(settings) as trainer:
        assert trainer.evaluate()["eval/vs/source/return/diff"] == 0


@pytest.mark.slow
def test_workers_give_the_same_clone():
    def clone(workers):
        settings = imitating(Walk, sign, run_dir=f"run-{workers}").replace(rollout={"envs": 2, "workers": workers})
        with rs.Trainer(settings) as trainer:
            return trainer.get_weights()

    alone, shared = clone(0), clone(2)

    for name, expected in alone.items():
        np.testing.assert_allclose(shared[name], expected, atol=1e-3)


def test_the_same_seed_gives_the_same_clone():
    def clone(run_dir):
        with rs.Trainer(imitating(Walk, sign, run_dir=run_dir)) as trainer:
            return trainer.get_weights()

    assert same_weights(clone("one"), clone("other"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imitate": {"source": "nowhere.py:f"}}, "nowhere.py"),
        ({"imitate": {"source": "runs/nowhere"}}, "does not exist"),
        ({"imitate": {"policies": ["defalt"]}}, "'defalt', which is no learned policy"),
        ({"imitate": {"source": None}}, "no imitate.source"),
        ({"imitate": {"episodes": [1]}}, "is a function"),
        ({"policies": {"a": rs.Scripted(sign)}}, "no policy learns"),
        ({"evaluation": {"baselines": {"source": "random"}}}, "another name"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(changes, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(imitating(Walk, sign).replace(**changes))
