"""Connectors that change what policies observe."""

import gymnasium
import numpy as np
import pytest
from rllib.kit import BOX, TWO, Pair, Steps, Turns, small, train

from rollscope.errors import ConfigError
from rollscope.rllib import (
    Algorithm,
    ConnectorV2,
    FlattenObservations,
    FrameStackingEnvToModule,
    FrameStackingLearner,
    MeanStdFilter,
    MultiAgentObservationPreprocessor,
    NotSupportedError,
    PrevActionsPrevRewards,
    SingleAgentObservationPreprocessor,
    wrap_atari_for_new_api_stack,
)
from rollscope.rllib.connectors import adapter


def vector(size):
    return gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Append(SingleAgentObservationPreprocessor):
    """Adds one entry to a vector."""

    def __init__(self, value):
        super().__init__()
        self.value = value

    def recompute_output_observation_space(self, observation_space, action_space):
        return vector(observation_space.shape[0] + 1)

    def preprocess(self, observation, episode):
        return np.append(observation, self.value(episode) if callable(self.value) else self.value)


class Plain(ConnectorV2):
    """Calls a function with each episode and the connector's other arguments."""

    def __init__(self, function):
        self.function = function

    def __call__(self, *, episodes, batch, **others):
        for episode in self.single_agent_episode_iterator(episodes):
            self.function(episode, batch=batch, **others)
        return batch


def connected(make, env=Steps, **options):
    return small(env, new=True, **options).env_runners(env_to_module_connector=lambda env, spaces, device: make())


def episodes_of(config, count=1):
    algorithm = config.build()
    try:
        return algorithm.env_runner_group.foreach_env_runner(
            lambda runner: runner.sample(num_episodes=count), local_env_runner=not config.num_env_runners
        )[0]
    finally:
        algorithm.stop()


def observed(episode):
    return np.array(episode.get_observations()).tolist()


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_pieces_run_in_their_order_on_every_observation(workers):
    (episode,) = episodes_of(connected(lambda: [Append(7), Append(len)], workers=workers))

    assert observed(episode) == [[0, 7, 0], [1, 7, 1], [2, 7, 2], [3, 7, 3]]


def test_hooks_get_the_own_env_and_share_custom_data_in_training_and_evaluation():
    last_steps = set()

    def created(episode, env_runner, **_):
        episode.custom_data["mark"] = 9 if env_runner.config.in_evaluation else 5

    def ended(episode, env, **_):
        last_steps.add((type(env.envs[0].unwrapped), *episode.get_observations(-1)))

    config = connected(lambda: Append(lambda episode: episode.custom_data["mark"]))
    config.callbacks(on_episode_created=created, on_episode_end=ended)

    algorithm, _ = train(config.evaluation(evaluation_interval=1, evaluation_duration=1))

    assert last_steps == {(Steps, 3, 5), (Steps, 3, 9)}
    assert algorithm.get_module().observation_space.shape == (2,)


def marked(episode):
    return episode.custom_data.setdefault("mark", 0)


@pytest.mark.slow
def test_connectors_in_the_envs_own_processes_refuse_data_that_hooks_could_not_share():
    def created(episode, **_):
        episode.custom_data["mark"] = 5

    config = connected(lambda: Append(marked)).env_runners(remote_worker_envs=True)

    with pytest.raises(NotSupportedError, match=r"custom_data beside callbacks.*Remove remote_worker_envs"):
        train(config.callbacks(on_episode_created=created))


@pytest.mark.slow
def test_without_hooks_such_connectors_keep_their_own_data():
    (episode,) = episodes_of(connected(lambda: Append(marked)).env_runners(remote_worker_envs=True))

    assert observed(episode)[-1] == [3, 0]


def test_a_plain_connector_replaces_the_latest_observation_and_reads_those_it_replaced():
    def add_up(episode, **_):
        episode.set_observations(new_data=sum(episode.get_observations([-2, -1], fill=0.0)), at_indices=-1)

    assert observed(episodes_of(connected(lambda: Plain(add_up)))[0]) == [[0], [1], [3], [6]]


