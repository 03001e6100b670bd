"""Videos that a callback logs through `metrics`."""

import io
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toys import Counter, config, frames, tensorboard, train

import rollscope as rs


class LogsVideo(rs.Callback):
    """Logs four frames in each iteration, under a name that would lead out of the folder."""

    def on_sample_end(self, batch, metrics):
        metrics.video("../clip", (np.full((16, 16, 3), 60 * t, np.uint8) for t in range(4)))


@pytest.mark.slow
def test_a_callbacks_video_from_a_worker_reaches_the_run_folder_and_tensorboard():
    train(config(Counter, LogsVideo(), steps=1500, rollout={"workers": 1}), 2)

    assert len(list(Path("run/videos").glob("*.mp4"))) == 2
    _, second = tensorboard().Images("train/../clip")
    assert second.step == 3000
    assert Image.open(io.BytesIO(second.encoded_image_string)).n_frames == 4


def test_a_logger_that_is_stuck_and_then_fails_gets_every_video_and_costs_tensorboard_none():
    received = []
    release = threading.Event()

    class StuckLogger(rs.Logger):
        def log(self, result):
            release.wait()
            received.extend((file.env_steps, len(frames(file.path))) for file in result.media)
            raise OSError("offline")

    settings = config(Counter, LogsVideo(), steps=10, loggers=[StuckLogger()])
    with pytest.warns(rs.RollscopeWarning, match="StuckLogger failed in log.*offline"), rs.Trainer(settings) as trainer:
        trainer.train()
        trainer.train()
        release.set()

    assert received == [(10, 4), (20, 4)]
    assert len(tensorboard().Images("train/../clip")) == 2
