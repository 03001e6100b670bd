"""How the curves, the episode table and the heat maps of a long run are cut down to what a page can hold."""

import itertools

import numpy as np
import pytest

from rollscope.metrics.collector import Histogram, statistics
from rollscope.report.curves import Curves
from rollscope.report.episodes import EpisodeTable
from rollscope.report.histograms import Heatmaps


def result(iteration, **keys):
    return {"iteration": iteration, "env_steps": 10 * iteration, **keys}


def test_a_long_curve_pools_neighbouring_iterations_exactly():
    rng = np.random.default_rng(0)
    values_by_iteration = [rng.normal(index / 100, 2, rng.integers(0, 6)).tolist() for index in range(2000)]
    curves = Curves(result_count=2000, max_curves=10)
    for iteration, values in enumerate(values_by_iteration, 1):
        curves.add(result(iteration, **statistics("train/x", values)))

    curve = next(curve for curve in curves.for_page(total_points=100) if curve["key"] == "train/x")

    windows = itertools.pairwise([0, *curve["iteration"]])
    values_by_point = [np.concatenate(values_by_iteration[start:stop]) for start, stop in windows]
    assert 90 <= len(values_by_point) <= 100
    for name, stat in {"mean": np.mean, "std": np.std, "low": np.min, "high": np.max, "size": len}.items():
        assert curve[name] == pytest.approx([stat(values) for values in values_by_point], rel=1e-3)


def test_a_long_curve_keeps_a_spike_and_its_last_step():
    curves = Curves(result_count=2000, max_curves=10)
    for iteration in range(1, 2001):
        curves.add(result(iteration, loss=1e6 if iteration == 777 else 1.0))

    (curve,) = curves.for_page(total_points=100)

    assert max(curve["high"]) == 1e6
    assert curve["env_steps"][-1] == 20_000


def test_a_curve_that_moves_little_beside_its_size_keeps_its_shape():
    curves = Curves(result_count=3, max_curves=10)
    for iteration in (1, 2, 3):
        curves.add(result(iteration, clock=1e9 + iteration / 4))

    (curve,) = curves.for_page(total_points=100)

    assert curve["mean"] == [1e9 + 0.25, 1e9 + 0.5, 1e9 + 0.75]


def test_text_and_numbers_too_large_to_plot_get_no_curve():
    curves = Curves(result_count=1, max_curves=10)

    curves.add(result(1, note="text", huge=10**400))

    assert curves.for_page(total_points=100) == []


def test_keys_that_never_repeat_are_capped_but_never_push_out_the_return():
    curves = Curves(result_count=50, max_curves=5)
    for iteration in range(1, 51):
        returns = [1] if iteration > 40 else []
        curves.add(result(iteration, **{f"flight{iteration}": 1}, **statistics("train/return", returns)))

    assert curves.result_keys() == ["flight1", "flight2", "flight3", "flight4", "flight5", "train/return"]
    assert curves.overflowed


EPISODE_COUNT = 25_000


@pytest.fixture(scope="module")
def scores():
    """Each episode's value in each column."""
    rng = np.random.default_rng(0)
    returns, lengths, late = rng.normal(size=(EPISODE_COUNT, 3)).round(4).T
    return {"return": returns, "length": lengths, "late": late}


@pytest.fixture(scope="module")
def long_table(scores):
    """At most 400 rows of a run in which episode n is of iteration n, and the metric "late" starts after 12,000."""
    lines = [
        {
            "id": f"e{number}",
            "iteration": number,
            "evaluation": number % 1000 == 0,
            "replayable": number % 50 == 0,
            "return": float(scores["return"][number]),
            "length": float(scores["length"][number]),
            "metrics": {"late": float(scores["late"][number])} if number > 12_000 else {},
        }
        for number in range(EPISODE_COUNT)
    ]
    table = EpisodeTable(EPISODE_COUNT, last_iteration=EPISODE_COUNT, max_rows=400, agents=(), wanted_ids={"e4321"})
    table.read(lines)
    return table.for_page()


def kept_numbers(table):
    return {int(episode_id.removeprefix("e")) for episode_id, *_ in table["rows"]}


def test_a_long_table_is_bounded_but_counts_every_episode_and_column(long_table):
    assert len(long_table["rows"]) <= 401
    assert long_table["total"] == EPISODE_COUNT
    assert long_table["columns"] == ["return", "length", "late"]


@pytest.mark.parametrize(
    ("column", "among"),
    [
        pytest.param("return", np.arange(EPISODE_COUNT), id="return"),
        pytest.param("return", np.arange(0, EPISODE_COUNT, 50), id="return of the replayable"),
        pytest.param("length", np.arange(EPISODE_COUNT), id="length"),
        pytest.param("late", np.arange(12_001, EPISODE_COUNT), id="a metric that starts late"),
    ],
)
def test_a_long_table_keeps_the_true_extremes_of_the_run_and_of_its_last_tenth(long_table, scores, column, among):
    last_tenth = among[among > 22_500]
    for numbers in (among, last_tenth):
        lowest_first = numbers[np.argsort(scores[column][numbers])]
        assert {*lowest_first[:10], *lowest_first[-10:]} <= kept_numbers(long_table)


def test_a_long_table_keeps_the_wanted_episodes_and_the_latest(long_table):
    assert {4321, EPISODE_COUNT - 1} <= kept_numbers(long_table)


def test_a_long_table_keeps_a_sample_of_the_whole_run(long_table):
    gaps = np.diff(sorted(kept_numbers(long_table)))

    assert gaps.max() < 300


@pytest.fixture(scope="module")
def long_heatmap():
    """50 columns of a run of 999 iterations, in each of which the values lie between it and it plus 100."""
    heatmaps = Heatmaps(max_heatmaps=1)
    for iteration in range(1, 1000):
        histogram = Histogram.of(np.linspace(iteration, iteration + 100, 50))
        heatmaps.add(result(iteration, key="x", edges=histogram.edges, counts=histogram.counts))
    (heatmap,) = heatmaps.for_page(total_columns=50)
    return heatmap


def test_a_heat_map_spaces_its_columns_evenly_from_the_first_iteration_to_the_last(long_heatmap):
    env_steps = long_heatmap["env_steps"]

    assert len(env_steps) == 50
    assert env_steps[0] == 10
    assert env_steps[-1] == 9990
    assert np.diff(env_steps).max() < 300


def test_a_heat_map_puts_moving_histograms_on_one_scale(long_heatmap):
    thousandths = np.array(long_heatmap["shares"])
    iterations = np.array(long_heatmap["env_steps"]) / 10

    column_means = long_heatmap["centres"] @ thousandths / 1000

    assert thousandths.sum(axis=0) == pytest.approx(1000, abs=3)
    assert column_means == pytest.approx(iterations + 50, abs=5)
