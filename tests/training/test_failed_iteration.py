"""An iteration that fails between the updates of two policies."""

import pytest
from toys import config, same_weights
from turn_based import Turns

import rollscope as rs
from rollscope.storage.checkpoints import Checkpoint


class FailsBeforeSecondUpdate(rs.Callback):
    def on_learn_start(self, trainer, policy):
        if trainer.iteration == 2 and policy == "B":
            raise ZeroDivisionError


def test_weights_that_it_changed_are_not_saved_under_the_scores_of_the_iteration_before():
    policies = {"A": rs.Learned(), "B": rs.Learned()}
    settings = config(Turns, FailsBeforeSecondUpdate, policies=policies, evaluation={"every": 1, "episodes": 1})
    with rs.Trainer(settings) as trainer:
        trainer.train()
        trainer.train()
        scored_weights = trainer.get_weights("A")
        with pytest.raises(ZeroDivisionError):
            trainer.train()

    (path,) = (trainer.run_dir / "checkpoints").glob("000002*")

    assert not same_weights(rs.load_policy(path, "A").get_weights(), scored_weights)
    assert Checkpoint(path).state["scores"] == {}
