"""What the trainer does to a callback reaches the workers' copies, and nothing comes back."""

import threading
from pathlib import Path

import numpy as np
import pytest
from toys import Counter, config, train
from worker_checks import slow

import rollscope as rs

TWO_WORKERS = {"workers": 2}


@pytest.mark.slow
def test_a_flag_inside_a_dict_is_rearmed_although_the_trainers_copy_never_changes():
    class Inner(rs.Callback):
        flags = {"armed": True}

        def on_episode_end(self, episode):
            episode.log("fired", self.flags["armed"])
            self.flags["armed"] = False

        def on_train_result(self):
            self.flags["armed"] = True

    callback = Inner()
    results = train(config(Counter, callback, envs=2, steps=30, rollout=TWO_WORKERS), 3)

    assert [result["train/fired/sum"] for result in results] == [2, 2, 2]
    assert type(callback) is Inner


@pytest.mark.slow
def test_a_worker_keeps_its_own_changes_and_reading_them_in_the_trainer_warns_once():
    class Tally(rs.Callback):
        def __init__(self):
            self.count = 0

        def on_episode_end(self, episode):
            self.count += 1
            episode.log("count", self.count)

        def on_train_result(self, result):
            result["seen"] = self.count

    with pytest.warns(rs.RollscopeWarning, match=r"Tally\.count is read in the trainer.*result\.episodes") as warned:
        results = train(config(Counter, Tally(), envs=2, rollout=TWO_WORKERS), 3)

    assert len(warned) == 1
    assert (results[-1]["seen"], results[-1]["train/count/max"]) == (0, 3)


@pytest.mark.slow
def test_reading_a_container_in_the_trainer_leaves_the_workers_own_alone():
    class Keeper(rs.Callback):
        def __init__(self):
            self.kept = []

        def on_episode_end(self, episode):
            self.kept.append(episode.id)
            episode.log("kept", len(self.kept))

        def on_train_result(self, result):
            result["kept"] = len(self.kept)

    with pytest.warns(rs.RollscopeWarning, match="never come back"):
        results = train(config(Counter, Keeper(), rollout={"workers": 1}), 3)

    assert results[-1]["train/kept/max"] == 6


@pytest.mark.slow
def test_an_attribute_that_cannot_be_sent_stays_in_the_trainer():
    class Writer(rs.Callback):
        def __init__(self, file):
            self.file = file
            self.lock = threading.Lock()
            self.writes_in_worker = False

        def on_episode_end(self):
            if self.writes_in_worker:
                self.file.write("worker")

        def on_train_result(self):
            self.file.write("trainer")

    with open("notes", "w") as file:
        writer = Writer(file)
        with rs.Trainer(config(Counter, writer, envs=2, rollout=TWO_WORKERS)) as trainer:
            trainer.train()
            writer.writes_in_worker = True
            with pytest.raises(rs.ConfigError, match=r"Writer\.file stays in the trainer.*tied to the process"):
                trainer.train()

    assert Path("notes").read_text() == "trainer"


@pytest.mark.parametrize("workers", [0, slow(1)])
def test_a_callback_that_the_settings_hold_is_kept_up_to_date(workers):
    class League(rs.Callback):
        current = "a"

        def pick(self, agent, episode):
            return self.current

        def on_train_result(self):
            self.current = "b"

    league = League()
    policies = {"a": rs.Learned(), "b": rs.Learned()}
    settings = config(Counter, league, rollout={"workers": workers}, policies=policies, policy_for=league.pick)
    first, second = train(settings, 2)

    assert "learn/b/lr" not in first
    assert "learn/a/lr" not in second


@pytest.mark.parametrize("workers", [0, slow(1)])
def test_callbacks_share_objects_in_a_worker_as_they_do_without(workers):
    class Writer(rs.Callback):
        offset = np.zeros(1)

        def on_episode_step(self, episode):
            self.shared["t"] = episode.length + self.offset[0]

        def on_train_result(self):
            self.offset[0] = 100

    class Reader(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("t", self.shared["t"])

    writer = Writer()
    reader = Reader()
    writer.shared = {"t": -1}
    reader.shared = writer.shared
    first, second = train(config(Counter, writer, reader, rollout={"workers": workers}), 2)

    assert (first["train/t/mean"], second["train/t/mean"]) == (5, 105)


@pytest.mark.slow
def test_a_change_that_went_with_a_call_which_could_not_be_unpickled_is_sent_again():
    class Level(rs.Callback):
        level = 1

        def on_episode_end(self, episode):
            episode.log("level", self.level)

    class CannotBeUnpickled:
        def __reduce__(self):
            return int, ("no number",)

    callback = Level()
    with rs.Trainer(config(Counter, callback, rollout={"workers": 1})) as trainer:
        callback.level = 2
        with pytest.raises(ValueError, match="no number"):
            trainer.for_each_env(CannotBeUnpickled())

        assert trainer.train()["train/level/mean"] == 2
