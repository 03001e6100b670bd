"""The whole-array sampler gives what the general loop gives."""

import copy
import functools
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import config, lines

import rollscope as rs

BOX = spaces.Box(-9, 9, (2,), np.float32)
MASK = spaces.Box(0, 1, (3,), np.int8)
OBSERVATIONS = {
    "box": BOX,
    "discrete": spaces.Discrete(4, start=-1),
    "nested": spaces.Dict(a=BOX, b=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])),
    "masked": spaces.Dict(observations=BOX, action_mask=MASK),
}
ACTIONS = {"discrete": spaces.Discrete(3), "box": spaces.Box(1, 2, (2,)), "nested": spaces.Dict(a=BOX, b=MASK)}


class Wanderer(gymnasium.Env):
    """All that it returns depends on its seed and on every action so far, the ignored ones of a vector env too."""

    def __init__(self, obs="box", action="discrete", longest=4, masks_in_info=False, fault=None):
        self.observation_space = copy.deepcopy(OBSERVATIONS[obs])
        self.action_space = ACTIONS[action]
        self.longest, self.masks_in_info, self.fault = longest, masks_in_info, fault
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, self.longest + 1)
        return self.observe(is_last=False)

    def observe(self, is_last):
        draw = self.np_random
        self.observation_space.seed(int(draw.integers(1000)))
        obs = self.observation_space.sample()
        mask = (
            np.zeros(3, np.int8) if is_last else np.roll(np.array([1, draw.integers(2), 0], np.int8), draw.integers(3))
        )
        info = {"speed": draw.normal(), "deep": {"flag": bool(draw.integers(2))}, "pair": draw.normal(size=2)}
        if draw.integers(2):
            info["rare"] = int(draw.integers(9))
        if is_last and draw.integers(2):
            info["is_success"] = bool(draw.integers(2))
        if self.masks_in_info and draw.integers(4):
            info["action_mask"] = mask
        if isinstance(obs, dict) and "action_mask" in obs:
            obs["action_mask"] = mask
        return obs, info

    def render(self):
        return np.eye(16, dtype=np.uint8)[..., None].repeat(3, axis=2) * 255

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        self.steps += 1
        reward = spaces.flatten(self.action_space, action) @ np.arange(1, spaces.flatdim(self.action_space) + 1)
        flags = [(True, False), (False, True), (True, True)][self.np_random.integers(3)] if not self.left else (0, 0)
        obs, info = self.observe(is_last=not self.left)
        answer = {"obs": obs, "reward": float(reward), "terminated": flags[0], "truncated": flags[1], "info": info}
        if self.fault and self.steps == 5:
            answer |= self.fault()
        return tuple(answer.values())


def vector_env(mode, copies=3, list_infos=False, **options):
    def make():
        vector = SyncVectorEnv([functools.partial(Wanderer, **options)] * copies, autoreset_mode=mode)
        return DictInfoToList(vector) if list_infos else vector

    return make


class Batches(rs.Callback):
    def __init__(self):
        self.seen = []

    def on_learn_start(self, batch):
        stored = batch.editor.batch
        columns = {"reward": stored.reward, "end": stored.end, "life": stored.life, "continues": stored.continues()}
        for name, rows in {"own": stored.rows, "next": stored.successor}.items():
            columns |= {f"{name} {key}": column[rows] for key, column in stored.obs.items()}
            columns[f"{name} state"] = stored.state[rows]
            columns[f"{name} mask"] = np.ones((len(rows), 3)) if stored.mask is None else stored.mask[rows]
            if "value" in stored.outputs:
                columns[f"{name} value"] = stored.outputs["value"][rows]
        self.seen.append(columns | {"action": stored.action[stored.rows], "log_probs": batch.log_probs})


class NeedsSteps(rs.Callback):
    def on_episode_step(self, episode):
        pass


def played(folder, env, *callbacks, iterations=4, **changes):
    batches = Batches()
    with rs.Trainer(config(env, batches, *callbacks, run_dir=folder, **changes)) as trainer:
        results = [trainer.train() for _ in range(iterations)]
    keys = [{key: value for key, value in result.items() if key.startswith(("train/", "env_"))} for result in results]
    replays = lines(folder / "replays.jsonl") if (folder / "replays.jsonl").exists() else []
    episodes = lines(folder / "episodes.jsonl") if (folder / "episodes.jsonl").exists() else []
    return batches.seen, keys, episodes, replays


def assert_same_play(folder, env, *, exact=True, **changes):
    batches, keys, episodes, replays = played(folder / "arrays", env, **changes)
    their_batches, their_keys, their_episodes, their_replays = played(folder / "loop", env, NeedsSteps(), **changes)

    for batch, theirs in zip(batches, their_batches, strict=True):
        assert batch.keys() == theirs.keys()
        for name, column in batch.items():
            np.testing.assert_allclose(column, theirs[name], rtol=1e-4, atol=1e-5, err_msg=name)
    assert keys == [pytest.approx(theirs, rel=1e-4, abs=1e-5) for theirs in their_keys]
    assert [line | {"return": pytest.approx(line["return"], abs=1e-3)} for line in episodes] == their_episodes
    assert replays == their_replays or not exact


