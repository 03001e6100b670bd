"""What the inspector says of an episode, against the step log, the saved policy and the evaluation."""

import base64
import io
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from games import tic_tac_toe
from PIL import Image
from toys import Counter, OneLegal, Walk, config, train

import rollscope as rs
from rollscope.cli import main
from rollscope.inspector import course as course_module
from rollscope.inspector.inspection import Inspection
from rollscope.inspector.what_if import WhatIf
from rollscope.storage.finding import find_checkpoint

EVERYTHING = {
    "step_log": {"every": 1, "outputs": True},
    "replay": {"keep": "all"},
    "evaluation": {"every": 1, "episodes": 1},
    "rollout": {"envs": 1, "batch_steps": 12, "max_episode_steps": 12},
}


class Blind(Walk):
    def render(self):
        raise NotImplementedError


class Unseeded(Walk):
    def draw(self):
        return np.random.default_rng().normal()


class Camera(Counter):
    observation_space = gymnasium.spaces.Dict(
        view=gymnasium.spaces.Box(0, 255, (36, 40, 3), np.uint8), t=Counter.observation_space
    )

    def reset(self, **options):
        obs, info = super().reset(**options)
        return self.look(obs), info

    def step(self, action):
        obs, *rest = super().step(action)
        return self.look(obs), *rest

    def look(self, obs):
        return {"t": obs, "view": np.full((36, 40, 3), 50 + self.t, np.uint8)}


def pendulum():
    return gymnasium.wrappers.TimeLimit(gymnasium.make("Pendulum-v1").unwrapped, 8)


def inspection(episode="eval-1-0", **options):
    return Inspection(rs.load_run("run").path, episode, **options)


def real(episode="eval-1-0"):
    # Through JSON, as the page gets it.
    return json.loads(json.dumps(inspection(episode).real_course(), allow_nan=False))


def rows_of(course):
    """Return a course's rows by agent and step, with the step log's keys."""
    rows = {}
    for life in course["lives"]:
        for row, reward in enumerate(life["rewards"]):
            details = life["details"][str(row)]
            rows[life["agent"], life["steps"][row]] = {"reward": reward, "value": life["values"][row], **details}
    return rows


def logged_rows(episode="eval-1-0"):
    return {(row["agent"], row["episode_step"]): row for row in rs.load_run("run").steps_of(episode)}


def softmax(logits):
    weights = np.exp(np.array(logits) - max(logits))
    return weights / weights.sum()