def test_previous_actions_and_rewards_come_oldest_first_and_flatten_by_key():
    def pieces():
        return [PrevActionsPrevRewards(n_prev_actions=2, n_prev_rewards=2), FlattenObservations(), Append(-1)]

    (episode,) = episodes_of(connected(pieces, pay=10.0))

    first, second, third = np.eye(2)[episode.get_actions()].tolist()
    assert observed(episode) == [
        [0, 0, 0, 0, 0, 0, 0, -1],
        [1, 0, 0, *first, 0, 10, -1],
        [2, *first, *second, 10, 20, -1],
        [3, *second, *third, 20, 30, -1],
    ]


def test_flattening_drops_the_keys_that_it_is_told_to():
    def pieces():
        return [PrevActionsPrevRewards(), FlattenObservations(keys_to_remove=["prev_n_actions"])]

    assert observed(episodes_of(connected(pieces, pay=10.0))[0]) == [[0, 0], [1, 10], [2, 20], [3, 30]]


def test_a_connector_reads_actions_in_the_networks_units():
    def last_action(episode):
        return episode.get_actions(-1, fill=0.0)[0]

    (episode,) = episodes_of(connected(lambda: Append(last_action), actions=gymnasium.spaces.Box(10, 14, (1,))))

    expected = [0, *(np.ravel(episode.get_actions()) - 12) / 2]
    np.testing.assert_allclose(np.array(observed(episode))[:, 1], expected)


def test_frames_are_stacked_from_zeros_in_each_episode_and_across_chunks(monkeypatch):
    monkeypatch.setattr(adapter, "_CHUNK_STEPS", 2)
    config = connected(lambda: FrameStackingEnvToModule(num_frames=3), length=5)
    config.training(learner_connector=lambda observation_space, action_space: FrameStackingLearner(num_frames=3))

    episodes = episodes_of(config, 2)

    stacks = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]
    assert [observed(episode) for episode in episodes] == [stacks, stacks]


def test_the_filter_standardises_what_the_connectors_made():
    algorithm, _ = train(connected(lambda: [Append(50), MeanStdFilter()]))

    np.testing.assert_allclose(algorithm.get_weights()["default_policy"]["normalizer.obs.mean"], [1, 50], rtol=1e-3)


class SeesCompany(MultiAgentObservationPreprocessor):
    """Agent "a" learns how many agents were observed, and "b" keeps its observation."""

    def recompute_output_observation_space(self, observation_space, action_space):
        return gymnasium.spaces.Dict({"a": vector(2), "b": observation_space["b"]})

    def preprocess(self, observations, episode):
        return {"a": np.append(observations["a"], len(observations))}


def test_agents_get_spaces_and_observations_of_their_own():
    config = connected(SeesCompany, Pair).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_: agent)

    agents = episodes_of(config)[0].agent_episodes

    assert observed(agents["a"]) == [[0, 2], [1, 2], [2, 2], [3, 1], [4, 1]]
    assert observed(agents["b"]) == [[0], [1], [2]]


@pytest.mark.parametrize("chunk_steps", [1000, 2])
def test_an_agent_that_takes_turns_sees_its_own_past_and_module(chunk_steps, monkeypatch):
    monkeypatch.setattr(adapter, "_CHUNK_STEPS", chunk_steps)

    class Module(Append):
        def recompute_output_observation_space(self, observation_space, action_space):
            return vector(3)

    def pieces():
        previous = PrevActionsPrevRewards(n_prev_actions=0, multi_agent=True)
        return [previous, FlattenObservations(multi_agent=True), Module(lambda episode: int(episode.module_id))]

    config = connected(pieces, Turns)
    config.multi_agent(policies={"7", "8"}, policy_mapping_fn=lambda agent, *_: {"a": "7", "b": "8"}[agent])

    agents = episodes_of(config)[0].agent_episodes

    assert observed(agents["a"])[:3] == [[0, 0, 7], [2, 1, 7], [4, 3, 7]]
    assert observed(agents["b"]) == [[1, 0, 8], [3, 2, 8], [5, 4, 8]]


