"""A checkpoint that cannot be read is named, and never passed over in silence."""

import json
from pathlib import Path

import pytest
from storage.helpers import best_at_four
from toys import Counter, config, lines, train

import rollscope as rs


@pytest.mark.parametrize("name", ["state.json", "policies.safetensors", "training.safetensors"])
def test_a_cut_off_checkpoint_says_so_and_the_run_is_untouched(name):
    train(config(Counter))
    file = Path("run/checkpoints/000001", name)
    file.write_bytes(file.read_bytes()[:-9])

    with pytest.raises(rs.CheckpointError, match=f"{name} is cut off"):
        rs.Trainer.resume("run")
    assert len(lines("run/metrics.jsonl")) == 1


def test_a_newer_checkpoint_says_so():
    train(config(Counter))
    file = Path("run/checkpoints/000001/state.json")
    file.write_text(json.dumps({"format": 99}))

    with pytest.raises(rs.CheckpointError, match=r"state\.json has format 99, from a newer release"):
        rs.load_policy("run")


@pytest.mark.parametrize("name", ["state.json", "policies.safetensors"])
def test_an_unreadable_best_is_refused_and_the_others_are_named(name):
    train(best_at_four(), 6)
    Path("run/checkpoints/000004", name).write_text("")

    with pytest.raises(rs.CheckpointError, match=r"000004.*another: 000006"):
        rs.load_policy("run")
