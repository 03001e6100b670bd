"""`preset = "atari"`."""

import gymnasium
import numpy as np
import pytest
from toys import config, frames, train

import rollscope as rs

pytestmark = pytest.mark.slow

NO_OP = 0
FIRE = 1
# ALE ends a game after this many frames.
MAX_FRAMES = 108_000


def preprocessed(env_id):
    with rs.Trainer(config(env_id, preset="atari")) as trainer:
        return trainer.make_env()


def play(env, action, max_steps):
    """Repeat one action until the episode terminates, and return the rewards."""
    rewards = []
    for _ in range(max_steps):
        _, reward, terminated, _, _ = env.step(action)
        rewards.append(reward)
        if terminated:
            return rewards
    pytest.fail(f"The episode did not end in {max_steps} steps.")


def record_points(game):
    """Return a list that gets the points of each frame that the emulator plays."""
    points = []
    step = game.step

    def recording_step(action):
        obs, reward, terminated, truncated, info = step(action)
        points.append(reward)
        return obs, reward, terminated, truncated, info

    game.step = recording_step
    return points


def test_an_observation_is_four_small_grey_screens():
    obs, _ = preprocessed("ALE/SpaceInvaders-v5").reset(seed=0)

    assert obs.shape == (4, 84, 84)
    assert obs.dtype == np.uint8


def test_an_episode_is_a_whole_game_with_the_points_that_the_emulator_gave():
    env = preprocessed("ALE/SpaceInvaders-v5")
    points_by_frame = record_points(env.unwrapped)
    _, info = env.reset(seed=0)

    rewards = play(env, FIRE, max_steps=MAX_FRAMES)

    assert info["lives"] == 3
    assert env.unwrapped.ale.game_over()
    assert sum(rewards) == sum(points_by_frame)
    assert max(rewards) >= 30
    assert len(points_by_frame) == pytest.approx(4 * len(rewards), abs=50)


def test_evaluation_cuts_no_game_short():
    with rs.Trainer(config("ALE/SpaceInvaders-v5", preset="atari")) as trainer:
        assert trainer.config.evaluation.max_steps > MAX_FRAMES / 4


def test_breakout_ends_for_a_policy_that_never_fires():
    env = preprocessed("BreakoutNoFrameskip-v4")
    env.reset(seed=0)

    play(env, NO_OP, max_steps=400)

    assert env.unwrapped.ale.lives() == 0


@pytest.fixture(scope="module")
def short_pong(tmp_path_factory):
    """The folder and the result of a run of Pong with a time limit of eight steps."""
    run_dir = tmp_path_factory.mktemp("pong") / "run"
    settings = config("ALE/Pong-v5", preset="atari", env_config={"max_episode_steps": 8}, steps=8, run_dir=run_dir)
    (result,) = train(settings)
    return run_dir, result


def test_the_time_limit_counts_steps_and_not_frames(short_pong):
    _, result = short_pong

    assert result["train/length/mean"] == 8


def test_a_replay_shows_the_full_screen_in_colour(short_pong):
    run_dir, _ = short_pong

    pictures = frames(rs.replay(run_dir).video)

    assert [picture.shape for picture in pictures] == [(210, 160, 3)] * 9
    spread_between_channels = pictures[-1].std(axis=2).mean()
    assert spread_between_channels > 5


@pytest.mark.parametrize(
    ("env", "env_config", "message"),
    [
        ("CartPole-v1", {}, "CartPoleEnv is not one"),
        ("mpe2.simple_spread_v4:parallel_env", {}, "is not one"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "this is a vector env"),
        (lambda: gymnasium.make("ale_py:ALE/Pong-v5"), {}, "Make it with frameskip=1"),
        ("ale_py:ALE/Pong-v5", {"obs_type": "ram"}, "does not observe the plain screen"),
    ],
)
def test_the_preset_refuses_what_it_cannot_preprocess(env, env_config, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(env, env_config=env_config, preset="atari"))
