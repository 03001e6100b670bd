"""What a game gives to its `StatsRecorder`, as it shows in results and in TensorBoard."""

import contextlib
import statistics
from typing import NamedTuple

import pytest
from unity.support import (
    AVERAGE,
    HISTOGRAM,
    MOST_RECENT,
    SUM,
    build,
    command,
    still_running,
    traced,
    traces,
    trainer,
)

import rollscope as rs

pytestmark = pytest.mark.slow

ITERATIONS = 8
BATCH_STEPS = 256
PLAYERS = 2


class FinishedRun(NamedTuple):
    tensorboard: object
    player_traces: list
    left_running: list

    def sent_by_each_player(self, key, iteration):
        """Return a statistic's values in one iteration, counted from 0, by each player's own account."""
        steps = BATCH_STEPS // PLAYERS
        # A player's first message answers the reset.
        start = 1 + iteration * steps
        sent = []
        for trace in self.player_traces:
            values = []
            for message in traced("statistics", trace)[start : start + steps]:
                values += [value for name, value, _ in message if name == key]
            sent.append(values)
        return sent

    def sent(self, key, iteration):
        first, second = self.sent_by_each_player(key, iteration)
        return first + second

    def logged(self, key, iteration):
        return self.tensorboard.Scalars(f"train/{key}")[iteration].value


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run of the command on the game `seek`, with two workers."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flags = f"--rollout.workers {PLAYERS} --rollout.envs {PLAYERS} --rollout.batch-steps {BATCH_STEPS}"
    flags += f" --stop.iterations {ITERATIONS} --run-dir run"
    with contextlib.chdir(tmp_path_factory.mktemp("seek")):
        done = command("train", f"unity:{build()}", *flags.split())
        assert done.returncode == 0, done.stderr
        tensorboard = EventAccumulator("run/tensorboard", {"histograms": 0}).Reload()
        return FinishedRun(tensorboard, list(traces().values()), still_running())


def test_the_command_learns_the_game(finished):
    returns = [event.value for event in finished.tensorboard.Scalars("train/return/mean")]

    assert returns[0] < 0.1
    assert returns[-1] > 0.75


def test_the_command_launches_a_player_for_each_worker_and_ends_them(finished):
    assert len(finished.player_traces) == PLAYERS
    assert finished.left_running == []


@pytest.mark.parametrize("key", ["Distance", "Goals so far", "Goals"])
def test_a_statistic_is_logged_at_each_iterations_env_step(finished, key):
    steps = [event.step for event in finished.tensorboard.Scalars(f"train/Seeker/{key}")]

    assert steps == [BATCH_STEPS * (iteration + 1) for iteration in range(ITERATIONS)]


@pytest.mark.parametrize("key", ["Seeker/Distance", "Seeker/Steps"], ids=["average", "histogram"])
def test_an_average_or_a_histogram_is_logged_as_the_mean_over_all_players(finished, key):
    for iteration in range(ITERATIONS):
        assert finished.logged(key, iteration) == pytest.approx(statistics.fmean(finished.sent(key, iteration)))


def test_a_sum_is_logged_as_the_sum_over_all_players(finished):
    for iteration in range(ITERATIONS):
        assert finished.logged("Seeker/Goals", iteration) == sum(finished.sent("Seeker/Goals", iteration))


def test_a_most_recent_value_is_logged_as_the_last_of_some_player(finished):
    for iteration in range(ITERATIONS):
        last_values = [values[-1] for values in finished.sent_by_each_player("Seeker/Goals so far", iteration)]
        assert finished.logged("Seeker/Goals so far", iteration) in last_values


def test_a_histogram_holds_every_players_values(finished):
    events = finished.tensorboard.Histograms("train/Seeker/Steps_hist")

    for iteration in range(ITERATIONS):
        values = finished.sent("Seeker/Steps", iteration)
        histogram = events[iteration].histogram_value
        assert histogram.num == sum(histogram.bucket) == len(values)
        assert histogram.sum == sum(values)
        assert histogram.min == min(values)
        assert histogram.max == max(values)


def test_statistics_are_drained_so_each_iteration_has_only_its_own():
    speeds = [{"stats": [["Speed", speed, AVERAGE]]} for speed in (1, 3, 10)]
    script = [{}, *speeds, {}, {}, {}]

    with trainer(rs.Unity(build(script=script)), steps=2) as run:
        results = [run.train() for _ in range(3)]

    assert [result.get("train/Speed") for result in results] == [2, 10, None]


def game_with_coins_by_copy(context):
    index = context.env_index
    coins = [2, 3, 20, 30][index]
    script = [{}, {"stats": [["Coins", coins, SUM], ["Level", index, MOST_RECENT]]}]
    return rs.Unity(build(script=script, name=f"Game{index}.x86_64"))(context)


@pytest.mark.parametrize(("envs", "workers", "total"), [(2, 2, 5), (4, 2, 55), (2, 0, 5)])
def test_statistics_cover_every_copy_on_every_worker(envs, workers, total):
    with trainer(game_with_coins_by_copy, envs=envs, steps=envs, rollout={"workers": workers}) as run:
        result = run.train()

    assert result["train/Coins"] == total
    assert result["train/Coins/count"] == envs
    assert result["train/Level"] == envs - 1


def test_values_under_one_key_in_one_step_all_count():
    script = [{"stats": [["Hits", value, HISTOGRAM] for value in (4, 8, 0)]}, {}]

    with trainer(rs.Unity(build(script=script)), steps=1) as run:
        result = run.train()

    assert result["train/Hits"] == 4
    assert result["train/Hits/sum"] == 12
    assert result["train/Hits/max"] == 8
    assert result["train/Hits/count"] == 3


def test_a_statistic_named_return_does_not_replace_the_return():
    script = [{"stats": [["return", 99, AVERAGE]]}, {"agents": [{"id": 0, "done": True, "reward": 1.0}]}]

    with trainer(rs.Unity(build(script=script)), steps=1) as run:
        result = run.train()

    assert result["train/return/mean"] == 1
    assert result["train/unity/return"] == 99
