"""A file is written whole or not at all, and a log's torn last line is repaired."""

import os
from pathlib import Path

import pytest

from rollscope.storage.files import atomic_file, atomic_folder, mend_last_line


def test_a_file_is_replaced_only_once_it_is_whole():
    file = Path("file")
    file.write_text("old")

    with atomic_file(file) as partial:
        partial.write_text("new")
        assert file.read_text() == "old"

    assert file.read_text() == "new"
    assert os.listdir() == ["file"]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(error):
    file = Path("file")
    file.write_text("old")

    with pytest.raises(error), atomic_file(file) as partial:
        partial.write_text("ne")
        raise error

    assert file.read_text() == "old"
    assert os.listdir() == ["file"]


def test_a_folder_that_fails_to_be_filled_leaves_nothing():
    with pytest.raises(OSError), atomic_folder(Path("folder")) as partial:
        (partial / "first").touch()
        raise OSError

    assert os.listdir() == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ('{"a": 1}\n', '{"a": 1}\n'),
        ('{"a": 1}', '{"a": 1}\n'),
        ('{"a": 1}\n{"b', '{"a": 1}\n'),
        ('{"a": 1}\n{"' + "b" * 5000, '{"a": 1}\n'),
    ],
    ids=["empty", "whole", "no line end", "torn", "long and torn"],
)
def test_a_mended_log_holds_only_whole_lines(before, after):
    log = Path("log.jsonl")
    log.write_bytes(before.encode())

    mend_last_line(log)

    assert log.read_bytes() == after.encode()
