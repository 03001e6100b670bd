"""Flags mean what people type."""

import datetime
import shlex
from pathlib import Path

import pytest
from toys import Counter, config, train

import rollscope as rs
from rollscope.cli import flags
from rollscope.cli.parser import CommandParser


def config_from(line):
    """Return the config that `rollscope train` makes of the words after it."""
    parser = CommandParser("train")
    flags.add_env_arguments(parser)
    args, settings = flags.parse(parser, shlex.split(line))
    return flags.config_from_arguments(parser, args, settings)


def test_flags_have_the_settings_own_names():
    line = (
        "--seed=3 CartPole-v1 --run-dir 007 --stop.env-steps 1e5 --ppo.lr [[0,1],[5,0]] --ppo.clip .1 "
        "--model.recurrent --model.hidden 32 16 --no-progress --env-config.max-speed -2.5 --env-config.mode hard "
        "--ppo.max-grad-norm none --evaluation.baselines.do-nothing random --metrics.info-keys a,b"
    )

    assert config_from(line) == rs.Config(
        env="CartPole-v1",
        seed=3,
        run_dir="007",
        progress=False,
        env_config={"max_speed": -2.5, "mode": "hard"},
        stop={"env_steps": 100_000},
        ppo={"lr": [[0, 1], [5, 0]], "clip": 0.1, "max_grad_norm": None},
        model={"recurrent": True, "hidden": [32, 16]},
        evaluation={"baselines": {"do-nothing": "random"}},
        metrics={"info_keys": ["a", "b"]},
    )


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("E --model.previous action reward", {"model": {"previous": ["action", "reward"]}}),
        ("--model.previous action reward E", {"model": {"previous": ["action", "reward"]}}),
        ("--model.share-layers E", {"model": {"share_layers": True}}),
        ("--model.share-layers false E", {"model": {"share_layers": False}}),
        ("--no-progress E", {"progress": False}),
        ("--model.hidden 32 16 E", {"model": {"hidden": [32, 16]}}),
        ("E --model.hidden 64,128", {"model": {"hidden": [64, 128]}}),
        ("E --model.hidden [64, 128]", {"model": {"hidden": [64, 128]}}),
        ("--callbacks memory actions E", {"callbacks": ["memory", "actions"]}),
        ("E --callbacks memory --callbacks actions", {"callbacks": ["memory", "actions"]}),
        (
            "E --callbacks '{class=\"memory\", lines=0}' actions",
            {"callbacks": [{"class": "memory", "lines": 0}, "actions"]},
        ),
        ("E --metrics.info-keys a --metrics.info-keys 2", {"metrics": {"info_keys": ["a", "2"]}}),
        ("E --checkpoint.best-by none", {"checkpoint": {"best_by": None}}),
        ("E --video.envs 0 2", {"video": {"envs": [0, 2]}}),
        ("E --agent-groups.red-team a b", {"agent_groups": {"red-team": ["a", "b"]}}),
        ("E --env-config.hidden 5 --env-config.no-walls", {"env_config": {"hidden": 5, "no_walls": True}}),
        ("E --env-config.colour '5 #1'", {"env_config": {"colour": "5 #1"}}),
        ("E --policies.a.ppo.minibatch 1e3", {"policies": {"a": {"ppo": {"minibatch": 1000}}}}),
        ("E --policies.a-b.model.hidden 4 4", {"policies": {"a-b": {"model": {"hidden": [4, 4]}}}}),
    ],
)
def test_a_flag_gives_what_was_meant(line, settings):
    assert config_from(line) == rs.Config(env="E", **settings)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("E --stop.env-steps 100.000", "decimals or thousands. Write 100_000"),
        ("E --stop.env-steps 100,000", "valid integer"),
        ("E --model.hidden 1,024", "two numbers or mark thousands"),
        ("E --model.hidden 8 --model.hidden 8", "given twice"),
        ("E --seed", "needs a value"),
        ("E --env-config" + ".a" * 30_000, "nests more than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_flag_that_could_mean_two_things_gets_a_message(line, message):
    with pytest.raises(rs.ConfigError, match=message):
        config_from(line)


class TakesAnySettings(Counter):
    def __init__(self, **settings):
        super().__init__()


@pytest.mark.slow
def test_whatever_toml_can_hold_comes_back_equal_after_a_resume():
    Path("settings.toml").write_text(
        "[env_config]\n"
        "day = 2020-01-02\n"
        "noon = 12:00:00.5\n"
        "local = 2020-01-02T03:04:05\n"
        "zoned = 2020-01-02T03:04:05+02:00\n"
        "far = -inf\n"
        '"odd key.\\u0000" = [1, "a", {b = []}]\n'
        '"" = {}\n'
        f"prices = {list(range(30_000))}\n"
    )
    given = config_from("E --config settings.toml").env_config
    train(config(TakesAnySettings, env_config=given))

    with rs.Trainer.resume("run", env=TakesAnySettings) as trainer:
        assert trainer.config.env_config == given
    assert given["day"] == datetime.date(2020, 1, 2)
