"""`model.critic`: a value that sees what the policy does not."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, TWO, Collect, Walk, config, same_weights, vector
from turn_based import Turns

import rollscope as rs


class Blind:
    """Both agents are paid a hidden number on each of three steps, b with the opposite sign. They observe the step."""

    possible_agents = ["a", "b"]
    observation_space, action_space = BOX, TWO

    def look(self):
        return dict.fromkeys("ab", vector(self.t))

    def reset(self, *, seed=None, options=None):
        self.t, self.hidden = 0, np.random.default_rng(seed).normal()
        return self.look(), {}

    def step(self, actions):
        self.t += 1
        return self.look(), {"a": self.hidden, "b": -self.hidden}, {"__all__": self.t == 3}, {"__all__": False}, {}


class WithState(Blind):
    def state(self):
        return vector(1000 + self.hidden)


class WithStateSpace(WithState):
    state_space = BOX


class WithNestedState(Blind):
    def state(self):
        return {"hidden": self.hidden, "more": (vector(1, 2), vector(3))}


class SeenByTheOther(Blind):
    """Each agent is paid what the other observes."""

    def look(self):
        return {"a": vector(self.others[1]), "b": vector(self.others[0])}

    def reset(self, *, seed=None, options=None):
        self.others = np.random.default_rng(seed).normal(size=2)
        return self.look(), {}

    def step(self, actions):
        return self.look(), dict(zip("ab", self.others, strict=True)), {"__all__": True}, {"__all__": False}, {}


class InAField(gymnasium.Env):
    observation_space, action_space = spaces.Dict({"seen": BOX, "hidden": BOX}), TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"seen": vector(self.np_random.normal()), "hidden": vector(self.np_random.normal())}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.obs["hidden"][0]), True, False, {}


def explained(env, critic, iterations=6, lr=0.01, **model):
    model = {"hidden": [32, 32], "critic": critic, **model}
    settings = config(env, envs=4, steps=400, model=model, ppo={"epochs": 10, "lr": lr})
    with rs.Trainer(settings) as trainer:
        return [trainer.train() for _ in range(iterations)][-1]["learn/default/explained_variance"]


@pytest.mark.parametrize(
    ("env", "critic"),
    [
        (WithState, "state"),
        (WithStateSpace, "state"),
        (WithNestedState, "state"),
        (SeenByTheOther, "state"),
        (InAField, ["hidden"]),
    ],
)
def test_the_central_critic_explains_what_only_it_can_see(env, critic):
    assert explained(env, critic) > 0.9


@pytest.mark.parametrize("env", [WithState, SeenByTheOther])
def test_the_plain_critic_does_not(env):
    assert explained(env, "own") < 0.2


@pytest.mark.slow
def test_a_recurrent_policy_has_a_central_critic():
    assert explained(WithState, "state", recurrent=True, memory=4) > 0.9


class WithPicture(Blind):
    def state(self):
        return np.full((8, 8, 1), 200 if self.hidden > 0 else 50, np.uint8)

    def reset(self, *, seed=None, options=None):
        answer = super().reset(seed=seed)
        self.hidden = np.sign(self.hidden)
        return answer


@pytest.mark.slow
def test_a_state_that_is_a_picture_gets_a_cnn():
    assert explained(WithPicture, "state", lr=0.002) > 0.9


def test_a_loaded_policy_needs_no_hidden_field_and_ignores_one():
    explained(InAField, "hidden", iterations=1)
    policy = rs.load_policy("run")

    def actions(**hidden):
        return policy.actor(sample=True, seed=0).batch([{"seen": vector(x), **hidden} for x in range(50)])

    assert actions() == actions(hidden=vector(1e4)) == actions(hidden=None)


def test_a_policy_with_a_state_is_loaded_evaluated_and_frozen_in_an_env_that_has_none():
    with rs.Trainer(config(WithState, model={"critic": "state"})) as trainer:
        trainer.train()

    assert rs.load_policy("run").actor()(vector(0)) in (0, 1)
    assert rs.evaluate("run", env=Blind)["eval/length/mean"] == 3
    with rs.Trainer(config(Blind, run_dir="other", policies={"a": rs.Learned(), "b": rs.Frozen("run")})) as trainer:
        assert trainer.train()["learn/a/rows"] == 10


def test_hooks_read_the_central_values_in_training_and_none_in_evaluation():
    hooks = Collect()
    settings = config(WithState, hooks, steps=300, model={"critic": "state"}, ppo={"epochs": 20, "lr": 0.01})
    with rs.Trainer(settings) as trainer:
        for _ in range(5):
            trainer.train()
        last = hooks.trajectories[-1]
        values_and_returns = [(life.values[0], life.rewards.sum()) for life in hooks.trajectories[-50:]]
        assert np.corrcoef(values_and_returns, rowvar=False)[0, 1] > 0.9
        trainer.evaluate(episodes=1)

    assert hooks.trajectories[-1] is not last and hooks.trajectories[-1].values is None


@pytest.mark.parametrize(("env", "critic"), [(WithState, "state"), (Turns, "state"), (InAField, "hidden")])
def test_a_resumed_run_equals_an_unbroken_one(env, critic):
    settings = config(env, steps=12, model={"critic": critic}, stop={"iterations": 3})
    with rs.Trainer(settings.replace(run_dir="whole")) as whole:
        whole.fit()
    with rs.Trainer(settings.replace(stop={"iterations": 1})) as first_part:
        first_part.fit()

    with rs.Trainer.resume("run", stop={"iterations": 3}) as resumed:
        resumed.fit()

    assert same_weights(resumed.get_weights(), whole.get_weights())


@pytest.mark.slow
@pytest.mark.parametrize("rollout", [{"workers": 2}, {"remote_envs": True}])
def test_the_state_is_read_wherever_the_env_lives(rollout):
    settings = config(
        WithState, envs=2, steps=300, rollout=rollout, model={"critic": "state"}, ppo={"epochs": 20, "lr": 0.01}
    )

    with rs.Trainer(settings) as trainer:
        assert [trainer.train() for _ in range(5)][-1]["learn/default/explained_variance"] > 0.9


def test_self_play_and_cloning_work_with_a_central_critic():
    imitate = {"source": lambda obs: 1, "steps": 60, "epochs": 5}
    settings = config(WithState, steps=30, model={"critic": "state"}, self_play={"every": 1}, imitate=imitate)

    with rs.Trainer(settings) as trainer:
        results = [trainer.train() for _ in range(3)]

        assert results[-1]["self_play/pool"] == 4 and trainer.actor()(vector(0)) == 1


class BadState(Blind):
    def state(self):
        return vector(np.nan if self.t == 2 else 0)


@pytest.mark.parametrize(
    ("env", "model", "message"),
    [
        (Walk, {"critic": "state"}, r"no state\(\) method"),
        (lambda: gymnasium.vector.SyncVectorEnv([Walk]), {"critic": "state"}, "vector env"),
        (InAField, {"critic": "hiden"}, "Did you mean 'hidden'"),
        (InAField, {"critic": ["seen", "hidden"]}, "nothing to see"),
        (InAField, {"critic": "hidden", "share_layers": True}, "share_layers"),
        (BadState, {"critic": "state"}, r"state\(\) holds NaN"),
    ],
)
def test_a_critic_that_cannot_be_fed_is_refused(env, model, message):
    with pytest.raises(rs.RollscopeError, match=message), rs.Trainer(config(env, model=model)) as trainer:
        trainer.train()


def test_only_ppo_has_a_central_critic():
    with pytest.raises(rs.ConfigError, match="is for ppo"):
        rs.Config(env=Blind, algorithm="dqn", model={"critic": "state"})
