"""Callbacks that are made from their settings: by a flag, or again on resume."""

import tomllib
from pathlib import Path

import pytest
from toys import Counter, config, train

import rollscope as rs
from rollscope.cli import main


class Scaled(rs.Callback):
    def __init__(self, by):
        self.by = by

    def init_arguments(self):
        return {"by": self.by}

    def on_train_result(self, result):
        result["by"] = repr(self.by)


class Grown(Scaled):
    def __init__(self, factor):
        super().__init__(2 * factor)


def test_a_callback_with_init_arguments_is_made_again_on_resume():
    train(config(Counter, Scaled((1, None)), rs.ActionCounts(by="policy")))

    with rs.Trainer.resume("run") as trainer:
        result = trainer.train()

    assert (result["by"], result["train/actions/default/0/count"]) == ("(1, None)", 10)
    recorded = tomllib.loads(Path("run/config.toml").read_text())["callbacks"][1]
    assert recorded == {"class": "rollscope:ActionCounts", "by": "policy"}


def test_a_subclass_with_other_arguments_is_not_made_from_its_parents():
    train(config(Counter, Grown(3)))

    with pytest.raises(rs.ConfigError, match=r"by name only.*Grown"):
        rs.Trainer.resume("run")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--callbacks", "memroy"], "built-in callbacks: actions, memory"),
        (["--callbacks", "{class='memory', line=2}"], "Did you mean 'lines'?"),
        (["--callbacks", "{class='memory', lines=-1}"], "0 or a larger whole number"),
        (["--callbacks", "{class='actions', by='env'}"], "'agent' or by 'policy'"),
        (["--loggers", "{class='wandb', mode='ofline'}"], "Did you mean 'offline'?"),
    ],
)
def test_a_wrong_built_in_is_refused_before_training(flags, said, capsys):
    assert main(["train", "CartPole-v1", *flags]) == 1

    assert said in capsys.readouterr().err
    assert not Path("runs").exists()
