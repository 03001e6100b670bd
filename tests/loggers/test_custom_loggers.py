import json
import shutil
import struct
import sys
import threading
from pathlib import Path

import pytest
from toys import Counter, config, frames, lines, train

import rollscope as rs
from rollscope.cli import main
from rollscope.loggers import base


class Keeper(rs.Logger):
    def __init__(self):
        self.calls = []

    def start(self, run):
        self.calls.append(run)

    def log(self, result):
        self.calls.append(result)

    def close(self):
        self.calls.append("closed")


class Stuck(Keeper):
    """Takes nothing until it is released."""

    def __init__(self):
        super().__init__()
        self.entered, self.released = threading.Event(), threading.Event()

    def start(self, run):
        self.entered.set()
        self.released.wait()


def test_a_logger_gets_a_finished_video_from_a_worker_on_the_env_step_axis():
    keeper = Keeper()
    settings = {"rollout": {"workers": 1}, "video": {"every": 3, "source": "training"}, "loggers": [keeper]}

    train(config(Counter, steps=1000, **settings), 3)

    run, *results, end = keeper.calls
    (video,) = [file for result in results for file in result.media]
    assert (run.path, run.resumed, run.settings["video"]["every"], end) == (Path("run").resolve(), False, 3, "closed")
    assert [result["env_steps"] for result in results] == [1000, 2000, 3000]
    assert (video.env_steps, len(frames(video.path))) == (3000, 6)


def test_training_does_not_wait_for_a_logger_which_later_gets_everything_as_it_was():
    class Bulky(rs.Callback):
        def on_episode_end(self, episode, metrics):
            episode.data["frames"] = "bulk"
            metrics.attach("more", "bulk")

    stuck = Stuck()
    with rs.Trainer(config(Counter, Bulky(), loggers=[stuck])) as trainer:
        for _ in range(3):
            result = trainer.train()
            result["iteration"] = "edited"
        assert (len(lines("run/metrics.jsonl")), stuck.calls) == (3, [])
        stuck.released.set()

    assert [each["iteration"] for each in stuck.calls[:-1]] == [1, 2, 3]
    held = stuck.calls[2]
    assert ([record.data for record in held.episodes], held.attachments) == ([{}, {}], {})
    assert (result.episodes[0].data, result.attachments) == ({"frames": "bulk"}, {"more": ["bulk"] * 2})


def test_a_logger_that_hangs_has_a_bounded_backlog_and_does_not_keep_the_run_open(monkeypatch):
    monkeypatch.setattr(base, "MAX_BACKLOG", 2)
    monkeypatch.setattr(base, "CLOSE_SECONDS", 0.05)
    stuck = Stuck()

    with pytest.warns(rs.RollscopeWarning) as caught, rs.Trainer(config(Counter, loggers=[stuck])) as trainer:
        stuck.entered.wait()
        for _ in range(5):
            trainer.train()
    stuck.released.set()

    assert ["2 results behind" in str(caught[0].message), "had not finished" in str(caught[1].message)] == [True] * 2
    assert (len(caught), len(lines("run/metrics.jsonl"))) == (2, 5)


@pytest.mark.parametrize("error", [OSError("no route"), SystemExit("no route")])
def test_a_failing_logger_costs_one_warning_and_nothing_locally(error):
    class Flaky(Keeper):
        def log(self, result):
            if result["iteration"] < 3:
                raise error
            super().log(result)

    flaky = Flaky()
    with pytest.warns(rs.RollscopeWarning, match=r"Flaky failed in log\(\).*no route") as caught:
        train(config(Counter, loggers=[flaky], video={"every": 2}), 3)

    assert (len(caught), flaky.calls[1]["iteration"], len(lines("run/metrics.jsonl"))) == (1, 3, 3)
    assert [len(frames(path)) for path in Path("run/videos").iterdir()] == [6]


def wandb_records(folder):
    """Read an offline run: a 7-byte header, then 32 KiB blocks of chunks, each after its CRC, length and type."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = next(folder.glob("*.wandb")).read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def wandb_runs(run="run"):
    """Return each offline run's folder, its run record, its metric definitions and its history, in order."""
    found = []
    for folder in sorted(Path(run, "wandb").glob("offline-run-*")):
        records = list(wandb_records(folder))
        (about, *_), metrics, rows = (
            [getattr(record, kind) for record in records if record.WhichOneof("record_type") == kind]
            for kind in ("run", "metric", "history")
        )
        history = [{i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in row.item} for row in rows]
        found.append((folder, about, metrics, history))
    return found


