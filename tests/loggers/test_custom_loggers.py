"""A user's own logger: what it is given, and that it cannot hold up or end a run."""

import threading
from pathlib import Path

import pytest
from toys import Counter, config, frames, lines, train

import rollscope as rs
from rollscope.loggers import background


class Keeper(rs.Logger):
    """Keeps what it is given, and the order of its calls."""

    def __init__(self):
        self.calls = []
        self.results = []
        self.run = None

    def start(self, run):
        self.calls.append("start")
        self.run = run

    def log(self, result):
        self.calls.append("log")
        self.results.append(result)

    def close(self):
        self.calls.append("close")


class Stuck(Keeper):
    """Hangs in `start` until it is released."""

    def __init__(self):
        super().__init__()
        self.entered = threading.Event()
        self.released = threading.Event()

    def start(self, run):
        self.entered.set()
        self.released.wait()


def test_a_logger_is_started_then_given_each_result_then_closed():
    keeper = Keeper()

    train(config(Counter, loggers=[keeper]), 3)

    assert keeper.calls == ["start", "log", "log", "log", "close"]
    assert [result["env_steps"] for result in keeper.results] == [10, 20, 30]


def test_a_logger_is_told_the_runs_folder_and_settings():
    keeper = Keeper()

    train(config(Counter, loggers=[keeper], video={"every": 3}))

    assert keeper.run.path == Path("run").resolve()
    assert keeper.run.resumed is False
    assert keeper.run.settings["video"]["every"] == 3


@pytest.mark.slow
def test_a_logger_gets_a_finished_video_from_a_worker_on_the_env_step_axis():
    keeper = Keeper()
    settings = {"rollout": {"workers": 1}, "video": {"every": 3, "source": "training"}, "loggers": [keeper]}

    train(config(Counter, steps=1000, **settings), 3)

    assert [result["env_steps"] for result in keeper.results] == [1000, 2000, 3000]
    (video,) = [file for result in keeper.results for file in result.media]
    assert video.env_steps == 3000
    assert len(frames(video.path)) == 6


def test_training_does_not_wait_for_a_logger():
    stuck = Stuck()

    with rs.Trainer(config(Counter, loggers=[stuck])) as trainer:
        for _ in range(3):
            trainer.train()

        assert len(lines("run/metrics.jsonl")) == 3
        assert stuck.calls == []
        stuck.released.set()


def test_a_logger_that_is_behind_gets_each_result_as_it_was_when_logged():
    stuck = Stuck()

    with rs.Trainer(config(Counter, loggers=[stuck])) as trainer:
        for _ in range(3):
            result = trainer.train()
            result["iteration"] = "edited"
        stuck.released.set()

    assert [result["iteration"] for result in stuck.results] == [1, 2, 3]


def test_episode_data_and_attachments_reach_the_caller_but_no_logger():
    class Bulky(rs.Callback):
        def on_episode_end(self, episode, metrics):
            episode.data["frames"] = "bulk"
            metrics.attach("more", "bulk")

    keeper = Keeper()

    (returned,) = train(config(Counter, Bulky(), loggers=[keeper]))

    (logged,) = keeper.results
    assert [record.data for record in logged.episodes] == [{}, {}]
    assert logged.attachments == {}
    assert returned.episodes[0].data == {"frames": "bulk"}
    assert returned.attachments == {"more": ["bulk", "bulk"]}


def test_a_logger_that_hangs_has_a_bounded_backlog_and_does_not_keep_the_run_open(monkeypatch):
    monkeypatch.setattr(background, "MAX_BACKLOG", 2)
    monkeypatch.setattr(background, "CLOSE_SECONDS", 0.05)
    stuck = Stuck()

    with pytest.warns(rs.RollscopeWarning) as caught, rs.Trainer(config(Counter, loggers=[stuck])) as trainer:
        stuck.entered.wait()
        for _ in range(5):
            trainer.train()
    stuck.released.set()

    backlog_warning, close_warning = caught
    assert "2 results behind" in str(backlog_warning.message)
    assert "had not finished" in str(close_warning.message)
    assert len(lines("run/metrics.jsonl")) == 5


@pytest.mark.parametrize("error", [OSError("no route"), SystemExit("no route")])
def test_a_failing_logger_costs_one_warning_and_nothing_in_the_run_folder(error):
    class Flaky(Keeper):
        def log(self, result):
            if result["iteration"] < 3:
                raise error
            super().log(result)

    flaky = Flaky()

    with pytest.warns(rs.RollscopeWarning, match=r"Flaky failed in log\(\).*no route") as caught:
        train(config(Counter, loggers=[flaky], video={"every": 2}), 3)

    assert len(caught) == 1
    assert [result["iteration"] for result in flaky.results] == [3]
    assert len(lines("run/metrics.jsonl")) == 3
    assert [len(frames(path)) for path in Path("run/videos").iterdir()] == [6]


def test_a_logger_with_a_misspelt_method_is_refused():
    class Typo(rs.Logger):
        def log_result(self, result):
            pass

    with pytest.raises(rs.ConfigError, match=r"log\(self, result\).*log_result"):
        rs.Trainer(config(Counter, loggers=[Typo]))


def test_a_logger_may_have_its_log_assigned():
    results = []
    logger = rs.Logger()
    logger.log = results.append

    train(config(Counter, loggers=[logger]))

    assert [result["iteration"] for result in results] == [1]