class Recall(gymnasium.Env):
    """Shows a sign, then nothing, and pays for naming the sign at the second step."""

    observation_space = BOX
    action_space = TWO

    def __init__(self, config=None):
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        self.answer = self.rng.integers(2)
        return np.array([2.0 * self.answer - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 2 and action == self.answer), self.t == 2, False, {}


def test_stacked_frames_let_a_policy_learn_to_recall_and_it_trains_on_after_a_restore():
    config = connected(lambda: FrameStackingEnvToModule(num_frames=2), Recall, batch=200)
    train(config.training(lr=0.02, num_epochs=8), 10)[0].save_to_path("saved")
    restored = Algorithm.from_checkpoint("saved")

    result = restored.train()

    restored.stop()
    assert result["env_runners"]["episode_return_mean"] > 0.9


class Stateful(Append):
    def get_state(self, components=None, **_):
        return {"value": self.value}


class NewActions(Append):
    def recompute_output_action_space(self, observation_space, action_space):
        return gymnasium.spaces.Discrete(5)


def after_a_step(function):
    return lambda: Plain(lambda episode, **others: len(episode) and function(episode, **others))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (after_a_step(lambda episode, batch, **_: batch.update(extra=1)), r"writes to the batch \(Plain\)"),
        (after_a_step(lambda episode, batch, **_: ConnectorV2.add_batch_item(batch, "a", 1)), "writes to the batch"),
        (after_a_step(lambda episode, **_: episode.set_rewards(new_data=0, at_indices=-1)), "sets rewards"),
        (after_a_step(lambda episode, **_: episode.actions.__setitem__(-1, 0)), "sets actions"),
        (after_a_step(lambda episode, **_: episode.set_observations(new_data=0, at_indices=0)), "earlier observations"),
        (after_a_step(lambda episode, **_: setattr(episode, "is_truncated", True)), "ends an episode"),
        (after_a_step(lambda episode, rl_module, **_: rl_module.forward_inference), "uses rl_module"),
        (lambda: Stateful(1), "Stateful.get_state"),
        (lambda: NewActions(1), "changes the action space"),
        (lambda: [MeanStdFilter(), Append(1)], "MeanStdFilter before"),
        (lambda: [FrameStackingEnvToModule(), Append(1)], "Append after FrameStackingEnvToModule"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(make, message):
    with pytest.raises(NotSupportedError, match=message):
        train(connected(make))


@pytest.mark.parametrize(
    ("piece", "message"),
    [(FrameStackingLearner(num_frames=3), "stacks 3 frames"), (Append(1), "Append in learner_connector")],
)
def test_a_learner_connector_must_be_the_same_stacking(piece, message):
    config = connected(lambda: FrameStackingEnvToModule(num_frames=2)).training(learner_connector=lambda *_: piece)

    with pytest.raises(NotSupportedError, match=message):
        config.build()


def test_the_atari_wrapper_ends_an_episode_with_each_life_and_plays_the_game_on():
    pytest.importorskip("ale_py")
    env = wrap_atari_for_new_api_stack(gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1), dim=42, framestack=2)
    emulator = env.unwrapped.ale
    before, _ = env.reset(seed=0)
    first_frame = emulator.getEpisodeFrameNumber()

    obs, _, terminated, _, _ = env.step(0)
    frames = emulator.getEpisodeFrameNumber() - first_frame
    while not terminated:
        _, _, terminated, _, _ = env.step(0)
    env.reset()

    assert frames == 4
    assert obs.shape == (42, 42, 2)
    assert env.observation_space.contains(obs)
    assert obs.min() == -1
    assert (obs[..., 0] == before[..., 1]).all()
    assert emulator.lives() == 4
    with pytest.raises(ConfigError, match="needs an Atari game"):
        wrap_atari_for_new_api_stack(gymnasium.make("CartPole-v1"))