class Shown(rs.Callback):
    def on_sample_end(self, metrics):
        metrics.histogram("speed", [1, 1, 4])
        metrics.log("speed", 2, reduce="last")
        metrics.image("../../../x", [[0.0, 1.0], [1.0, 0.0]])


def test_wandb_gets_settings_scalars_histograms_and_videos_and_resumes_with_the_run():
    logger = rs.WandB("towers", tags=["night"])
    saving = {"every": 2, "at_end": False}
    train(config(Counter, Shown(), loggers=[logger], video={"every": 2, "episodes": 2}, checkpoint=saving), 3)
    # The client names an offline run's folder by the second in which it starts.
    (first,) = Path("run/wandb").glob("offline-run-*")
    first.rename(first.with_name("offline-run-0"))

    assert main(["resume", "run", "--stop.iterations", "4"]) == 0

    (folder, about, metrics, history), (_, again, _, resumed) = wandb_runs()
    settings = {item.key: json.loads(item.value_json) for item in about.config.update}
    assert (about.project, about.display_name, list(about.tags)) == ("towers", "run", ["night"])
    assert (again.project, again.run_id) == ("towers", about.run_id)
    assert settings["rollout"]["batch_steps"] == 10
    assert [each.step_metric for each in metrics if each.glob_name == "*"] == ["env_steps"]
    assert [(row["env_steps"], row["train/return/mean"]) for row in history + resumed] == [
        (steps, 15) for steps in (10, 20, 30, 30, 40)
    ]
    assert (history[0]["train/speed"], sum(history[0]["train/speed_hist.values"])) == (2, 3)
    videos = [folder / "files" / each["path"] for each in history[1]["eval/video.videos"]]
    assert [len(frames(path)) for path in videos] == [6, 6]
    assert len(list(folder.glob("files/media/images/train/_/_/_/x_*.png"))) == 3


def test_a_copy_of_a_run_gets_a_wandb_run_of_its_own_and_a_renamed_run_keeps_its():
    train(config(Counter, loggers=[rs.WandB()]), 1)
    (first,) = Path("run/wandb").glob("offline-run-*")
    first.rename(first.with_name("offline-run-0"))
    shutil.copytree("run", "branch", ignore_dangling_symlinks=True)
    Path("run").rename("renamed")

    for folder in ("branch", "renamed"):
        assert main(["resume", folder, "--stop.iterations", "2"]) == 0

    (original, branch), (_, renamed) = ([each[1].run_id for each in wandb_runs(run)] for run in ("branch", "renamed"))
    assert branch != original == renamed


def test_wandb_is_switched_on_by_one_flag_and_named_by_its_own_variables(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "poles")
    import wandb

    # The client reads its variables once in a process.
    wandb.teardown()
    flags = ["--run-dir", "run", "--rollout.batch-steps", "64", "--stop.iterations", "1", "--loggers", "wandb"]

    assert main(["train", "CartPole-v1", *flags]) == 0

    wandb.teardown()
    ((_, about, _, history),) = wandb_runs()
    assert (about.project, [row["env_steps"] for row in history]) == ("poles", [64])


def test_a_missing_wandb_gives_the_install_command_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)

    with pytest.raises(rs.ConfigError, match=r'pip install ".*\[wandb\]"'):
        rs.Trainer(config(Counter, loggers=["wandb"]))


def test_a_logger_with_a_misspelt_method_is_refused():
    class Typo(rs.Logger):
        def log_result(self, result):
            pass

    with pytest.raises(rs.ConfigError, match=r"log\(self, result\).*log_result"):
        rs.Trainer(config(Counter, loggers=[Typo]))


def test_a_logger_may_have_its_log_assigned():
    logger, results = rs.Logger(), []
    logger.log = results.append

    train(config(Counter, loggers=[logger]))

    assert [result["iteration"] for result in results] == [1]
