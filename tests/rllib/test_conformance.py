"""Nine programs, each beside the output that RLlib gives for it or, where no release does, that it asks for."""

import json
import re

import pytest
from rllib.kit import HERE, output_of

pytestmark = [pytest.mark.slow, pytest.mark.ray]

# RLlib's faults show at these places, so its answer there is not the right one.
FAULTS = re.compile(r"^/quirks|^/window3.*/(episode_media|top_level)$|^/results/[12]/episode_return_(mean|min|max)$")
OPENING = ("on_episode_created", "env.reset", "on_episode_start")
PER_ITERATION = ("--", "on_sample_end", "on_learn_on_batch", "on_train_result")


def kind(event):
    return (event if isinstance(event, str) else event[0]).split()[0]


def orders(events):
    """Leave open whether the episode after a batch's last step begins before or after that iteration ends."""
    of_episodes = [event for event in events if kind(event) not in PER_ITERATION]
    while kind(of_episodes[-1]) in OPENING:
        of_episodes.pop()
    return [of_episodes, [event for event in events if kind(event) not in OPENING]]


def flat(value, path=""):
    value = orders(value) if path in ("/events", "/hooks") else value
    if FAULTS.search(path):
        return {}
    if not value or not isinstance(value, dict | list):
        return {path: round(value, 4) if isinstance(value, float) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, each in items for place, leaf in flat(each, f"{path}/{key}").items()}


@pytest.mark.parametrize("program", sorted((HERE / "cases").glob("*.py")), ids=lambda path: path.stem)
def test_program_gives_rllibs_output(program):
    expected = json.loads(program.with_suffix(".expected.json").read_text())

    assert flat(output_of(program)) == flat(expected)
