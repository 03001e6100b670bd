"""`rs.ActionCounts`."""

import pytest
from gymnasium import spaces
from toys import Counter, Scripted, config, train

import rollscope as rs


@pytest.mark.slow
def test_action_counts_are_exact_by_agent_across_workers_and_keep_unused_actions():
    script = [("AB", {}, (), ())] * 4 + [("AB", {}, ["__all__"], ())]
    policies = {"A": rs.Scripted(lambda obs: int(obs[0] == 3)), "B": rs.Scripted(lambda obs: 0)}
    settings = {"env_config": {"script": script}, "policies": policies, "policy_for": lambda agent, episode: agent}

    (result,) = train(config(Scripted, rs.ActionCounts(), envs=2, steps=12, rollout={"workers": 2}, **settings))

    assert [result[f"train/actions/{each}/sum"] for each in ("A/0", "A/1", "B/0", "B/1")] == [10, 2, 12, 0]
    assert result["train/actions/A/1/mean"] == pytest.approx(2 / 12)


class Cockpit(Counter):
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        lights=spaces.MultiBinary(2),
        radio=spaces.Discrete(5000),
        stick=spaces.Box(-4, 4, (2,)),
    )


def test_nested_actions_are_counted_by_field_and_wide_or_continuous_ones_are_binned():
    (result,) = train(config(Cockpit, rs.ActionCounts(), steps=20, step_log={"every": 1}))
    taken = [row["action"] for row in rs.load_run("run").steps]

    for gear in (-1, 0, 1):
        assert result[f"train/actions/agent0/gear/{gear}/sum"] == sum(each["gear"] == gear for each in taken)
    assert result["train/actions/agent0/lights/1/1/sum"] == sum(each["lights"][1] for each in taken)
    assert result.histograms.keys() == {f"train/actions/agent0/{name}" for name in ("radio", "stick/0", "stick/1")}
    stick = result.histograms["train/actions/agent0/stick/1"]
    assert stick.total == pytest.approx(sum(each["stick"][1] for each in taken))


@pytest.mark.parametrize(("by", "names"), [("agent", 33), ("policy", 1)])
def test_many_agents_make_a_bounded_number_of_keys(by, names):
    agents = [f"flight{number}" for number in range(50)]
    script = [(agents, {}, (), ()), (agents, {}, ["__all__"], ())]

    (result,) = train(config(Scripted, rs.ActionCounts(by), steps=2, env_config={"script": script}))

    counts = [value for key, value in result.items() if key.startswith("train/actions/") and key.endswith("/sum")]
    assert (len(counts), sum(counts)) == (2 * names, 100)
