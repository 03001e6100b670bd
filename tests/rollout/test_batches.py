"""How many steps a batch has, and where it is cut."""

import pytest
from toys import Collect, Counter, Scripted, config, train

import rollscope as rs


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


def test_a_step_that_fails_does_not_count_towards_a_batch_of_agent_steps():
    script = [("abc", {}, [], [])] * 20

    class FailsOnce(Scripted):
        def __init__(self, context):
            super().__init__(script)
            self.fails = not context.restarts

        def step(self, actions):
            if self.fails and self.t == 1:
                raise OSError("gone")
            return super().step(actions)

    (result,) = train(config(FailsOnce, steps=11, rollout={"batch_unit": "agent_steps", "max_restarts": 1}))

    assert result["agent_steps"] == 12
