"""The settings of SAC and DQN: their defaults, what is refused, and when updates are made."""

import numpy as np
import pytest
from gymnasium import spaces
from off_policy import COUNTER, PUSH, WALK, Batches, PushCounter, both, settings
from toys import TWO, Counter, same_weights, train

import rollscope as rs
from rollscope.cli import main
from rollscope.config.algorithm_defaults import with_algorithm_defaults


@both
def test_an_algorithm_has_defaults_of_its_own_which_the_users_settings_beat(algorithm):
    config = rs.Config(env=COUNTER[algorithm], algorithm=algorithm, model={"activation": "tanh"}, progress=False)

    with rs.Trainer(config) as trainer:
        filled = trainer.config

    assert (filled.rollout.envs, filled.rollout.batch_steps) == (1, 128)
    assert (filled.model.hidden, filled.model.activation) == ((256, 256), "tanh")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algorithm": "sac", "ppo": {"lr": 0.1}}, "ppo.lr is set, but no policy is trained by ppo"),
        ({"dqn": {"prioritized": True}}, "Set algorithm = 'dqn'"),
        ({"policies": {"a": rs.Learned(sac={"tau": 0.1})}}, "'a' has sac settings, but is trained by ppo"),
    ],
)
def test_settings_of_an_algorithm_that_is_not_used_are_refused(given, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Config(env=Counter, **given)


@pytest.mark.parametrize(
    ("algorithm", "space", "cure"),
    [
        ("dqn", PUSH, "'sac' or 'ppo'"),
        ("dqn", spaces.MultiDiscrete([2, 3]), "= 'ppo'"),
        ("sac", TWO, "'dqn' or 'ppo'"),
        ("sac", spaces.Box(0, np.inf, (1,)), "two finite bounds"),
        ("sac", spaces.Tuple([PUSH, TWO]), "= 'ppo'"),
    ],
)
def test_an_action_space_that_an_algorithm_cannot_serve_is_refused_with_one_that_can(algorithm, space, cure):
    with pytest.raises(rs.ConfigError, match=cure):
        rs.Trainer(settings(algorithm, type("Env", (Counter,), {"action_space": space})))


def test_check_refuses_what_training_would(capsys):
    assert main(["check", "CartPole-v1", "--algorithm", "sac"]) == 1

    assert "SAC needs Box actions" in capsys.readouterr().err


@both
def test_a_network_without_hidden_layers_trains(algorithm):
    (result,) = train(settings(algorithm, COUNTER[algorithm], model={"hidden": []}))

    assert result["learn/default/updates"] == 5


def test_more_workers_than_ppo_has_envs_get_one_each():
    config = rs.Config(env=Counter, algorithm="dqn", rollout={"workers": 20})

    assert with_algorithm_defaults(config).rollout.envs == 20


def test_an_epsilon_above_one_is_refused():
    with pytest.raises(rs.ConfigError, match=r"dqn\.epsilon should be a chance"):
        rs.Config(env=Counter, algorithm="dqn", dqn={"epsilon": [[0, 5], [10, 0]]})


@pytest.mark.slow
@both
def test_a_recurrent_network_is_refused(algorithm):
    with pytest.raises(rs.ConfigError, match="recurrent network cannot be trained"):
        rs.Trainer(settings(algorithm, COUNTER[algorithm], model={"recurrent": True}))


@both
def test_a_buffer_that_cannot_fit_is_refused_at_the_start(algorithm):
    with pytest.raises(rs.ConfigError, match=rf"replay buffer needs at least .* Lower {algorithm}\.buffer_steps"):
        rs.Trainer(settings(algorithm, COUNTER[algorithm], learning={"buffer_steps": 10**12}))


def test_the_buffers_memory_is_stated_at_the_start(capsys):
    train(settings("sac", PushCounter, learning={"buffer_steps": 10**6}, progress=True))

    # Four bytes each for the observation, the action, the reward and the link, and one for the end.
    assert "Replay buffer: 17.0 MB when it is full; it starts empty" in "".join(capsys.readouterr())


@both
def test_updates_begin_after_the_warm_up_and_keep_their_rate(algorithm):
    learning = {"warmup_steps": 25, "updates_per_step": 0.25}

    results = train(settings(algorithm, COUNTER[algorithm], learning=learning), 6)

    assert [result["learn/default/updates"] for result in results] == [0, 0, 1, 3, 6, 8]


def test_sac_warms_up_with_uniform_actions():
    seen = Batches()
    train(settings("sac", PushCounter, seen, steps=900, learning={"warmup_steps": 950, "buffer_steps": 2000}))

    assert np.quantile(seen.batches[0].actions, [0.1, 0.5, 0.9]) == pytest.approx([-1.6, 0, 1.6], abs=0.15)


@both
def test_updates_that_diverge_are_undone(algorithm):
    with rs.Trainer(settings(algorithm, WALK[algorithm], learning={"lr": [[10, 1e-3], [20, 1e38]]})) as trainer:
        trainer.train()
        before = trainer.get_weights()

        with pytest.raises(rs.DivergedError, match=f"Lower {algorithm}.lr"):
            trainer.train()

        assert same_weights(trainer.get_weights(), before)
