"""Whether a run is training, has stopped, or has failed. Killed runs are in `tests/report/test_live.py`."""

import json
import shutil
import time
from pathlib import Path

import pytest
from toys import Counter, config, train

import rollscope as rs
from rollscope.storage.status import read_status

RUN = Path("run")


class FailsOnce(rs.Callback):
    def on_train_result(self, result):
        if result["iteration"] == 2:
            raise ValueError("no route to https://me:hunter2@sim.example")


def test_a_run_is_running_until_its_fit_ends_and_again_when_it_trains_on():
    with rs.Trainer(config(Counter, stop={"iterations": 1})) as trainer:
        assert read_status(RUN).state == "running"
        trainer.fit()
        assert read_status(RUN).state == "stopped"
        trainer.train()
        assert read_status(RUN).state == "running"

    assert read_status(RUN).state == "stopped"


def test_an_error_is_kept_without_its_secrets_until_the_run_trains_again():
    with pytest.raises(ValueError, match="no route"):
        train(config(Counter, FailsOnce()), 2)
    with rs.Trainer.resume("run", callbacks=[FailsOnce()]) as trainer:
        failed = read_status(RUN)
        trainer.train()

    assert failed.state == "failed"
    assert failed.error.startswith("ValueError: no route to https://")
    assert "hunter2" not in failed.error
    assert (read_status(RUN).state, read_status(RUN).error) == ("stopped", None)


def test_a_copy_of_a_live_run_is_stopped_and_keeps_the_time_of_its_last_result():
    started = time.time()
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        shutil.copytree("run", "live copy", ignore=shutil.ignore_patterns(".lock"))
        assert read_status(Path("live copy")).state == "stopped"
    ended = time.time()

    shutil.copytree("run", "copy", copy_function=shutil.copyfile)

    assert started <= read_status(Path("copy")).result_at <= ended


@pytest.mark.parametrize(
    ("silent_s", "iteration_s", "state"), [(60, 1, "running"), (900, 1, "stopped"), (900, 400, "running")]
)
def test_a_run_on_another_machine_is_judged_by_its_silence(silent_s, iteration_s, state):
    train(config(Counter))
    stored = json.loads((RUN / ".status.json").read_text())
    stored.update(state="running", host="elsewhere", written_at=time.time() - silent_s, iteration_s=iteration_s)
    (RUN / ".status.json").write_text(json.dumps(stored))

    assert read_status(RUN).state == state
