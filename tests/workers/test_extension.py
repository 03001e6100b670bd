"""How a front takes part in a worker."""

from dataclasses import replace

import pytest
from toys import Counter, config
from worker_checks import slow

import rollscope as rs
from rollscope.policies.run_policies import RunPolicies
from rollscope.training.trainer import run_of
from rollscope.workers.extension import WorkerExtension


class AlwaysOne(RunPolicies):
    def choose(self, agent, episode):
        return self.chosen


class Front(WorkerExtension):
    """It has no hook, so only being an extension gets it to a worker."""

    history_in_memory = True

    def __init__(self, chosen):
        self.chosen = chosen
        self.level = 0
        self.events = []

    def make_policies(self, worker):
        self.events.append("make_policies")
        policies = AlwaysOne(worker.config, worker.device, worker.make_policy)
        policies.chosen = self.chosen
        policies.events = self.events
        return policies

    def before_call(self, worker):
        self.events.append(f"level {self.level}")


def ask_worker(trainer, question):
    (answer,) = run_of(trainer).workers.call([question], keep_workers_on_error=True)
    return answer


def settings_with(front, workers=0):
    return config(Counter, front, policies={"a": rs.Learned(), "b": rs.Learned()}, rollout={"workers": workers})


@pytest.mark.parametrize("workers", [0, slow(1)])
def test_an_extension_supplies_the_policies_when_its_attributes_have_arrived(workers):
    with rs.Trainer(settings_with(Front(chosen="b"), workers)) as trainer:
        result = trainer.train()

    assert "learn/b/lr" in result
    assert "learn/a/lr" not in result


@pytest.mark.parametrize("workers", [0, slow(1)])
def test_an_extension_makes_policies_once_and_is_told_of_each_call_with_fresh_attributes(workers):
    front = Front(chosen="a")
    with rs.Trainer(settings_with(front, workers)) as trainer:
        front.level = 1
        events = ask_worker(trainer, lambda worker: list(worker.run_policies.events))

    assert events == ["make_policies", "level 0", "level 1"]


def test_an_extension_can_keep_histories_in_memory():
    with rs.Trainer(settings_with(Front(chosen="a"))) as trainer:
        assert ask_worker(trainer, lambda worker: worker.rollout_options().history_in_memory)


def test_two_extensions_are_refused():
    with pytest.raises(ValueError, match="takes one WorkerExtension"):
        rs.Trainer(config(Counter, WorkerExtension(), WorkerExtension()))


class NoteHooks(rs.Callback):
    def __init__(self):
        self.events = []

    def on_env_created(self):
        self.events.append("env")

    def on_episode_end(self, episode):
        self.events.append(f"episode of {episode.length}")


def play_one_episode(worker, callback):
    options = replace(worker.rollout_options(), whole_episodes=True)
    return worker.extra_sampler([callback], options).sample(iteration=0, steps=[1]).records


def test_an_extra_sampler_plays_fresh_episodes_with_its_own_hooks_and_options():
    of_the_run = NoteHooks()
    extra = NoteHooks()
    with rs.Trainer(config(Counter, of_the_run, steps=3)) as trainer:
        trainer.train()
        records = ask_worker(trainer, lambda worker: play_one_episode(worker, extra))

    assert [record.total_reward for record in records] == [1 + 2 + 3 + 4 + 5]
    assert extra.events == ["episode of 5"]
    assert of_the_run.events == ["env"]


@pytest.mark.parametrize(
    "interrupt",
    [lambda worker: worker.give_up_episodes(), lambda worker: play_one_episode(worker, NoteHooks())],
    ids=["give_up_episodes", "extra_sampler"],
)
def test_training_goes_on_from_a_reset_when_its_episode_was_given_up(interrupt):
    with rs.Trainer(config(Counter, steps=3)) as trainer:
        trainer.train()
        ask_worker(trainer, interrupt)
        result = trainer.train()

        assert trainer.for_each_env(lambda env: env.t) == [3]
    assert result["episodes"] == 0
