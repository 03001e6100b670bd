"""An episode that spans many batches keeps its history, and takes no more memory for it."""

import gc
import tracemalloc

import numpy as np
import pytest
from toys import Counter, config, train

import rollscope as rs


class Logs(rs.Callback):
    def on_episode_step(self, episode):
        episode.log("t", episode.last_obs()[0])


@pytest.mark.slow
def test_memory_is_flat_on_an_env_that_never_ends():
    sizes = []
    with rs.Trainer(config(Counter, Logs(), steps=2100, env_config={"length": -1}, replay={"keep": "none"})) as trainer:
        tracemalloc.start()
        for _ in range(6):
            trainer.train()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()

    # Each iteration's history takes about 700 kB.
    assert sizes[-1] - sizes[1] < 100_000


@pytest.mark.slow
def test_a_long_episode_keeps_its_whole_history_and_its_exact_metrics():
    simulator = object()

    class Long(Counter):
        def step(self, action):
            *answer, info = super().step(action)
            return *answer, info | {"simulator": simulator}

    class Reads(Logs):
        def on_trajectory(self, trajectory):
            assert trajectory.infos[0]["t"] == trajectory.start

        def on_episode_end(self, episode):
            self.history = episode.history()

    reads = Reads()
    result = train(config(Long, reads, steps=1000, env_config={"length": 5000}), 5)[-1]

    history = reads.history
    assert np.asarray(history.obs)[:, 0].tolist() == list(range(5001))
    assert [info["t"] for info in history.infos] == list(range(5001))
    assert history.rewards == list(range(1, 5001))
    assert len(history.actions) == 5000
    assert history.infos[1]["simulator"] is simulator
    assert result["train/t/mean"] == 2500.5
