"""A run keeps its folder and its lock, whatever is done to them meanwhile."""

import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest
from toys import Counter, Walk, command, config, iterations, kept, lines, same_weights, told, train

import rollscope as rs


@pytest.mark.posix
def test_a_trainer_follows_its_folder_and_leaves_a_new_run_in_the_old_place_alone():
    with rs.Trainer(config(Counter, checkpoint={"every": 1})) as trainer:
        trainer.train()
        Path("run").rename("moved")
        train(config(Walk))
        trainer.train()
        assert trainer.run_dir.name == "moved"

    assert (iterations("moved"), kept("moved")) == ([1, 2], [1, 2])
    assert (iterations("run"), kept("run")) == ([1], [1])


@pytest.mark.posix
def test_the_weights_outlive_a_deleted_folder_and_its_successor_is_left_alone():
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        shutil.rmtree("run")
        train(config(Walk))
        with pytest.raises(rs.RollscopeError, match="was deleted") as caught:
            trainer.train()

    assert "run-rescued" in told(caught.value)
    assert (iterations(), kept()) == ([1], [1])
    assert same_weights(rs.load_policy("run-rescued").get_weights(), trainer.get_weights())


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm", [lambda: shutil.copytree("run", "backup"), lambda: os.unlink("run/.lock")], ids=["copied", "deleted"]
)
@pytest.mark.posix
def test_the_lock_holds_whatever_is_done_to_its_file(harm):
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        harm()

        assert "another process is training" in command("resume run --stop.iterations 5").stderr
        assert trainer.train()["iteration"] == 2


@pytest.mark.posix
def test_a_simulator_that_was_forked_does_not_hold_the_lock():
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        read_end, write_end = os.pipe()
        child = os.fork()
        if child == 0:
            os.write(write_end, b"!")
            time.sleep(60)
            os._exit(0)
        os.read(read_end, 1)
    try:
        rs.Trainer.resume("run").close()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)

    assert iterations() == [1]


def test_files_that_are_replaced_or_deleted_in_mid_run_are_written_again():
    with rs.Trainer(config(Counter, checkpoint={"every": 1})) as trainer:
        trainer.train()
        Path("edited").write_text(Path("run/metrics.jsonl").read_text().rstrip())
        Path("edited").replace("run/metrics.jsonl")
        Path("run/config.toml").unlink()
        shutil.rmtree("run/checkpoints")
        trainer.train()

    assert iterations() == [1, 2]
    assert kept() == [2]
    assert rs.load_run("run").settings["seed"] == 0


@pytest.mark.posix
@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="It stands in for another disk.")
def test_a_run_whose_videos_are_on_another_disk_can_be_rewound():
    Path("run").mkdir()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        Path("run/videos").symlink_to(disk)
        train(config(Counter, video={"every": 2}, checkpoint={"at_end": False}), 2)
        with rs.Trainer.resume("run") as trainer:
            trainer.train()

        assert len(os.listdir(disk)) == len(os.listdir("run/discarded/videos")) == 1
    assert [line["iteration"] for line in lines("run/media.jsonl")] == [2]