@pytest.mark.filterwarnings("ignore:metrics.info_keys has")
@settings(max_examples=60)
@given(
    mode=st.sampled_from(AutoresetMode),
    spaces=st.sampled_from([*((obs, "discrete") for obs in OBSERVATIONS), ("box", "box"), ("nested", "nested")]),
    copies=st.integers(2, 4),
    longest=st.integers(1, 9),
    steps=st.integers(1, 30),
    masks_in_info=st.booleans(),
    list_infos=st.booleans(),
    info_keys=st.dictionaries(st.sampled_from(["speed", "rare", "deep/flag", "pair", "deep"]), st.just("mean")),
    reduce=st.sampled_from(["mean", "sum", "max", "last"]),
    rollout=st.sampled_from([{}, {"fragment_steps": 3}, {"reseed": False}]),
    keep=st.sampled_from(["all", "extremes"]),
)
def test_batches_records_metrics_and_replays_equal_the_general_loops(
    tmp_path_factory, mode, spaces, copies, longest, steps, masks_in_info, list_infos, info_keys, reduce, rollout, keep
):
    obs, action = spaces
    masks_in_info &= action == "discrete"
    # Gymnasium's wrapper cannot turn the nested last infos of SAME_STEP into lists.
    list_infos &= mode is not AutoresetMode.SAME_STEP
    env = vector_env(mode, copies, list_infos, obs=obs, action=action, longest=longest, masks_in_info=masks_in_info)

    assert_same_play(
        tmp_path_factory.mktemp("runs"),
        env,
        exact=action == "discrete",
        steps=steps,
        rollout=rollout,
        ppo={"lr": 0},
        model={"hidden": [8], "normalize_obs": False},
        replay={"keep": keep},
        metrics={"info_keys": dict.fromkeys(info_keys, reduce)},
    )


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("action", "changes"),
    [
        ("discrete", {"model": {"hidden": [8], "recurrent": True, "memory": 4}}),
        ("discrete", {"steps": 900, "metrics": {"info_keys": {"speed": "mean", "rare": "last"}}}),
        ("discrete", {"algorithm": "dqn", "dqn": {"warmup_steps": 20}}),
        ("box", {"algorithm": "sac", "sac": {"warmup_steps": 20, "minibatch": 8}}),
    ],
)
def test_they_stay_equal_while_each_algorithm_learns(tmp_path, mode, action, changes):
    changes = {"steps": 20, "iterations": 3} | changes
    if "algorithm" in changes:
        changes["ppo"] = {"epochs": rs.PPOConfig().epochs}

    assert_same_play(tmp_path, vector_env(mode, action=action, longest=9), exact=False, **changes)


def crash():
    raise RuntimeError("The simulator broke.")


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "fault",
    [
        lambda: {"reward": np.nan},
        lambda: {"obs": np.array([0, np.inf], np.float32)},
        lambda: {"info": {"action_mask": np.zeros(3)}, "terminated": False, "truncated": False},
        lambda: {"info": {"action_mask": np.ones(5)}},
        crash,
    ],
)
def test_a_fault_is_reported_in_the_same_words(tmp_path, mode, fault):
    messages = []
    for callbacks in ([], [NeedsSteps()]):
        with pytest.raises((rs.EnvError, RuntimeError)) as raised:
            played(tmp_path / str(len(callbacks)), vector_env(mode, longest=50, fault=fault), *callbacks, steps=30)
        messages.append([str(raised.value), *getattr(raised.value, "__notes__", [])])

    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("callbacks", "changes", "words"),
    [
        ([], {}, "whole arrays"),
        ([Batches()], {"metrics": {"info_keys": {"speed": "mean"}}}, "whole arrays"),
        ([NeedsSteps()], {}, "for the sake of NeedsSteps.on_episode_step"),
        ([], {"step_log": {"every": 1}}, "for the sake of step_log"),
        ([], {"rollout": {"max_episode_steps": 2}}, "for the sake of rollout.max_episode_steps"),
    ],
)
def test_the_first_lines_say_which_sampler_runs_and_why(capsys, callbacks, changes, words):
    env = vector_env(AutoresetMode.NEXT_STEP)
    with rs.Trainer(config(env, *callbacks, progress=True, stop={"iterations": 2}, **changes)) as trainer:
        trainer.fit()

    printed = capsys.readouterr()
    assert len(re.findall(words, " ".join((printed.out + printed.err).split()))) == 1


def test_a_kept_episode_replays():
    with rs.Trainer(config(vector_env(AutoresetMode.DISABLED, longest=9), steps=7, replay={"keep": "all"})) as trainer:
        episodes = [record for _ in range(6) for record in trainer.train().episodes]

    longest = max(episodes, key=lambda record: record.length)
    assert longest.length > 3
    assert rs.replay("run", longest.id, env=lambda: Wanderer(longest=9)).total_reward == longest.total_reward


@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_goes_on_after_cloning_a_resume_and_a_new_policy(mode):
    imitate = {"source": lambda obs: 1, "steps": 30, "epochs": 1}
    first = config(vector_env(mode), steps=20, imitate=imitate, evaluation={"episodes": 0})
    with rs.Trainer(first) as trainer:
        trainer.train()
    with rs.Trainer.resume(first) as trainer:
        trainer.train()
        trainer.add_policy("spare", rs.Scripted(lambda obs: 0))
        result = trainer.train()

    episodes = lines(Path("run/episodes.jsonl"))
    assert result["train/length/max"] <= 4
    assert len({line["id"] for line in episodes}) == len(episodes)
