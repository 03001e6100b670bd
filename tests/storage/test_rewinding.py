"""Going back to an earlier checkpoint sets later work aside, but only once training goes on from there."""

from pathlib import Path

import pytest
from storage.helpers import PeakAtFour, best_at_four, train_for
from toys import Counter, Walk, config, iterations, kept, lines, same_weights, tensorboard, train

import rollscope as rs
from rollscope.cli import main
from rollscope.storage.finding import find_checkpoint

RESUME_FROM_FOUR = ["resume", "run/checkpoints/000004", "--stop.iterations", "5", "--ppo.lr", "0.5"]
UNDO = ["resume", "run", "--undo-rewind"]


def test_loading_an_earlier_checkpoint_and_training_moves_later_logs_aside():
    with rs.Trainer(config(Walk)) as trainer:
        trainer.train()
        saved = trainer.save("mine")
        saved_weights = trainer.get_weights()
        trainer.train()

        trainer.load(saved)
        assert same_weights(trainer.get_weights(), saved_weights)
        trainer.train()

    discarded_metrics = next(Path("run/discarded").glob("*metrics*"))
    assert iterations() == [1, 2]
    assert [line["iteration"] for line in lines(discarded_metrics)] == [2]


def test_loading_the_best_to_evaluate_it_leaves_the_record_whole():
    with rs.Trainer(best_at_four()) as trainer:
        train_for(trainer, 7)
        last_weights = trainer.get_weights()

        trainer.load("run")
        assert trainer.evaluate(episodes=1)["iteration"] == 4
        trainer.save()

    assert iterations() == [1, 2, 3, 4, 5, 6, 7]
    assert not Path("run/discarded").exists()
    assert same_weights(rs.load_policy("run/checkpoints/000007").get_weights(), last_weights)
    assert find_checkpoint("run").path.name == "000004"
    assert len(tensorboard().Scalars("score")) == 7


def test_a_resume_that_trains_nothing_rewinds_nothing_and_says_so(capsys):
    with rs.Trainer(config(Counter, checkpoint={"every": 2, "at_end": False}, stop={"iterations": 3})) as trainer:
        trainer.fit()
    with rs.Trainer.resume("run", stop={"iterations": 2}) as trainer:
        trainer.fit()

    assert iterations() == [1, 2, 3]
    assert "Nothing was trained" in capsys.readouterr().err


def test_a_rewind_says_what_it_has_moved(capsys):
    train(best_at_four(), 6)

    assert main(RESUME_FROM_FOUR) == 0

    assert f"up to iteration 6 has moved to {Path('run/discarded')}" in capsys.readouterr().err
    assert iterations() == [1, 2, 3, 4, 5]
    assert lines("run/metrics.jsonl")[-1]["learn/default/lr"] == 0.5


def test_undoing_a_rewind_brings_back_the_logs_settings_checkpoints_and_videos():
    train(best_at_four(video={"every": 5}), 6)
    files = [Path("run/config.toml"), *Path("run").glob("*.jsonl")]
    before = {file: file.read_bytes() for file in files}
    assert main(RESUME_FROM_FOUR) == 0

    assert main(UNDO) == 0

    assert {file: file.read_bytes() for file in files} == before
    assert kept() == [4, 6]
    assert len(list(Path("run/videos").iterdir())) == 1
    assert len(tensorboard().Scalars("score")) == 6


def test_undoing_twice_redoes_the_rewind():
    train(best_at_four(), 6)
    assert main(RESUME_FROM_FOUR) == 0
    assert main(UNDO) == 0

    assert rs.undo_rewind("run") == 5

    assert rs.load_run("run").settings["ppo"]["lr"] == 0.5


def test_a_closed_trainer_loads_nothing():
    with rs.Trainer(best_at_four()) as trainer:
        train_for(trainer, 6)

    with pytest.raises(rs.RollscopeError, match="closed"):
        trainer.load("run")

    assert trainer.iteration == 6
    assert iterations()[-1] == 6


def test_a_hook_may_roll_back_to_the_best():
    class RollBackOnce(PeakAtFour):
        is_done = False

        def on_train_result(self, trainer, result):
            super().on_train_result(result)
            if result["iteration"] == 6 and not self.is_done:
                self.is_done = True
                trainer.load(trainer.run_dir)

    settings = best_at_four(stop={"iterations": 7}).replace(callbacks=[RollBackOnce()])
    with rs.Trainer(settings) as trainer:
        trainer.fit()

    assert iterations() == [1, 2, 3, 4, 5, 6, 7]
    assert kept() == [4, 7]
    assert len({line["id"] for line in lines("run/episodes.jsonl")}) == 14
