"""The old API stack preprocesses an Atari game unasked, and the new one does not."""

import numpy as np
import pytest
from rllib.kit import seen, small, train

pytest.importorskip("ale_py")


def game(name="Breakout", *, new=False, batch=200, **settings):
    config = small(f"ale_py:ALE/{name}-v5", new=new, batch=batch, **settings)
    return config.training(model={"dim": 42, "conv_filters": [[2, 8, 8]]})


@pytest.fixture(scope="module")
def samples():
    (batch,) = seen("on_sample_end", lambda samples, **_: samples, game("SpaceInvaders"))
    return batch


@pytest.mark.slow
def test_frames_are_small_and_grey(samples):
    assert samples["obs"].shape == (200, 42, 42, 4)
    assert samples["obs"].dtype == np.uint8


@pytest.mark.slow
def test_each_step_moves_the_stack_of_frames_on_by_one(samples):
    obs = samples["obs"]

    assert np.array_equal(obs[50, :, :, 1:], obs[51, :, :, :3])
    assert not np.array_equal(obs[50], obs[51])


@pytest.mark.slow
def test_rewards_are_clipped(samples):
    assert set(samples["rewards"]) == {0, 1}


@pytest.mark.slow
def test_each_life_is_an_episode_and_results_are_of_whole_games():
    lives = []
    config = game(batch=400).evaluation(evaluation_interval=1, evaluation_duration=1)
    config.callbacks(on_episode_end=lambda episode, **_: lives.append(episode.last_info_for()["lives"]))

    (result,) = train(config)[1]

    *in_training, in_evaluation = lives
    assert in_training[:5] == [4, 3, 2, 1, 0]
    assert in_evaluation == 0
    assert result["env_runners"]["num_episodes"] == in_training.count(0)
    assert result["env_runners"]["episode_len_mean"] > 100


@pytest.mark.slow
@pytest.mark.parametrize(("new", "preference"), [(True, "deepmind"), (False, None)])
def test_the_screen_is_left_as_it_is_on_the_new_stack_or_on_request(new, preference):
    algorithm = train(game(new=new).env_runners(preprocessor_pref=preference), 0)[0]

    assert algorithm.get_policy().observation_space.shape == (210, 160, 3)
