"""A user's subclass of `Trainer`."""

from toys import Counter, config

import rollscope as rs


class Noting(rs.Trainer):
    def train(self):
        result = super().train()
        result["noted"] = True
        return result


def test_fit_runs_the_train_method_of_a_subclass():
    with Noting(config(Counter, stop={"iterations": 2})) as trainer:
        result = trainer.fit()

    assert (result["iteration"], result["noted"]) == (2, True)