@pytest.mark.parametrize(
    ("env", "model"),
    [
        (Blind, {}),
        (OneLegal, {}),
        (Blind, {"previous": ["action", "reward"]}),
        pytest.param(Blind, {"recurrent": True}, marks=pytest.mark.slow),
        pytest.param(tic_tac_toe, {}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("source", ["replay", "step log"])
def test_each_row_and_the_policys_opinion_of_it_equal_the_step_logs(env, model, source):
    settings = EVERYTHING | {"replay": {"keep": "all" if source == "replay" else "none"}}
    train(config(env, model={"hidden": [8], **model}, **settings))

    episode = real()

    rows = rows_of(episode["course"])
    assert episode["source"] == source
    assert rows.keys() == logged_rows().keys()
    for key, logged in logged_rows().items():
        assert [rows[key][name] for name in ("obs", "action", "reward", "info")] == [
            logged[name] for name in ("obs", "action", "reward", "info")
        ]
        if rows[key]["opinion"] is None:
            # The step log lacks the info that came with the first observation, and with it this env's first mask.
            assert (env, source, key[1]) == (OneLegal, "step log", 0)
            continue
        assert rows[key]["value"] == pytest.approx(logged["value"], abs=1e-4)
        assert rows[key]["opinion"][0]["probabilities"] == pytest.approx(softmax(logged["dist_inputs"]), abs=1e-5)


@pytest.mark.slow
def test_a_central_critic_gets_the_global_state():
    from mpe2 import simple_spread_v4

    class Values(rs.Callback):
        seen = []

        def on_trajectory(self, episode, agent, trajectory):
            if agent == "agent_0" and episode.id == "train-0":
                self.seen.extend(trajectory.values.tolist())

    settings = {"env_config": {"max_cycles": 4}, "model": {"hidden": [8], "critic": "state"}, "replay": {"keep": "all"}}
    with rs.Trainer(config(simple_spread_v4.parallel_env, Values(), steps=4, **settings)) as trainer:
        trainer.save()
        trainer.train()

    assert rs.load_run("run").settings["env"] == "mpe2.simple_spread_v4:parallel_env"
    first_life = real("train-0")["course"]["lives"][0]

    assert len(Values.seen) == 4
    assert first_life["values"][:4] == pytest.approx(Values.seen, abs=1e-4)


def test_dqn_shows_q_values_whose_best_is_the_value_and_the_action():
    train(rs.Config(env=Blind, run_dir="run", progress=False, algorithm="dqn", **EVERYTHING))

    for key, row in rows_of(real()["course"]).items():
        q_values = row["opinion"][0]["q_values"]
        assert np.argmax(q_values) == row["action"]
        assert [max(q_values), row["value"]] == pytest.approx([logged_rows()[key]["value"]] * 2, rel=1e-4)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_box_action_shows_the_greedy_one_inside_its_range_and_a_value(algorithm):
    train(rs.Config(env=pendulum, run_dir="run", progress=False, algorithm=algorithm, **EVERYTHING))

    for row in rows_of(real()["course"]).values():
        (opinion,) = row["opinion"]
        assert opinion["likeliest"] == pytest.approx(row["action"][0], abs=1e-5)
        assert -2 <= opinion["range"][0] < opinion["likeliest"] < opinion["range"][1] <= 2
        assert np.isfinite(row["value"])


def picture(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_frames_and_picture_observations_are_those_of_their_steps():
    train(config(Camera, model={"hidden": [8], "inputs": {"view": "ignore"}}, **EVERYTHING))

    course = real()["course"]

    assert [picture(course["frames"][str(step)])[0, 0, 0] for step in range(6)] == [0, 40, 80, 120, 160, 200]
    assert [picture(row["obs"]["view"]["$picture"])[0, 0, 0] for row in rows_of(course).values()] == [
        50,
        51,
        52,
        53,
        54,
    ]


def test_an_env_that_does_not_repeat_is_shown_from_the_step_log_or_refused_with_the_cure():
    train(config(Unseeded, **EVERYTHING | {"step_log": {"every": 2}}))

    assert "does not repeat" in real("train-0")["notes"][0]
    assert rows_of(real("train-0")["course"]).keys() == logged_rows("train-0").keys()
    with pytest.raises(rs.EnvError, match=r"(?s)does not repeat.*step_log.every"):
        real("train-1")


def test_a_click_does_not_play_an_env_that_may_be_a_robot():
    train(config(Walk, evaluation={"envs": "training"}, step_log={"every": 1}, replay={"keep": "all"}))
    clicked = Inspection(Path("run"), "train-0", is_click=True)

    assert clicked.real_course()["source"] == "step log"
    with pytest.raises(rs.ConfigError, match="may be a robot"):
        clicked.baseline_course("random")
    assert real("train-0")["source"] == "replay"


def test_no_baseline_is_set_beside_an_episode_that_cannot_be_played_again():
    train(config(Walk, step_log={"every": 1}, replay={"keep": "none"}))

    with pytest.raises(rs.ConfigError, match="would meet another episode"):
        rs.inspect_episode("run", "train-0", against="random")


def test_details_stop_at_their_limit_and_can_begin_later(monkeypatch):
    train(config(Counter, env_config={"length": 9}, **EVERYTHING))
    monkeypatch.setattr(course_module, "MAX_DETAIL_BYTES", 600)

    course = inspection().real_course(first_step=3)["course"]

    (life,) = course["lives"]
    assert 3 < course["last_step"] < 8
    assert list(course["frames"]) == list(life["details"]) == list(range(3, course["last_step"] + 1))
    assert life["rewards"] == list(range(1, 10))


def always_one(obs):
    return 1


def test_a_baseline_beside_an_episode_scores_what_it_did_in_the_evaluation():
    evaluation = {"every": 1, "episodes": 2, "baselines": {"dice": "random", "one": always_one}}
    (result,) = train(config(Blind, evaluation=evaluation))

    for name, records in result.evaluation.baseline_episodes.items():
        assert inspection("eval-1-1").baseline_course(name)["return"] == records[1].total_reward


@pytest.mark.parametrize("against", [always_one, "rules.py:always_one"])
def test_a_baseline_that_the_run_never_had_can_be_set_beside_an_episode(against):
    Path("rules.py").write_text("def always_one(obs): return 1")
    train(config(Blind, evaluation={"every": 1, "episodes": 1}))

    page = rs.inspect_episode("run", "eval-1-0", against=against).path.read_text("utf-8")

    beside, _ = json.JSONDecoder().raw_decode(page.partition('"beside":')[2].lstrip())
    assert beside["baseline"] == "always_one"
    assert beside["course"]["lives"][0]["rewards"] == play_by_hand(Blind(), 0, lambda step, obs: 1)


def play_by_hand(env, seed, choose):
    obs, _ = env.reset(seed=seed)
    rewards = []
    is_over = False
    while not is_over:
        obs, reward, terminated, truncated, _ = env.step(choose(len(rewards), obs))
        rewards.append(reward)
        is_over = terminated or truncated
    return rewards


@pytest.mark.parametrize("model", [{}, pytest.param({"recurrent": True}, marks=pytest.mark.slow)])
@pytest.mark.parametrize("player", ["checkpoint", "baseline", "recording"])
def test_a_what_if_ends_as_the_same_play_does_by_hand(player, model):
    evaluation = {"baselines": {"one": always_one}}
    env_config = {"length": 9}
    train(
        config(Blind, env_config=env_config, model={"hidden": [8], **model}, **EVERYTHING | {"evaluation": evaluation})
    )
    taken = [row["action"] for row in logged_rows("train-0").values()]
    seed = rs.load_run("run").episodes[0]["seed"]

    def by_hand(action_at_3):
        actor = rs.load_policy("run").actor()

        def choose(step, obs):
            plays_on = {"checkpoint": actor(obs), "baseline": 1, "recording": taken[step]}[player]
            return [*taken[:3], action_at_3][step] if step <= 3 else plays_on

        return play_by_hand(Blind(**env_config), seed, choose)

    course = inspection("train-0").what_if_course(WhatIf(3, 0, [1 - taken[3]], player, "one"))

    assert course["lives"][0]["rewards"] == by_hand(1 - taken[3])
    if player != "recording":
        unchanged = inspection("train-0").what_if_course(WhatIf(3, 0, [taken[3]], player, "one"))
        assert course["with_real_action"]["return"] == sum(by_hand(taken[3]))
        assert unchanged["with_real_action"] == course["with_real_action"] and not unchanged["has_branched"]


def test_handing_over_to_another_checkpoint_uses_that_one_from_the_step_on():
    train(config(pendulum, ppo={"lr": 0.1}, checkpoint={"every": 1}, **EVERYTHING), 3)
    taken = [row["action"] for row in logged_rows("eval-3-0").values()]
    actor = rs.load_policy("run/checkpoints/000001").actor()

    course = inspection("eval-3-0", checkpoint="000001").what_if_course(WhatIf(2, 0))

    by_hand = play_by_hand(pendulum(), 0, lambda step, obs: np.float32(taken[step]) if step < 2 else actor(obs))
    assert course["lives"][0]["rewards"] == pytest.approx(by_hand, rel=1e-6)
    assert course["return"] != real("eval-3-0")["course"]["return"]
    assert find_checkpoint("run").iteration == 3


def test_the_same_box_action_gives_the_same_ending_though_other_weights_played_it():
    train(config(pendulum, **EVERYTHING))
    course = real("train-0")["course"]

    again = inspection("train-0").what_if_course(WhatIf(2, 0, course["lives"][0]["details"]["2"]["flat_action"]))

    assert not again["has_branched"]
    assert again["lives"][0]["rewards"] == course["lives"][0]["rewards"]


@pytest.mark.parametrize(
    ("action", "message"), [([99], "cannot be 99"), ([0.5], "cannot be 0.5"), ([0, 0], "1 numbers"), (None, "mask")]
)
def test_an_action_that_the_env_could_not_take_is_refused(action, message):
    train(config(OneLegal, **EVERYTHING))
    legal = real()["course"]["lives"][0]["details"]["0"]["legal"]

    with pytest.raises(rs.ConfigError, match=message):
        inspection().what_if_course(WhatIf(0, 0, action or [legal.index(False)]))


@pytest.mark.parametrize(
    ("flags", "among", "pick"),
    [
        ("best --iteration 2", lambda line: line["iteration"] == 2, max),
        ("worst --iteration latest", lambda line: line["iteration"] == 3, min),
        ("worst --evaluation", lambda line: line["evaluation"], min),
        ("best --evaluation --iteration latest", lambda line: line["evaluation"] and line["iteration"] == 2, max),
    ],
)
def test_the_command_picks_among_one_iteration_or_among_evaluations(flags, among, pick, capsys):
    train(config(Blind, steps=30, evaluation={"every": 2, "episodes": 3}), 3)
    wanted = pick(filter(among, rs.load_run("run").episodes), key=lambda line: line["return"])

    assert main(["replay", "run", *flags.split(), "--html"]) == 0

    assert capsys.readouterr().out.endswith(f"episode-{wanted['id']}.html\n")


def test_an_iteration_without_episodes_names_the_nearest():
    train(config(Counter), 2)

    with pytest.raises(rs.ConfigError, match="nearest that has one is 2"):
        rs.replay("run", "best", iteration=9)
    assert rs.replay("run", "latest").id == "train-2"
