"""Saving goes on while another program has a file open, which on Windows forbids replacing or moving it."""

import os
import threading
from pathlib import Path

import pytest
from toys import Counter, config, kept

import rollscope as rs
from rollscope.storage.files import atomic_folder, write_atomically
from rollscope.utils import busy_files


def open_for_a_moment(path):
    file = open(path, "rb")  # noqa: SIM115
    closer = threading.Timer(0.2, file.close)
    closer.start()
    return closer


def test_an_operation_is_tried_until_it_is_allowed():
    refusals = [PermissionError(), PermissionError()]

    def operation(answer):
        if refusals:
            raise refusals.pop()
        return answer

    assert busy_files.when_free(operation, "done") == "done"


def test_a_refusal_that_lasts_is_raised(monkeypatch):
    monkeypatch.setattr(busy_files, "PATIENCE_SECONDS", 0.05)

    def operation():
        raise PermissionError("locked")

    with pytest.raises(PermissionError, match="locked"):
        busy_files.when_free(operation)


def test_a_file_that_is_being_read_is_replaced():
    Path("file").write_bytes(b"old")
    reader = open_for_a_moment("file")

    write_atomically(Path("file"), b"new")
    reader.join()

    assert Path("file").read_bytes() == b"new"


def test_a_folder_that_is_being_scanned_takes_the_place_of_an_empty_one():
    Path("folder").mkdir()

    with atomic_folder(Path("folder")) as partial:
        (partial / "weights").touch()
        scanner = open_for_a_moment(partial / "weights")
    scanner.join()

    assert (os.listdir(), os.listdir("folder")) == (["folder"], ["weights"])


def test_a_folder_that_holds_files_is_never_replaced():
    Path("folder").mkdir()
    Path("folder/mine").touch()

    with pytest.raises(OSError), atomic_folder(Path("folder")) as partial:
        (partial / "weights").touch()

    assert (os.listdir(), os.listdir("folder")) == (["folder"], ["mine"])


def test_an_old_checkpoint_that_is_open_stops_no_save_and_is_removed_later():
    with rs.Trainer(config(Counter, checkpoint={"every": 1, "keep": 1})) as trainer:
        trainer.train()
        with open("run/checkpoints/000001/state.json", "rb"):
            trainer.train()
        trainer.train()

    assert kept() == [3]
