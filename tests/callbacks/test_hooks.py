"""When hooks are called, with which arguments, and what a wrong one is told."""

import pytest
from toys import Counter, config, told, train

import rollscope as rs
from rollscope.callbacks.binding import HOOKS


def test_every_hook_fires_in_the_stated_order():
    events = []

    class Noting(Counter):
        def reset(self, **arguments):
            events.append("reset")
            return super().reset(**arguments)

    def note(name):
        return lambda self: events.append(name.removeprefix("on_"))

    everything = type("Everything", (rs.Callback,), {name: note(name) for name in HOOKS})
    train(config(Noting, everything, steps=3, env_config={"length": 2}, evaluation={"every": 1, "episodes": 1}))

    opening = ["episode_created", "reset", "episode_start"]
    whole = [*opening, "episode_step", "episode_step", "trajectory", "episode_end"]
    # Before the first evaluation, envs are probed with no episode hooks.
    probing = slice(events.index("evaluate_start") + 1, len(events) - events[::-1].index("env_created") - 1)
    assert set(events[probing]) == {"env_created", "reset"}
    del events[probing]
    assert events == [
        *("env_created", "trainer_start", *whole, *opening, "episode_step", "trajectory", "sample_end", "learn_start"),
        *("evaluate_start", "env_created", *whole, "evaluate_end", "train_result", "checkpoint_saved", "trainer_close"),
    ]


def test_the_end_hook_sees_its_own_env_before_the_reset():
    seen = []

    class Look(rs.Callback):
        def on_episode_end(self, env, episode):
            seen.append((episode.env_index, env.context.env_index, env.t))

    train(config(Counter, Look(), envs=3, steps=30))

    assert sorted(seen) == [(index, index, 5) for index in range(3) for _ in range(2)]


def test_hooks_get_the_arguments_that_they_name_in_any_order():
    got = []

    class Picky(rs.Callback):
        def on_episode_end(self, metrics, *, env, extra=3):
            got.append((hasattr(metrics, "histogram"), type(env), extra))

        def on_train_result(self, **everything):
            got.append(sorted(everything))

    train(config(Counter, Picky(), steps=5))

    assert got == [(True, Counter, 3), ["result", "trainer"]]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"on_episode_ends": lambda self: None}, "Did you mean 'on_episode_end'"),
        ({"onEpisodeStep": lambda self: None}, "Did you mean 'on_episode_step'"),
        ({"on_episode_end": lambda self, epsiode: None}, "Did you mean 'episode'"),
        ({"on_train_result": lambda self, worker: None}, "It may name: result, trainer"),
    ],
)
def test_a_wrong_hook_is_refused_at_start_up(members, message, tmp_path):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(Counter, type("Mine", (rs.Callback,), members)))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("hook", "step"), [("on_episode_created", 0), ("on_episode_step", 1), ("on_trajectory", 5), ("on_episode_end", 5)]
)
def test_an_error_in_a_hook_surfaces_as_itself_and_says_where(hook, step):
    def fail(self, episode):
        if episode.env_index == 1:
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        train(config(Counter, type("Bug", (rs.Callback,), {hook: fail}), envs=2, rollout={"max_restarts": 5}))

    assert all(part in told(caught.value) for part in (hook, "env 1", "episode train-1", f"step {step}"))
