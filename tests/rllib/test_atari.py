"""The old API stack preprocesses an Atari game unasked, and the new one does not."""

import numpy as np
import pytest
from rllib.kit import seen, small, train

from rollscope.rllib.envs.images import resize

pytest.importorskip("ale_py")


def game(name="Breakout", *, new=False, batch=200, **settings):
    config = small(f"ale_py:ALE/{name}-v5", new=new, batch=batch, **settings)
    return config.training(model={"dim": 42, "conv_filters": [[2, 8, 8]]})


@pytest.mark.slow
def test_frames_are_small_grey_and_stacked_and_rewards_are_clipped():
    (samples,) = seen("on_sample_end", lambda samples, **_: samples, game("SpaceInvaders"))

    obs = samples["obs"]
    assert obs.shape == (200, 42, 42, 4) and obs.dtype == np.uint8
    assert np.array_equal(obs[50, :, :, 1:], obs[51, :, :, :3]) and not np.array_equal(obs[50], obs[51])
    assert set(samples["rewards"]) == {0, 1}


@pytest.mark.slow
def test_each_life_is_an_episode_and_results_are_of_whole_games():
    lives = []
    config = game(batch=400).evaluation(evaluation_interval=1, evaluation_duration=1)
    config.callbacks(on_episode_end=lambda episode, **_: lives.append(episode.last_info_for()["lives"]))

    (result,) = train(config)[1]

    *in_training, in_evaluation = lives
    assert in_training[:5] == [4, 3, 2, 1, 0] and in_evaluation == 0
    assert result["env_runners"]["num_episodes"] == in_training.count(0)
    assert result["env_runners"]["episode_len_mean"] > 100


def test_resizing_weighs_each_pixel_by_the_part_that_is_covered():
    picture = np.array([[0, 30, 90]] * 2, np.uint8)

    assert resize(picture, 1, 2).tolist() == [[10, 70]]


@pytest.mark.slow
@pytest.mark.parametrize(("new", "preference"), [(True, "deepmind"), (False, None)])
def test_the_screen_is_left_as_it_is_on_the_new_stack_or_on_request(new, preference):
    algorithm = train(game(new=new).env_runners(preprocessor_pref=preference), 0)[0]

    assert algorithm.get_policy().observation_space.shape == (210, 160, 3)
