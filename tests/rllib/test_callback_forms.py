"""The ways in which programs write and pass callbacks, and the API stack that follows from them."""

import functools
import os

import pytest
from rllib.kit import Steps, result_of, small, train

import rollscope as rs
from rollscope.rllib import (
    PPO,
    DefaultCallbacks,
    MemoryTrackingCallbacks,
    MultiCallbacks,
    PPOConfig,
    make_multi_callbacks,
)


class Stamp(DefaultCallbacks):
    def __init__(self, mark="x"):
        super().__init__()
        self.mark = mark

    def on_train_result(self, trainer, result):
        result["marks"] = result.get("marks", "") + f"{self.mark}{trainer.iteration}"


@pytest.mark.parametrize(
    ("callbacks", "marks"),
    [
        (Stamp, "x1"),
        (lambda: Stamp("l"), "l1"),
        ([functools.partial(Stamp, "a"), Stamp], "a1x1"),
        (MultiCallbacks([Stamp, Stamp]), "x1x1"),
        (make_multi_callbacks([lambda: Stamp("m"), Stamp]), "m1x1"),
        ({"on_train_result": lambda info: info["result"].update(marks=f"d{info['trainer'].iteration}")}, "d1"),
    ],
)
def test_form_of_the_callbacks_setting(callbacks, marks):
    assert result_of(small(Steps, callbacks))["marks"] == marks


def test_legacy_callbacks_dict_and_a_signature_without_kwargs():
    class Old(DefaultCallbacks):
        def __init__(self, legacy_callbacks_dict=None):
            super().__init__(legacy_callbacks_dict={"on_episode_end": lambda info: info["episode"].media.update(m=1)})

        def on_episode_end(self, worker, base_env, policies, episode):
            super().on_episode_end(worker, base_env, policies, episode)
            episode.custom_metrics["length"] = episode.length

    result = result_of(small(Steps, Old))

    assert (result["custom_metrics"]["length_mean"], result["episode_media"]) == (3, {"m": [1, 1]})


class Either(DefaultCallbacks):
    def on_episode_end(self, *, episode, worker=None, **_):
        episode.custom_metrics["old"] = worker is not None


class NamesWorker(DefaultCallbacks):
    def on_sample_end(self, worker, **_):
        pass


class NamesEnv(DefaultCallbacks):
    def on_episode_start(self, env, **_):
        pass


class OldOnlyHook(DefaultCallbacks):
    def on_create_policy(self, **_):
        pass


@pytest.mark.parametrize(
    ("change", "old"),
    [
        (lambda c: c, False),
        (lambda c: c.to_dict(), False),
        (lambda c: c.rollouts(), True),
        (lambda c: c.rollouts().to_dict(), True),
        (lambda c: c.rollouts().rl_module(), False),
        (lambda c: c.rollouts().training(train_batch_size_per_learner=6), False),
        (lambda c: c.rollouts().callbacks([Either, NamesEnv]), False),
        (lambda c: c.rl_module().callbacks([Either, NamesWorker]), True),
        (lambda c: c.callbacks([Either, OldOnlyHook]), True),
        (lambda c: {"env": Steps, "num_workers": 0, "train_batch_size": 6, "callbacks": Either}, True),
    ],
)
def test_stack_follows_from_the_programs_style(change, old):
    algorithm = PPO(change(small(Steps, Either)))

    assert algorithm.train()["custom_metrics"]["old_mean"] == old
    algorithm.stop()


def test_unpinned_episode_has_both_stacks_members_and_a_pinned_one_has_its_own():
    def members(new):
        found = []

        def look(episode, **_):
            found.append((hasattr(episode, "user_data"), hasattr(episode, "custom_data")))

        result = result_of(small(new=new).callbacks(on_episode_end=look))
        return (*found[0], "episode_reward_mean" in result)

    assert [members(new) for new in (None, False, True)] == [(True,) * 3, (True, False, False), (False, True, False)]


def test_hook_that_will_never_fire_is_named():
    class Misspelt(DefaultCallbacks):
        def on_episode_ended(self, **_):
            pass

    with pytest.warns(rs.RollscopeWarning, match="on_create_policy will never be called"):
        train(small(Steps, OldOnlyHook, new=True), 0)
    with pytest.warns(rs.RollscopeWarning, match="Did you mean 'on_episode_end'"):
        train(small(Steps, Misspelt), 0)


def test_parameter_that_can_get_no_value_is_refused_at_start():
    with pytest.raises(rs.ConfigError, match="on_episode_end needs agent"):
        PPOConfig().environment(Steps).callbacks(on_episode_end=lambda agent: None).build()


@pytest.mark.slow
def test_workers_build_their_own_callbacks_and_get_what_the_algorithm_assigns(tmp_path):
    class Levels(DefaultCallbacks):
        def __init__(self):
            self.level, self.made_in, self.file = 0, os.getpid(), (tmp_path / str(os.getpid())).open("a")

        def on_episode_end(self, *, worker, episode, **_):
            episode.custom_metrics.update(level=self.level, own=self.made_in == os.getpid() and self.file.writable())

        def on_train_result(self, **_):
            self.file.flush()
            self.level += 1

    config = small(Steps, Levels, workers=2).reporting(metrics_num_episodes_for_smoothing=1)

    _, results = train(config.evaluation(evaluation_interval=2, evaluation_duration=1), 2)

    assert [(r["custom_metrics"]["level_min"], r["custom_metrics"]["own_min"]) for r in results] == [(0, 1), (1, 1)]
    assert results[1]["evaluation"]["custom_metrics"]["level_mean"] == 1


@pytest.mark.slow
def test_rebuilt_worker_is_announced_and_gets_the_callbacks_state():
    class Crash(DefaultCallbacks):
        armed, rebuilt = False, ()

        def on_episode_end(self, *, worker, episode, **_):
            if self.armed and not worker.env.context.recreated_worker:
                os._exit(1)
            episode.custom_metrics["armed"] = self.armed

        def on_workers_recreated(self, *, worker_set, worker_ids, **_):
            self.rebuilt += (*worker_ids, worker_set.num_healthy_remote_workers())

        def on_env_runners_recreated(self, *, env_runner_indices, is_evaluation, **_):
            self.rebuilt += (*env_runner_indices, is_evaluation)

        def on_train_result(self, **_):
            self.armed = True

    with pytest.warns(rs.RollscopeWarning, match="Worker 1 failed"):
        algorithm, results = train(small(Steps, Crash, workers=1).fault_tolerance(recreate_failed_workers=True), 2)

    assert algorithm.callbacks.rebuilt == (1, 1, 1, False) and results[1]["custom_metrics"]["armed_max"] == 1


@pytest.mark.slow
def test_error_in_a_workers_hook_ends_the_run_as_itself():
    with pytest.raises(ZeroDivisionError):
        train(small(workers=1).callbacks(on_episode_step=lambda **_: 1 / 0))


@pytest.mark.slow
def test_memory_tracking_reports_the_workers_memory():
    import tracemalloc

    try:
        metrics = result_of(small(Steps, MemoryTrackingCallbacks, batch=3))["custom_metrics"]
    finally:
        tracemalloc.stop()

    assert metrics["tracemalloc/worker/rss_mean"] > 10_000
