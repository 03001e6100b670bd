"""`rollout.overlap`: workers sample the next batch while the trainer learns."""

import gymnasium
import numpy as np
import pytest
from games import Highest
from toys import BOX, config, iterations, same_weights, vector

import rollscope as rs
from rollscope.learners.ppo.learner import PPO
from rollscope.storage.finding import find_checkpoint
from rollscope.training import speed_advice

pytestmark = pytest.mark.slow


class Pick(gymnasium.Env):
    """One step, which pays the action's number."""

    observation_space = BOX
    action_space = gymnasium.spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return vector(self.np_random.normal()), {}

    def step(self, action):
        return vector(0), float(action), True, False, {}


def always(trainer, action):
    trainer.set_weights(None, {"policy_head.bias": 50 * np.eye(8, dtype=np.float32)[action]})


class CountsUp(rs.Callback):
    """After iteration n the policy takes action n, and the hooks log n."""

    level = 0

    def on_trainer_start(self, trainer):
        always(trainer, 0)

    def on_episode_end(self, episode):
        episode.log("level", self.level)

    def on_train_result(self, trainer):
        self.level = trainer.iteration
        always(trainer, trainer.iteration)


def overlapping(env, *callbacks, workers=1, **settings):
    return config(env, *callbacks, **{"envs": 2, "rollout": {"overlap": True, "workers": workers}, **settings})


@pytest.mark.parametrize("evaluation", [{}, {"every": 1, "episodes": 2}])
def test_weights_and_a_callbacks_changes_arrive_one_iteration_later(evaluation):
    with rs.Trainer(overlapping(Pick, CountsUp(), workers=0, evaluation=evaluation)) as trainer:
        results = [trainer.train() for _ in range(5)]

    assert [result["train/return/mean"] for result in results] == [0, 0, 1, 2, 3]
    assert [result["train/level/mean"] for result in results] == [0, 0, 1, 2, 3]
    assert [result["env_steps"] for result in results] == [10, 20, 30, 40, 50]
    assert all(record.iteration == result["iteration"] for result in results for record in result.episodes)


def test_rows_keep_the_log_probabilities_that_chose_them():
    seen = []

    class Watcher(CountsUp):
        def on_learn_start(self, batch):
            seen.append(batch.log_probs.min())

    with rs.Trainer(overlapping(Pick, Watcher())) as trainer:
        for _ in range(4):
            trainer.train()

    assert seen == pytest.approx([0] * 4, abs=1e-4)


@pytest.mark.parametrize("algorithm", [{}, {"algorithm": "dqn", "dqn": {"warmup_steps": 10}}])
def test_a_seed_repeats_with_any_number_of_workers(algorithm):
    algorithm = algorithm and algorithm | {"ppo": {"epochs": rs.PPOConfig().epochs}}
    weights = []
    for workers in (1, 2):
        settings = overlapping("CartPole-v1", workers=workers, steps=64, run_dir=f"run{workers}", **algorithm)
        with rs.Trainer(settings.replace(stop={"iterations": 4})) as trainer:
            trainer.fit()
            weights.append(trainer.get_weights())

    assert all(np.allclose(weights[0][name], weights[1][name], atol=1e-4) for name in weights[0])


def test_a_lagging_batch_is_weighted_and_centred(monkeypatch):
    """With one-step episodes an advantage is the reward less the value, so the weights can be read off."""
    seen = []
    run_epochs = PPO._run_epochs  # noqa: SLF001

    def watching(self, batch, read_rows, experience, *rest):
        seen.append((experience, self.policy.log_probs_of(batch)))
        return run_epochs(self, batch, read_rows, experience, *rest)

    monkeypatch.setattr(PPO, "_run_epochs", watching)
    with rs.Trainer(overlapping(Pick, steps=200, ppo={"lr": 0.03, "epochs": 4})) as trainer:
        trainer.train()
        trainer.train()

    experience, sampled_log_probs = seen[-1]
    weights = np.exp(experience.log_prob - sampled_log_probs)
    errors = experience.value_target - experience.value
    assert weights.std() > 0.05
    np.testing.assert_allclose(
        experience.advantage, weights * (errors - np.average(errors, weights=weights)), atol=1e-4
    )


