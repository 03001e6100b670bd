import inspect
import tomllib
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from toys import Counter, Scripted, config, train

import rollscope as rs
from rollscope.cli import main


class Leaky(Counter):
    """Keeps 100 kB a step, allocated inside NumPy's own Python code, beside 5 MB that it lets go."""

    def __init__(self):
        super().__init__()
        self.kept = []

    def step(self, action):
        self.scratch = np.zeros(5_000_000, np.uint8)
        self.kept.append(np.ones(100_000, np.uint8))  # the leak
        return super().step(action)


def leaking_line():
    source, first = inspect.getsourcelines(Leaky)
    return f"{Path(__file__).name}:{first + next(at for at, line in enumerate(source) if '# the leak' in line)}"


def growth(result, worker):
    prefix = f"memory/worker_{worker}/growth_mb/"
    return {key.removeprefix(prefix): value for key, value in result.items() if key.startswith(prefix)}


def test_the_memory_tracker_names_the_line_of_a_leak():
    with pytest.warns(rs.RollscopeWarning, match=rf"{leaking_line()}, by \d+ MB so far: self\.kept\.append") as caught:
        results = train(config(Leaky, rs.MemoryTracker(), steps=30), 8)

    grown = growth(results[-1], 0)

    assert max(grown, key=grown.get) == leaking_line()
    assert grown[leaking_line()] == pytest.approx(7 * 30 * 0.1, rel=0.01)
    assert len(caught) == 1
    assert growth(rs.load_run("run").metrics[-1], 0) == grown
    assert not tracemalloc.is_tracing()


def test_each_worker_reports_its_own_memory_and_the_tracker_survives_a_resume():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = train(config(Leaky, rs.MemoryTracker(lines=1), envs=3, steps=30, rollout={"workers": 2}), 3)[-1]

    assert sorted(growth(result, worker)[leaking_line()] for worker in (1, 2)) == pytest.approx([2, 4], rel=0.01)
    assert {key for key in result if "rss" in key} == {
        f"memory/{x}/rss_mb" for x in ("worker_1", "worker_2", "trainer")
    }
    with rs.Trainer.resume("run", rollout={"workers": 0}) as trainer:
        assert growth([trainer.train(), trainer.train()][-1], 0).keys() == {leaking_line()}


def test_an_env_with_no_leak_gets_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = train(config(Counter, rs.MemoryTracker(), steps=30), 8)[-1]

    assert sum(growth(result, 0).values()) < 1


def test_with_no_lines_the_tracker_reads_rss_and_traces_nothing():
    with rs.Trainer(config(Leaky, rs.MemoryTracker(lines=0))) as trainer:
        result = [trainer.train(), trainer.train()][-1]
        assert not tracemalloc.is_tracing()

    assert result["memory/worker_0/rss_mb"] == pytest.approx(psutil.Process().memory_info().rss / 1e6, rel=0.3)
    assert growth(result, 0) == {}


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
