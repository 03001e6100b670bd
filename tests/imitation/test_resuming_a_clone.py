"""A run that started as a clone: stopping and going on, and how it ends."""

from pathlib import Path

import pytest
from cloning import ENV, TEACHER, agreement, each_algorithm, imitating, sign
from toys import Walk, command, config, lines, same_weights

import rollscope as rs


@each_algorithm
def test_a_resumed_run_equals_an_unbroken_one_while_the_anchor_pulls(algorithm):
    settings = imitating(ENV[algorithm], TEACHER[algorithm], algorithm, stop={"iterations": 4})
    with rs.Trainer(settings.replace(run_dir="whole")) as whole:
        whole.fit()
    with rs.Trainer(settings.replace(stop={"iterations": 2})) as first_part:
        first_part.fit()

    with rs.Trainer.resume("run", stop={"iterations": 4}) as resumed:
        result = resumed.fit()

    assert same_weights(resumed.get_weights(), whole.get_weights())
    assert result["learn/default/anchor"] > 0.9 and result["imitate_env_steps"] == 600


@pytest.mark.parametrize("buffer_steps", [20, 5000])
def test_the_demonstrations_survive_a_resume_with_another_buffer_size(buffer_steps):
    with rs.Trainer(imitating(Walk, sign, "dqn").replace(dqn={"prioritized": True})) as trainer:
        trainer.train()

    with rs.Trainer.resume("run", dqn={"buffer_steps": buffer_steps}) as trainer:
        assert trainer.train()["learn/default/buffer_rows"] == 700 + min(buffer_steps, 70)


def test_ctrl_c_while_cloning_keeps_the_steps_so_far():
    asked = []

    def interrupted_once(obs):
        asked.append(obs)
        if len(asked) == 400:
            raise KeyboardInterrupt
        return sign(obs)

    settings = imitating(Walk, interrupted_once, evaluation={"episodes": 0})
    with pytest.raises(KeyboardInterrupt):
        rs.Trainer(settings)

    with rs.Trainer.resume(settings) as trainer:
        assert agreement(trainer.actor()) > 0.95
    # Six whole rounds of 60 steps were kept.
    assert len(asked) == 400 + 600 - 360


def test_a_source_that_fails_late_costs_only_its_last_round():
    asked = []

    def fails_once(obs):
        asked.append(obs)
        if len(asked) == 400:
            raise RuntimeError("the licence server is down")
        return sign(obs)

    settings = imitating(Walk, fails_once, evaluation={"episodes": 0})
    with pytest.raises(RuntimeError, match="licence"):
        rs.Trainer(settings)

    rs.Trainer.resume(settings).close()

    assert len(asked) == 400 + 600 - 360


def test_a_source_cannot_be_added_to_a_run_that_has_begun():
    with rs.Trainer(config(Walk)) as trainer:
        trainer.train()

    with pytest.raises(rs.ConfigError, match=r"imitate\.source says how a new run starts"):
        rs.Trainer.resume("run", imitate={"source": sign})


def test_how_a_clone_was_made_cannot_be_changed_afterwards():
    rs.Trainer(imitating(Walk, sign)).close()

    with pytest.raises(rs.ConfigError, match=r"imitate\.steps says how a new run starts"):
        rs.Trainer.resume("run", imitate={"steps": 5000})


def test_a_run_goes_on_without_a_source_that_has_no_name():
    rs.Trainer(imitating(Walk, lambda obs: sign(obs))).close()

    with rs.Trainer.resume("run", imitate={"source": None}) as trainer:
        assert "learn/default/anchor" in trainer.train()
        assert "eval/vs/source/paired" not in trainer.evaluate()


def test_a_saved_run_is_evaluated_and_replayed_without_a_source_that_has_no_name():
    with rs.Trainer(imitating(Walk, lambda obs: sign(obs))) as trainer:
        trainer.train()

    with pytest.warns(rs.RollscopeWarning, match="left out: source"):
        assert "eval/vs/source/paired" not in rs.evaluate("run")
    assert rs.replay("run").length == 6


def test_a_saved_run_is_compared_with_its_source():
    rs.Trainer(imitating(Walk, sign)).close()

    assert rs.evaluate("run")["eval/vs/source/return/diff"] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("source", "learning_rate", "verdict"),
    [(lambda obs: 1, 0.03, "The source was beaten: "), (sign, 1e-9, "The source was not clearly beaten: ")],
)
def test_the_last_line_says_whether_the_source_was_beaten(source, learning_rate, verdict, capsys):
    settings = imitating(Walk, source, anchor_steps=0, progress=True, stop={"iterations": 12})
    changes = {"rollout": {"batch_steps": 600}, "ppo": {"lr": learning_rate, "epochs": 10, "entropy": 0.02}}

    with rs.Trainer(settings.replace(**changes)) as trainer:
        trainer.fit()

    printed = capsys.readouterr()
    assert (printed.out + printed.err).strip().splitlines()[-1].startswith(verdict)


@pytest.mark.slow
def test_the_command_finds_a_source_beside_its_toml_file_and_ends_with_the_verdict():
    Path("project").mkdir()
    Path("project/rule.py").write_text("def lean(obs):\n    return int(obs[2] + obs[3] > 0)\n")
    Path("project/run.toml").write_text('env = "CartPole-v1"\n[imitate]\nsource = "rule.py:lean"\nsteps = 1000\n')

    finished = command("train --config project/run.toml --run-dir run --stop.iterations 1 --evaluation.episodes 3")

    assert (finished.stdout + finished.stderr).strip().splitlines()[-1].startswith("The source was")
    assert [line["iteration"] for line in lines("run/evaluations.jsonl")] == [0, 1]
