"""The reference and the commands' help say what the code does."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
from games import Highest
from off_policy import PUSH
from toys import Counter, config, lines, train

import rollscope as rs
from rollscope.cli import main
from rollscope.cli.commands import COMMANDS
from rollscope.cli.settings_help import all_settings


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module


@pytest.mark.slow
def test_the_pages_are_what_the_script_writes(script):
    stale = [path.name for path, text in script("write_reference").pages().items() if path.read_text("utf-8") != text]

    assert not stale, "Run python scripts/write_reference.py"


class Logs(rs.Callback):
    def on_episode_end(self, episode, metrics):
        episode.log("mine", 1)
        episode.log("lost", float("nan"))


class Pushing(Counter):
    action_space = PUSH


def choose_one(obs):
    return 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rollscope.RollscopeWarning")
def test_every_key_of_real_runs_is_described_and_every_description_has_a_key(script):
    evaluation = {"every": 1, "episodes": 4, "baselines": {"random": "random"}, "sample": True}
    learns_at_once = {"warmup_steps": 0, "minibatch": 4}
    patience = {"metric": "train/return/mean", "patience": 9}
    runs = [
        config(Counter, Logs(), evaluation=evaluation, stop=patience, imitate={"source": choose_one, "steps": 20}),
        config(Pushing, rollout={"max_restarts": 1}, ppo={"kl_target": 0.01}),
        config(Highest, Logs(), self_play={"every": 1}, evaluation=evaluation),
        config("CartPole-v1", video={"every": 1, "scale": 0.1}),
        rs.Config(env=Pushing, algorithm="sac", sac=learns_at_once, model={"hidden": [4]}, progress=False),
        rs.Config(env=Counter, algorithm="dqn", dqn=learns_at_once, model={"hidden": [4]}, progress=False),
    ]
    for number, settings in enumerate(runs):
        train(settings.replace(run_dir=f"runs/{number}"), 2)
    keys = {key for log in Path("runs").glob("*/metrics.jsonl") for result in lines(log) for key in result}

    listed = script("result_keys")
    patterns = {}
    for key in (key for section in listed.KEYS.values() for key in section):
        pattern = key.replace("*", "{" + ",".join(listed.STATISTICS) + "}")
        patterns[key] = re.sub(r"<\w+>", ".+", pattern).translate(str.maketrans("{,}", "(|)"))
    undescribed = [key for key in keys if not any(re.fullmatch(pattern, key) for pattern in patterns.values())]
    unseen = [key for key, pattern in patterns.items() if not any(re.fullmatch(pattern, each) for each in keys)]
    assert undescribed == []
    # That takes a torch module, and the models page prints it.
    assert unseen == ["learn/<policy>/auxiliary_loss"]


def help_of(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_an_example_whose_flags_it_lists(name, capsys):
    command = COMMANDS[name]
    introduction, _, flags = help_of(name, capsys).partition("positional arguments:")

    assert f"rollscope {name} {command.examples[0]}" in introduction
    for word in shlex.split(" ".join(command.examples)):
        if word.startswith("--") and word != "--your-flag":
            assert re.sub(r"(?<=env-config)\..*", "", word) in flags
    names = {"", *all_settings(), *rs.Config.model_fields}
    assert {*command.common, *command.settings, *command.ignored} <= names


@pytest.mark.parametrize(
    ("name", "listed", "left_out"),
    [
        ("train", "--ppo.lr", "--env "),
        ("resume", "--model.precision", "--model.hidden"),
        ("evaluate", "--rollout.workers", "--rollout.envs"),
        ("match", "--evaluation.max-steps", "--evaluation.baselines"),
        ("replay", "--video.fps", "--video.every"),
        ("check", "--wrappers", "--stop."),
    ],
)
def test_a_commands_help_lists_only_the_settings_that_it_uses(name, listed, left_out, capsys):
    text = help_of(name, capsys)

    assert listed in text and left_out not in text
