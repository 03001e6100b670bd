"""One trainer at a time writes to a run folder, and it overwrites nothing."""

from pathlib import Path

import pytest
from toys import Counter, Walk, config, iterations, train

import rollscope as rs


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_folder_that_holds_a_run_is_never_overwritten():
    train(config(Counter))
    before = files_in("run")

    with pytest.raises(rs.ConfigError, match="already holds a run"):
        rs.Trainer(config(Walk))

    assert files_in("run") == before


def test_a_trainer_that_resumes_a_run_takes_it_from_one_left_open():
    first = rs.Trainer(config(Counter, checkpoint={"every": 1}))
    first.train()

    with rs.Trainer.resume("run") as second:
        second.train()
        with pytest.raises(rs.RollscopeError, match="Another trainer"):
            first.train()
        first.close()

    assert iterations() == [1, 2]


def test_a_run_cannot_be_resumed_into_another_runs_folder():
    train(config(Walk))
    train(config(Counter, run_dir="other"))

    with pytest.raises(rs.ConfigError, match="copy it and resume the copy"):
        rs.Trainer.resume("run", run_dir="other")

    assert rs.load_run("other").settings["env"].endswith(":Counter")


def test_a_resume_leaves_the_users_own_files_alone():
    train(config(Walk))
    notes = Path("run/notes.jsonl")
    notes.write_text('{"iteration": 99}')

    with rs.Trainer.resume("run") as trainer:
        trainer.train()

    assert notes.read_text() == '{"iteration": 99}'


def test_a_named_checkpoint_cannot_pass_for_one_of_the_runs_own():
    train(config(Walk))

    with rs.Trainer.resume("run") as trainer, pytest.raises(rs.CheckpointError, match="go by numbers"):
        trainer.save("run/checkpoints/256")
