"""The findings that need only the logs, on made-up results."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from diagnosis.planted import Aim, is_a_setting, settings_named_in
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from toys import config, python, train

import rollscope as rs
from rollscope.diagnosis.findings import KINDS
from rollscope.diagnosis.logs import LogReader
from rollscope.metrics.collector import statistics

HEALTHY_UPDATE = {"kl": 0.01, "entropy": 0.5, "explained_variance": 0.8, "lr": 1e-3}
RISES_AND_LEVELS = np.minimum(np.arange(40) * 10, 100)
FLAT = np.full(40, 20)


def results(curve, noise=5.0, seed=0, update=None, extra=None):
    """Yield iterations of 10 episodes around each point of a curve. `update` and `extra` may be functions of it."""
    rng = np.random.default_rng(seed)
    for index, mean in enumerate(curve):
        result = {"iteration": index + 1, "env_steps": 1000 * (index + 1), "train/return/recent": float(mean)}
        result |= statistics("train/return", (mean + noise * rng.normal(size=10)).tolist())
        result |= statistics("train/length", [100] * 10)
        changes = update(index) if callable(update) else update or {}
        result |= {f"learn/default/{stat}": value for stat, value in (HEALTHY_UPDATE | changes).items()}
        yield result | (extra(index) if callable(extra) else extra or {})


def read(lines, stored=None):
    reader = LogReader(stored or {})
    for line in lines:
        reader.add(line)
    return reader


def found(lines, stored=None):
    return [finding.kind for finding in read(lines, stored).findings()]


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (RISES_AND_LEVELS, []),
        (np.arange(40) * 10, ["still_improving"]),
        (np.minimum(np.arange(40), 28) * 10, []),
        (FLAT, ["no_better_than_random"]),
        (np.concatenate([RISES_AND_LEVELS, np.full(20, 30)]), ["got_worse"]),
    ],
    ids=["levels off", "rises to the end", "levels off late", "flat", "falls back"],
)
def test_the_shape_of_the_curve_is_read(curve, expected):
    assert found(results(curve)) == expected


def test_a_long_run_that_was_solved_at_once_is_not_taken_for_flat():
    assert found(results([0] + [100] * 2000)) == []


@pytest.mark.slow
def test_noisy_solved_runs_seldom_raise_an_alarm():
    alarms = [found(results(RISES_AND_LEVELS, noise=60, seed=seed)) for seed in range(200)]

    assert sum(map(bool, alarms)) <= 6


def test_a_run_that_has_reached_its_target_is_not_told_to_go_on():
    def crashes(index):
        return {"train/crashes/mean": 40 - index}

    stop = {"metric": "train/crashes/mean", "at": 1}
    lower_is_better = {"stop": stop, "evaluation": {"lower_is_better": ["crashes"]}}
    curve = np.arange(40) * 10

    assert found(results(curve, extra=crashes), lower_is_better) == []
    assert found(results(curve[:30], extra=crashes), lower_is_better) == ["still_improving"]


@pytest.mark.parametrize("stored", [{"init_from": "runs/parent"}, {"self_play": {"every": 5}}, {"teams": {"a": ["b"]}}])
def test_a_flat_curve_is_no_fault_where_the_start_was_good_or_rivals_learn_too(stored):
    assert found(results(FLAT), stored) == []


def test_returns_that_cancel_are_not_taken_for_missing_rewards():
    lives = statistics("train/policy/default/return", [1, -1] * 10)

    assert found(results(0 * FLAT, noise=0)) == ["no_reward"]
    assert found(results(0 * FLAT, noise=0, extra=lives)) == []


def test_the_same_return_is_a_signal_if_it_can_be_earned_sooner():
    lengths = statistics("train/length", [10, 20])

    assert found(results(FLAT[:5], noise=0)) == ["no_reward"]
    assert found(results(FLAT[:5], noise=0, extra=lengths)) == []


@pytest.mark.parametrize(
    ("update", "kind"),
    [
        (lambda index: {"entropy": 0.7 * 0.5**index}, "entropy_collapse"),
        (lambda index: {"entropy": -9.0, "action_std": 0.7**index}, "entropy_collapse"),
        ({"explained_variance": -0.02}, "value_not_learnt"),
    ],
    ids=["entropy", "deviation", "explained variance"],
)
def test_a_sign_that_solved_runs_show_too_counts_only_where_the_return_stalls(update, kind):
    assert found(results(RISES_AND_LEVELS, update=update)) == []
    assert found(results(FLAT, update=update)) == [kind, "no_better_than_random"]


def test_one_wild_update_late_in_a_run_is_no_alarm():
    assert found(results(RISES_AND_LEVELS, update=lambda index: {"kl": 50.0 if index == 30 else 0.01})) == []


def test_somewhat_large_updates_count_only_with_a_large_rate_and_no_progress():
    assert found(results(FLAT, update={"kl": 0.05, "lr": 0.05}))[0] == "updates_too_large"
    assert found(results(FLAT, update={"kl": 0.05})) == ["no_better_than_random"]
    assert found(results(RISES_AND_LEVELS, update={"kl": 0.05, "lr": 0.05})) == []


def test_q_values_far_beyond_any_return_have_diverged():
    stored = {"algorithm": "dqn", "dqn": {"gamma": 0.99}}

    assert found(results(RISES_AND_LEVELS, update={"q": 100.0}), stored) == []
    assert found(results(RISES_AND_LEVELS, update={"q": 1e5}), stored) == ["value_not_learnt"]


def test_dqn_that_never_explores_and_never_learns_is_told_so():
    assert found(results(FLAT, update={"epsilon": 0.0}), {"algorithm": "dqn"})[0] == "entropy_collapse"


@pytest.mark.parametrize(("returns", "expected"), [([95, 105, 100], []), ([5, 15, 10], ["train_eval_gap"])])
def test_evaluation_is_held_against_training(returns, expected):
    assert found(results(RISES_AND_LEVELS, extra=statistics("eval/return", returns))) == expected


def test_a_finding_about_one_of_several_policies_names_it():
    findings = read(results(RISES_AND_LEVELS, extra={"learn/red/team/kl": 0.9})).findings()

    assert [(finding.kind, finding.policy) for finding in findings] == [("updates_too_large", "red/team")]
    assert findings[0].headline.startswith("Policy 'red/team': ")


def test_a_very_short_run_has_no_findings():
    assert found([]) == []
    assert found(results([0, 0], noise=0, update={"kl": 5.0})) == []


@pytest.mark.slow
def test_memory_does_not_grow_with_the_run_or_with_its_policies():
    def new_policy(index):
        return {f"learn/{index}/kl": 0.01, f"train/policy/{index}/return/count": 1}

    short, long = (read(results(np.zeros(length), extra=new_policy)) for length in (256, 4096))

    assert len(pickle.dumps(long)) < 1.1 * len(pickle.dumps(short))
    assert long.history.between("train/return").count == 40_960


ODD_VALUES = st.one_of(st.floats(), st.integers(), st.none(), st.text(max_size=2), st.just([]), st.just({}))
STATS = "kl entropy action_std update_kept lr lr_factor q epsilon explained_variance value_loss actions_at_bounds"
KEYS = [
    *next(results([1])),
    *(f"learn/default/{stat}" for stat in STATS.split()),
    *statistics("eval/return", [1]),
    *statistics("train/policy/other/return", [1]),
]
SETTINGS = {
    "stop": ["metric", "at", "mode"],
    "ppo": ["value_weight", "entropy", "gamma", "value_loss_cap", "epochs"],
    "dqn": ["gamma"],
    "rollout": ["envs"],
    "evaluation": ["lower_is_better"],
    "policies": ["default"],
}
ODD_SETTINGS = st.fixed_dictionaries(
    {"algorithm": st.sampled_from(["ppo", "dqn", None, 3])},
    optional={name: ODD_VALUES | st.dictionaries(st.sampled_from(keys), ODD_VALUES) for name, keys in SETTINGS.items()},
)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.dictionaries(st.sampled_from(KEYS), ODD_VALUES), ODD_SETTINGS, st.integers(1, 3), st.booleans())
def test_odd_logs_and_settings_never_raise(odd, stored, every, is_flat):
    curve = (FLAT if is_flat else RISES_AND_LEVELS)[:14]

    reader = read(results(curve, extra=lambda index: odd if index % every == 0 else {}), stored)

    assert {entry.kind for entry in [*reader.findings(), *reader.not_tested()]} <= set(KINDS)


@pytest.mark.slow
def test_importing_the_reader_loads_no_env_and_no_torch():
    code = "import sys, rollscope.diagnosis.logs; print({'torch', 'gymnasium', 'rollscope.envs'} & set(sys.modules))"

    assert python("-c", code).stdout.strip() == "set()"


def test_ppo_logs_the_share_of_its_actions_that_are_at_a_bound():
    result = train(config(Aim, steps=2000))[0]

    # An untrained policy draws from the standard normal, and the outer 1% of the range counts as the bound.
    assert result["learn/default/actions_at_bounds"] == pytest.approx(2 * stats.norm.sf(0.98), abs=0.03)


def test_every_setting_that_advice_could_name_exists():
    sections = "|".join(name for name, value in rs.Config(env="CartPole-v1") if hasattr(type(value), "model_fields"))
    named = set()
    for source in (Path(rs.__file__).parent / "diagnosis").glob("*.py"):
        texts = " ".join(re.findall(r'"[^"\n]*"', source.read_text()))
        for algorithm in ("dqn", "sac"):
            text = re.sub(r"\{[^{}]*\}", algorithm, texts)
            named |= {name for name in settings_named_in(text) if re.match(rf"({sections})\.(?!jsonl)", name)}

    assert len(named) > 25
    assert [name for name in sorted(named) if not is_a_setting(name)] == []
