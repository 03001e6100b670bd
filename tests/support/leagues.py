"""A run whose rivals come and go, for every backend."""

from games import Highest, high
from toys import config

import rollscope as rs


def newest_is_rival(agent, policies):
    return "main" if agent in ("a", "player_1") else policies[-1]


def league(*callbacks, env=Highest, **settings):
    return config(env, *callbacks, policies={"main": rs.Learned()}, policy_for=newest_is_rival, **settings)


def rivals(result):
    return {key.split("/")[2] for key in result if key.startswith("train/policy/")} - {"main"}


class Rotation(rs.Callback):
    """After each iteration, replaces the rival by one of the next kind."""

    def on_train_result(self, trainer):
        for old in trainer.policies[1:]:
            trainer.remove_policy(old)
        specs = [rs.Learned(algorithm="dqn"), rs.Scripted(high), rs.Frozen(trainer.save(), policy="main"), rs.Learned()]
        trainer.add_policy(f"rival{trainer.iteration}", specs[trainer.iteration % 4])


def check_rotation(**rollout):
    with rs.Trainer(league(Rotation(), envs=2, rollout=rollout)) as trainer:
        results = [trainer.train() for _ in range(5)]

    assert [rivals(result) for result in results] == [set(), {"rival1"}, {"rival2"}, {"rival3"}, {"rival4"}]
    assert "learn/rival3/kl" in results[3] and "learn/rival4/epsilon" in results[4]
    assert results[1]["train/policy/rival1/return/min"] >= 0