def test_the_best_checkpoint_holds_the_weights_that_sampled_its_score():
    best = {"best_by": "train/return/mean", "keep": 1}
    with rs.Trainer(overlapping(Pick, CountsUp(), checkpoint=best, stop={"iterations": 5})) as trainer:
        assert trainer.fit()["train/return/mean"] == 3

    assert rs.load_policy("run").actor()(vector(0)) == 3


class Latecomer:
    """One step an episode. From the third on, an agent with other spaces joins, and only that one pays."""

    def __init__(self):
        self.episodes = 0

    def get_observation_space(self, agent):
        return BOX

    def get_action_space(self, agent):
        return gymnasium.spaces.Discrete(2 if agent == "early" else 3)

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return dict.fromkeys(["early", "late"][: 1 + (self.episodes > 2)], vector(0)), {}

    def step(self, actions):
        rewards = {agent: float(agent == "late") / self.episodes for agent in actions}
        return dict.fromkeys(actions, vector(0)), rewards, {"__all__": True}, {"__all__": False}, {}


def test_the_best_checkpoint_holds_a_policy_that_first_appeared_in_its_batch():
    settings = config(Latecomer, steps=1, rollout={"overlap": True}, stop={"iterations": 4})
    named = {"policies": {"early": rs.Learned(), "late": rs.Learned()}}
    with rs.Trainer(settings.replace(checkpoint={"best_by": "train/return/mean"}, **named)) as trainer:
        trainer.fit()

    best = find_checkpoint("run")
    assert (best.iteration, sorted(best.policy_ids)) == (1, ["early", "late"])


def test_loading_a_checkpoint_drops_the_batch_of_other_weights():
    with rs.Trainer(overlapping(Pick, ppo={"lr": 0})) as trainer:
        always(trainer, 5)
        trainer.train()
        saved = trainer.save("five")
        always(trainer, 1)
        trainer.train()
        trainer.train()

        trainer.load(saved)

        assert (trainer.train()["train/return/mean"], trainer.iteration) == (5, 2)


def test_a_resume_neither_loses_nor_repeats_an_episode():
    settings = overlapping(Pick)
    with rs.Trainer(settings) as trainer:
        ids = [record.id for _ in range(2) for record in trainer.train().episodes]
    with rs.Trainer.resume(settings) as trainer:
        ids += [record.id for record in trainer.train().episodes]

    assert sorted(ids) == sorted(f"train-{number}" for number in range(30))
    assert iterations() == [1, 2, 3]


def test_a_policy_does_not_learn_from_its_removed_namesake():
    policies = {"a": rs.Learned(), "b": rs.Learned()}
    with rs.Trainer(overlapping(Highest, policies=policies, self_play={"every": 1})) as trainer:
        trainer.train()
        trainer.remove_policy("b")
        trainer.add_policy("b", rs.Learned())
        first_weights = trainer.get_weights("b")

        trainer.train()
        assert same_weights(trainer.get_weights("b"), first_weights)
        assert "learn/b/rows" in trainer.train()


class BreaksLater(Pick):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 7:
            raise RuntimeError("The simulator broke.")
        return super().step(action)


def test_an_error_in_the_next_batch_is_raised_in_its_own_iteration():
    with rs.Trainer(overlapping(BreaksLater)) as trainer:
        trainer.train()
        with pytest.raises(RuntimeError, match="The simulator broke"):
            trainer.train()

    assert iterations() == [1]


@pytest.mark.parametrize(
    ("sampling", "learning", "cores", "flags"),
    [(9, 1, 8, "workers 7 --rollout.overlap,"), (9, 1, 2, "workers 2,"), (5, 5, 2, "workers 1 --rollout.overlap,")],
)
def test_a_slow_run_is_told_which_setting_to_try(monkeypatch, sampling, learning, cores, flags):
    monkeypatch.setattr(speed_advice, "usable_cores", lambda: cores)
    times = {"time/sample_s": sampling, "time/learn_s": learning}

    assert flags in speed_advice.speed_advice(rs.Config(env=Pick), times)
    assert speed_advice.speed_advice(rs.Config(env=Pick, rollout={"workers": 2}), times) is None
    assert speed_advice.speed_advice(rs.Config(env=Pick), {"time/sample_s": 1, "time/learn_s": 9}) is None
