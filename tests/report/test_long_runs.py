"""How the curves, the episode table and the histograms of a long run are cut down to what a page can hold."""

import itertools

import numpy as np
import pytest

from rollscope.metrics.collector import Histogram, statistics
from rollscope.report.curves import Curves, Point
from rollscope.report.episodes import EpisodeTable
from rollscope.report.histograms import Histograms
from rollscope.report.limits import Limits


def result(iteration, **keys):
    return {"iteration": iteration, "env_steps": 10 * iteration, **keys}


def columns_of(curves, key):
    """Return a curve's points as one list for each field."""
    (curve,) = [curve for curve in curves.for_page() if curve["key"] == key]
    rows = curve["points"] + [curve["last"]] * bool(curve["last"])
    return dict(zip(Point._fields, map(list, zip(*rows, strict=False)), strict=False))


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_long_curve_pools_neighbouring_iterations_exactly(is_watched):
    rng = np.random.default_rng(0)
    values_by_iteration = [rng.normal(index / 100, 2, rng.integers(0, 6)).tolist() for index in range(2000)]
    curves = Curves(Limits(points_per_curve=100))
    for iteration, values in enumerate(values_by_iteration, 1):
        curves.add(result(iteration, **statistics("train/x", values)))
        if is_watched:
            curves.for_page()

    curve = columns_of(curves, "train/x")

    windows = itertools.pairwise([0, *curve["iteration"]])
    values_by_point = [np.concatenate(values_by_iteration[start:stop]) for start, stop in windows]
    assert 50 <= len(values_by_point) <= 100
    stats = {"mean": np.mean, "std": np.std, "low": np.min, "high": np.max, "size": len, "total": np.sum}
    for name, stat in stats.items():
        assert curve[name] == pytest.approx([stat(values) for values in values_by_point], rel=1e-4)


def test_a_long_curve_keeps_a_spike_and_its_last_step():
    curves = Curves(Limits(points_per_curve=100))
    for iteration in range(1, 2001):
        curves.add(result(iteration, loss=1e6 if iteration == 777 else 1.0))

    curve = columns_of(curves, "loss")

    assert max(curve["high"]) == 1e6
    assert curve["env_steps"][-1] == 20_000


def test_a_curve_that_moves_little_beside_its_size_keeps_its_shape():
    curves = Curves(Limits())
    for iteration in (1, 2, 3):
        curves.add(result(iteration, clock=1e9 + iteration / 4))
        curves.for_page()

    assert columns_of(curves, "clock")["mean"] == [1e9 + 0.25, 1e9 + 0.5, 1e9 + 0.75]


def test_text_and_numbers_too_large_to_plot_get_no_curve():
    curves = Curves(Limits())

    curves.add(result(1, note="text", huge=10**400))

    assert curves.result_keys() == ["iteration", "env_steps"]


def test_keys_that_never_repeat_are_capped_but_never_push_out_the_return():
    curves = Curves(Limits(curves=5))
    for iteration in range(1, 51):
        returns = [1] if iteration > 40 else []
        curves.add(result(iteration, **{f"flight{iteration}": 1}, **statistics("train/return", returns)))

    assert curves.result_keys() == ["iteration", "env_steps", "flight1", "flight2", "flight3", "train/return"]
    assert curves.overflowed


EPISODE_COUNT = 25_000


@pytest.fixture(scope="module")
def scores():
    """Each episode's value in each column."""
    rng = np.random.default_rng(0)
    returns, lengths, late = rng.normal(size=(EPISODE_COUNT, 3)).round(4).T
    return {"return": returns, "length": lengths, "late": late}


@pytest.fixture(scope="module")
def lines(scores):
    """A run in which episode n is of iteration n, and the metric "late" starts after 12,000."""
    return [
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


@pytest.fixture(scope="module")
def long_table(lines):
    table = EpisodeTable(max_rows=400)
    table.last_iteration = EPISODE_COUNT
    table.wanted_ids = {"e4321"}
    for start in range(0, EPISODE_COUNT, 5000):
        table.add(lines[start : start + 5000])
    return table.for_page()


def test_a_table_that_is_watched_as_it_grows_always_has_the_extremes_of_the_last_tenth(lines, scores):
    table = EpisodeTable(max_rows=400)
    for end in range(250, EPISODE_COUNT + 1, 250):
        table.last_iteration = end
        table.add(lines[end - 250 : end])
        page = table.for_page()

        first = page["late_after"] + 1
        assert 0.87 * end <= page["late_after"] <= 0.9 * end
        assert len(page["rows"]) <= 400
        for column in ("return", "length"):
            late_scores = scores[column][first:end]
            assert {first + late_scores.argmin(), first + late_scores.argmax()} <= kept_numbers(page)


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
    last_tenth = among[among > long_table["late_after"]]
    for numbers in (among, last_tenth):
        lowest_first = numbers[np.argsort(scores[column][numbers])]
        assert {*lowest_first[:10], *lowest_first[-10:]} <= kept_numbers(long_table)


def test_a_long_table_keeps_the_wanted_episodes_and_the_latest(long_table):
    assert {4321, EPISODE_COUNT - 1} <= kept_numbers(long_table)


def test_a_long_table_keeps_a_sample_of_the_whole_run(long_table):
    gaps = np.diff(sorted(kept_numbers(long_table)))

    assert gaps.max() < 300


@pytest.mark.parametrize("iterations", [999, 101, 202])
def test_a_histogram_keeps_evenly_spaced_iterations_from_the_first_to_the_last(iterations):
    histograms = Histograms(Limits())
    for iteration in range(1, iterations + 1):
        histograms.add(result(iteration, histograms={"x": {"edges": [0, 1], "counts": [iteration]}}))

    (histogram,) = histograms.for_page()

    kept = [column["iteration"] for column in histogram["columns"]]
    assert 50 <= len(kept) <= 100
    assert kept[0] == 1
    assert len(set(np.diff(kept))) == 1
    assert (histogram["last"] or histogram["columns"][-1])["counts"] == [iterations]


def test_far_outliers_get_a_bin_of_their_own():
    values = [*np.linspace(0.9, 1.1, 98), 1000, -500]

    histogram = Histogram.of(values)

    assert [*histogram.edges[:2], *histogram.edges[-2:]] == [-500, 0.9, 1.1, 1000]
    assert histogram.counts[0] == histogram.counts[-1] == 1
    assert histogram.counts[1:-1] == np.histogram(values[:-2], 28)[0].tolist()
