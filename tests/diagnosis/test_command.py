"""`rollscope diagnose`, and how a diagnosis is shown."""

import json
from pathlib import Path

import pytest
from diagnosis.planted import Signs, trained

import rollscope as rs
from rollscope.cli import main
from rollscope.diagnosis.findings import KINDS, Finding, NotTested
from rollscope.diagnosis.outcome import Diagnosis, InputUse

HOSTILE = "<script>\x1b[2J"


class Talkative(Signs):
    def reset(self, **arguments):
        print("a new episode")
        return super().reset(**arguments)


@pytest.fixture
def hostile():
    return Diagnosis(
        run=Path(HOSTILE),
        iteration=1,
        findings=[Finding("unused_input", HOSTILE, HOSTILE, HOSTILE, HOSTILE)],
        not_tested=[NotTested("no_reward", HOSTILE, HOSTILE)],
        inputs=[InputUse(HOSTILE, 1.0, 0.0, 2.0, 8)],
        notes=[HOSTILE],
        env_steps=10,
        budget=20,
    )


@pytest.mark.slow
def test_with_json_stdout_holds_the_json_alone_and_findings_are_no_failure(capsys):
    run = trained(Talkative, env_config={"pay": 0.0}, iterations=1)
    capsys.readouterr()

    status = main(["diagnose", run, "--json", "--budget", "1000", "--trust-code"])

    out, err = capsys.readouterr()
    printed = json.loads(out)
    assert status == 0
    assert "a new episode" in err
    assert list(printed["findings"][0]) == ["kind", "summary", "evidence", "advice", "policy"]
    assert printed["findings"][0]["kind"] == "no_reward"
    assert 0 < printed["env_steps"] <= printed["budget"] == 1000


@pytest.mark.slow
def test_the_text_gives_each_finding_what_was_not_tested_and_the_cost(capsys):
    run = trained(Signs, env_config={"pay": 0.0}, iterations=3)

    main(["diagnose", run, "--budget", "0"])

    out = " ".join(capsys.readouterr().out.split())
    assert "1. The agent has never met a reward. [no_reward] Evidence: All 152 training episodes" in out
    assert "Not tested - actions_ignored, observation_blind," in out
    assert out.endswith("The experiments took 0 env steps, of a budget of 0.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "is not a run folder"),
        ({"budget": -1}, "0 or more"),
        ({"ppo": {"lr": 1}}, "Only training uses ppo.lr"),
        ({"env_confg": {}}, "Did you mean 'env_config'"),
    ],
)
def test_a_wrong_argument_is_refused(arguments, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.diagnose("nowhere", **arguments)


def test_a_users_text_sends_no_commands_to_the_terminal(hostile):
    assert "\x1b" not in str(hostile)
    assert str(hostile).count("<script>") == 9


def test_a_users_text_stays_text_in_html(hostile):
    page = hostile._repr_html_()

    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 9


def test_the_guide_explains_every_kind_in_the_order_of_ranking():
    guide = (Path(__file__).parents[2] / "docs" / "diagnose.md").read_text()

    places = [guide.index(f"| `{kind}` |") for kind in KINDS]

    assert places == sorted(places)
