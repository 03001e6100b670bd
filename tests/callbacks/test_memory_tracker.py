"""`rs.MemoryTracker`."""

import inspect
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
from toys import Counter, config, train

import rollscope as rs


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


@pytest.mark.slow
def test_the_memory_tracker_names_the_line_of_a_leak():
    with pytest.warns(rs.RollscopeWarning, match=rf"{leaking_line()}, by \d+ MB so far: self\.kept\.append") as caught:
        results = train(config(Leaky, rs.MemoryTracker(), steps=30), 8)

    grown = growth(results[-1], 0)

    assert max(grown, key=grown.get) == leaking_line()
    assert grown[leaking_line()] == pytest.approx(7 * 30 * 0.1, rel=0.01)
    assert len(caught) == 1
    assert growth(rs.load_run("run").metrics[-1], 0) == grown
    assert not tracemalloc.is_tracing()


@pytest.mark.slow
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


@pytest.mark.slow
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
