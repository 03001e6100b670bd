"""The W&B logger. The real client runs offline, and its files are read back."""

import json
import shutil
import struct
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from toys import Counter, config, frames, train

import rollscope as rs
from rollscope.cli import main

# A .wandb file is a header and then blocks of 32 KiB. A block holds chunks, and a record is one chunk or several.
FILE_HEADER_BYTES = 7
BLOCK_BYTES = 32768
# A chunk's checksum, length and type.
CHUNK_HEADER = struct.Struct("<IHB")
WHOLE_RECORD = 1
LAST_OF_RECORD = 4


class OfflineRun(NamedTuple):
    folder: Path
    about: Any
    """The client's record of the run, with its project, name, id and config."""
    metric_definitions: list
    history: list[dict]


def read_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    position = FILE_HEADER_BYTES
    record_bytes = b""
    while position + CHUNK_HEADER.size <= len(data):
        left_in_block = BLOCK_BYTES - position % BLOCK_BYTES
        if left_in_block < CHUNK_HEADER.size:
            position += left_in_block
            continue
        _, length, chunk_type = CHUNK_HEADER.unpack_from(data, position)
        position += CHUNK_HEADER.size
        record_bytes += data[position : position + length]
        position += length
        if chunk_type in (WHOLE_RECORD, LAST_OF_RECORD):
            yield Record.FromString(record_bytes)
            record_bytes = b""


def read_offline_run(folder):
    by_type = {"run": [], "metric": [], "history": []}
    for record in read_records(next(folder.glob("*.wandb"))):
        record_type = record.WhichOneof("record_type")
        if record_type in by_type:
            by_type[record_type].append(getattr(record, record_type))
    history = [as_dict(row.item) for row in by_type["history"]]
    return OfflineRun(folder, by_type["run"][0], by_type["metric"], history)


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(run):
    """One for each time that the run was started or resumed, in order."""
    return [read_offline_run(folder) for folder in sorted(Path(run, "wandb").glob("offline-run-*"))]


def make_room_for_next_offline_run(run):
    """The client names an offline run's folder by the second in which it starts, so a quick resume would reuse it."""
    (folder,) = Path(run, "wandb").glob("offline-run-*")
    folder.rename(folder.with_name("offline-run-0"))


class LogsMedia(rs.Callback):
    def on_sample_end(self, metrics):
        metrics.histogram("speed", [1, 1, 4])
        metrics.log("speed", 2, reduce="last")
        metrics.image("../../../x", [[0.0, 1.0], [1.0, 0.0]])


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    """A run of three iterations that is resumed from its second, and goes on to a fourth."""
    run = tmp_path_factory.mktemp("wandb") / "run"
    settings = {
        "loggers": [rs.WandB("towers", tags=["night"])],
        "video": {"every": 2, "episodes": 2},
        "checkpoint": {"every": 2, "at_end": False},
    }
    train(config(Counter, LogsMedia(), run_dir=run, **settings), 3)
    make_room_for_next_offline_run(run)
    assert main(["resume", str(run), "--stop.iterations", "4"]) == 0
    return run


@pytest.fixture(scope="module")
def first_run(resumed_run):
    return offline_runs(resumed_run)[0]


@pytest.mark.slow
def test_wandb_gets_the_loggers_arguments_and_the_folders_name(first_run):
    assert first_run.about.project == "towers"
    assert list(first_run.about.tags) == ["night"]
    assert first_run.about.display_name == "run"


@pytest.mark.slow
def test_wandb_gets_the_settings(first_run):
    settings = as_dict(first_run.about.config.update)

    assert settings["rollout"]["batch_steps"] == 10


@pytest.mark.slow
def test_scalars_go_on_the_env_step_axis(first_run):
    assert [metric.step_metric for metric in first_run.metric_definitions if metric.glob_name == "*"] == ["env_steps"]
    assert [row["env_steps"] for row in first_run.history] == [10, 20, 30]
    assert [row["train/return/mean"] for row in first_run.history] == [15, 15, 15]


@pytest.mark.slow
def test_a_histogram_and_a_scalar_of_one_name_both_arrive(first_run):
    row = first_run.history[0]

    assert row["train/speed"] == 2
    assert sum(row["train/speed_hist.values"]) == 3


@pytest.mark.slow
def test_videos_arrive_whole(first_run):
    paths = [first_run.folder / "files" / video["path"] for video in first_run.history[1]["eval/video.videos"]]

    assert [len(frames(path)) for path in paths] == [6, 6]


@pytest.mark.slow
def test_an_image_named_like_a_path_stays_in_the_clients_folder(first_run):
    assert len(list(first_run.folder.glob("files/media/images/train/_/_/_/x_*.png"))) == 3


@pytest.mark.slow
def test_a_resume_goes_on_in_the_same_wandb_run(resumed_run):
    first, resumed = offline_runs(resumed_run)

    assert resumed.about.project == "towers"
    assert resumed.about.run_id == first.about.run_id
    assert [row["env_steps"] for row in resumed.history] == [30, 40]
    assert [row["train/return/mean"] for row in resumed.history] == [15, 15]


@pytest.fixture
def short_run():
    train(config(Counter, loggers=[rs.WandB()]))
    make_room_for_next_offline_run("run")
    return Path("run")


@pytest.mark.slow
def test_a_copy_of_a_run_gets_a_wandb_run_of_its_own(short_run):
    shutil.copytree(short_run, "branch", ignore_dangling_symlinks=True)

    assert main(["resume", "branch", "--stop.iterations", "2"]) == 0

    original, branch = offline_runs("branch")
    assert branch.about.run_id != original.about.run_id


@pytest.mark.slow
def test_a_renamed_run_keeps_its_wandb_run(short_run):
    short_run.rename("renamed")

    assert main(["resume", "renamed", "--stop.iterations", "2"]) == 0

    original, renamed = offline_runs("renamed")
    assert renamed.about.run_id == original.about.run_id


@pytest.mark.slow
def test_wandb_is_switched_on_by_one_flag_and_named_by_its_own_variables(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "poles")
    import wandb

    # The client reads its variables once in a process.
    wandb.teardown()
    flags = ["--run-dir", "run", "--rollout.batch-steps", "64", "--stop.iterations", "1", "--loggers", "wandb"]

    assert main(["train", "CartPole-v1", *flags]) == 0

    wandb.teardown()
    (run,) = offline_runs("run")
    assert run.about.project == "poles"
    assert [row["env_steps"] for row in run.history] == [64]


def test_a_missing_wandb_gives_the_install_command_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)

    with pytest.raises(rs.ConfigError, match=r'pip install ".*\[wandb\]"'):
        rs.Trainer(config(Counter, loggers=["wandb"]))
