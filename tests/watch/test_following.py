"""A page that follows its runs through patches has what a fresh one has, and reads nothing twice."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Counter, Walk, config, train

import rollscope as rs
from rollscope.storage import log_tail
from rollscope.storage.log_tail import LogRewritten, LogTail
from rollscope.watch import live_page
from rollscope.watch.live_page import LivePage
from rollscope.watch.patches import patch_between


def patched(old, patch):
    kind, *parts = patch
    if kind == "value":
        return parts[0]
    if kind == "rows":
        return old[: parts[0]] + parts[1]
    if kind == "dict":
        return old | {key: patched(old[key], change) for key, change in parts[0].items()}
    length, changes = parts
    items = (old + [None] * length)[:length]
    return [patched(item, changes[str(place)]) if str(place) in changes else item for place, item in enumerate(items)]


class Browser:
    def __init__(self, *folders):
        self.page = LivePage([Path(folder) for folder in folders])
        self.version = ""
        self.data = None

    def update(self):
        self.answer = json.loads(self.page.news(self.version))
        self.version = self.answer["version"]
        self.data = self.answer.get("data", self.data)
        for patch in self.answer.get("patches", ()):
            self.data = patched(self.data, patch)
        return self.data


@pytest.fixture(autouse=True)
def searching_at_every_update(monkeypatch):
    monkeypatch.setattr(live_page, "_SEARCH_EVERY_S", 0)
    monkeypatch.setattr(live_page, "_SEARCH_SHARE", 1e9)


JSON_VALUES = st.recursive(
    st.none() | st.integers(0, 2),
    lambda items: st.lists(items, max_size=4) | st.dictionaries(st.sampled_from("ab"), items),
    max_leaves=12,
)


@given(JSON_VALUES, JSON_VALUES)
def test_a_patch_turns_any_value_into_any_other(old, new):
    patch = patch_between(old, new)

    assert (patch is None) == (old == new)
    assert patch is None or patched(old, json.loads(json.dumps(patch))) == new


class Spread(rs.Callback):
    def on_episode_end(self, episode, metrics):
        metrics.histogram("returns", [episode.total_reward, 0])


def test_patches_follow_a_run_through_training_a_rewind_and_its_undoing():
    settings = config(Walk, Spread(), evaluation={"every": 2, "episodes": 2}, checkpoint={"every": 1, "keep": 9})
    with rs.Trainer(settings) as trainer:
        browser = Browser("run")
        browser.update()
        for _ in range(5):
            trainer.train()
            assert browser.update() == Browser("run").update()
            assert "data" not in browser.answer
    with rs.Trainer.resume("run/checkpoints/000002", seed=1, callbacks=[Spread()]) as trainer:
        trainer.train()
        assert browser.update()["runs"][0]["totals"]["iteration"] == 3
        assert browser.data == Browser("run").update()
    rs.undo_rewind("run")

    assert browser.update()["runs"][0]["totals"]["iteration"] == 5
    assert browser.data == Browser("run").update()


def test_an_update_parses_only_the_new_lines_and_sends_only_the_new_points(monkeypatch):
    with rs.Trainer(config(Counter)) as trainer:
        for _ in range(3):
            trainer.train()
        browser = Browser("run")
        browser.update()
        result = trainer.train()
        parsed = []
        monkeypatch.setattr(log_tail, "_parse", lambda line: parsed.append(json.loads(line)) or parsed[-1])

        browser.update()

    assert [line["iteration"] for line in parsed] == [4] * (1 + len(result.episodes))
    assert '"train-0"' not in json.dumps(browser.answer)


def test_with_nothing_new_there_is_no_patch_and_a_stranger_to_the_versions_gets_everything():
    train(config(Counter))
    browser = Browser("run")
    browser.update()

    browser.update()

    assert browser.answer["patches"] == []
    assert "data" in json.loads(browser.page.news("other-1"))


def test_a_folder_lists_runs_as_they_come_and_go():
    Path("runs").mkdir()
    browser = Browser("runs")
    assert browser.update()["runs"] == []

    train(config(Counter, run_dir="runs/seed-10"))
    train(config(Counter, run_dir="runs/seed-2"))
    assert [run["name"] for run in browser.update()["runs"]] == ["seed-2", "seed-10"]

    shutil.rmtree("runs/seed-2")
    assert [run["name"] for run in browser.update()["runs"]] == ["seed-10"]


def test_a_run_that_is_deleted_says_so_and_a_new_one_in_its_place_is_followed():
    train(config(Counter), 2)
    browser = Browser("run")
    browser.update()

    shutil.rmtree("run")
    assert "has been deleted or moved" in browser.update()["runs"][0]["problem"]

    train(config(Walk), 3)
    assert browser.update() == Browser("run").update()
    assert browser.data["runs"][0]["problem"] is None


def test_a_damaged_line_is_named_until_it_is_mended():
    train(config(Counter), 3)
    log = Path("run/metrics.jsonl")
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([lines[0], b"oops\n", *lines[1:]]))
    browser = Browser("run")

    assert "Line 2 of" in browser.update()["runs"][0]["problem"]

    log.write_bytes(b"".join(lines))
    assert browser.update() == Browser("run").update()


@given(st.lists(st.integers(1, 40), max_size=12), st.integers(1, 60))
def test_a_log_that_is_written_in_any_pieces_gives_each_record_once(tmp_path_factory, sizes, chunk_bytes):
    log = tmp_path_factory.mktemp("tail") / "log"
    text = b"\xef\xbb\xbf" + b"".join(b'{"n": %d}\r\n' % number for number in range(20))
    tail = LogTail(log)
    numbers = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_tail, "_CHUNK_BYTES", chunk_bytes)
        for size in [*sizes, len(text)]:
            with log.open("ab") as file:
                file.write(text[:size])
            text = text[size:]
            while records := tail.read():
                numbers += [record["n"] for record in records]

    assert numbers == list(range(20))


def test_a_log_that_was_cut_and_has_grown_past_its_old_end_is_noticed():
    log = Path("log")
    log.write_text('{"n": 1}\n{"n": 2}\n')
    tail = LogTail(log)
    tail.read()

    log.write_text('{"n": 1}\n{"n": 5}\n{"n": 6}\n')

    with pytest.raises(LogRewritten):
        tail.read()
