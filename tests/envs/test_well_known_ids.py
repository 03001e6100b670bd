"""Ids of well-known packages, which rollscope imports by itself."""

import pytest
from toys import command, frames


@pytest.mark.slow
def test_minigrid_trains_records_and_replays_from_flags_alone_in_fresh_processes():
    command(
        "train MiniGrid-Empty-Random-6x6-v0 --wrappers minigrid.wrappers:ImgObsWrapper --env-config.max-steps 6 "
        "--run-dir run --video.every 1 --rollout.envs 1 --rollout.batch-steps 12 --stop.iterations 1",
        check=True,
    )
    command("replay run worst --output worst.mp4", check=True)

    assert frames("run/videos/000001-eval-1-0.mp4")[0].std() > 5
    assert len(frames("worst.mp4")) == 7
