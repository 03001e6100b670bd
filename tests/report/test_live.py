"""The live page and its inspector in headless Chromium."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from games import tic_tac_toe
from playwright.sync_api import expect
from report.page_helpers import drag_across, episode_column, layout_of, traces_in
from toys import Counter, Scripted, config, iterations, train
from watching import serving, start_command

import rollscope as rs
from rollscope.cli import main

pytestmark = pytest.mark.slow
expect.set_options(timeout=120_000)

EXAMPLES = Path(__file__).parents[2] / "examples"

# Trains as far as the file "gate" says, and fails if that says so.
GATED = """
import time
from pathlib import Path
import rollscope as rs


class Gate(rs.Callback):
    def on_learn_start(self, trainer):
        while (gate := Path("gate").read_text()) != "fail" and trainer.iteration >= int(gate or 0):
            time.sleep(0.02)
        assert gate != "fail", "the <b>gearbox</b> broke"
"""


def wait_for_curve(page, length):
    line = "document.querySelector('#learning .plot > div')?.data?.find(trace => trace.name === 'train')"
    page.wait_for_function(f"() => {line}?.x.at(-1) === {10 * length}")


def test_the_page_follows_a_run_that_trains_is_killed_resumes_and_fails(visit):
    Path("gated.py").write_text(GATED)
    Path("runs").mkdir()
    gate = Path("gate")
    gate.write_text("3")
    flags = "--rollout.envs 1 --rollout.batch-steps 10 --checkpoint.every 4 --video.every 2 --evaluation.episodes 1"
    with serving("runs") as url:
        page = visit(url)
        badge = page.locator("#summary .badge")
        expect(page.locator("h1")).to_have_text("No runs yet")

        run = ["--run-dir", "runs/one", "--callbacks", "gated.py:Gate", "--progress", "false"]
        with start_command("train", "toys:Counter", *run, *flags.split()) as trainer:
            try:
                wait_for_curve(page, 3)
                expect(badge).to_have_text("running")
                chart = page.locator("#learning .chart")
                drag_across(page, chart)
                zoom = layout_of(chart)["xaxis"]["range"]
                search = page.get_by_label("Search episodes")
                search.fill("train-1")

                gate.write_text("7")
                expect(page.locator("#summary .tiles")).to_contain_text("7 iterations")
                expect(page.locator("#learning .card").last).to_contain_text("iteration 6 ·")
                assert episode_column(page, "episode")[:1] == ["train-10"]
                assert len(episode_column(page, "episode")) == 5
                expect(search).to_be_focused()
                assert layout_of(chart)["xaxis"]["range"] == zoom
            finally:
                trainer.kill()
        expect(badge).to_have_text("stopped")
        page.get_by_role("button", name="Reset zoom").click()
        wait_for_curve(page, 7)

        gate.write_text("5")
        with start_command("resume", "runs/one", "--ppo.lr", "0.25") as trainer:
            try:
                wait_for_curve(page, 5)
                expect(badge).to_have_text("running")
                expect(page.locator("#learning .annotation")).to_have_text("ppo.lr: 0.001 → 0.25")
                assert traces_in(chart)[-1]["x"] == [10 * iteration for iteration in iterations("runs/one")]
                gate.write_text("fail")
                trainer.wait()
            finally:
                trainer.kill()
        expect(badge).to_have_text("failed")
        expect(page.locator("#summary .error")).to_contain_text("AssertionError: the <b>gearbox</b> broke")
    expect(page.locator("#connection")).to_contain_text("the server has ended")


def test_a_run_of_a_folder_opens_by_itself_and_says_when_it_is_deleted(visit):
    train(config(Counter, run_dir="runs/one", env_config={"length": 2}))
    train(config(Counter, run_dir="runs/two", env_config={"length": 3}))
    with serving("runs") as url:
        page = visit(url)
        page.get_by_role("link", name="open").last.click()
        expect(page.locator("h1")).to_have_text("two")

        shutil.rmtree("runs/two")

        expect(page.locator("#summary .error")).to_contain_text("has been deleted or moved")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, browser):
    folder = tmp_path_factory.mktemp("inspected")
    logged = {"step_log": {"every": 1}, "replay": {"keep": "all"}}
    train(config("CartPole-v1", steps=64, run_dir=folder / "cartpole", **logged), 2)
    train(config(tic_tac_toe, steps=40, run_dir=folder / "turns", self_play={"every": 1}, **logged), 2)
    flags = (
        "--stop.iterations 1 --rollout.envs 1 --rollout.batch-steps 26 --env-config.steps 26 --env-config.arrivals 0.9 "
        "--evaluation.every 1 --evaluation.episodes 1 --video.every 0 --progress false --step-log.every 1"
    )
    assert (
        main(
            ["train", "--config", str(EXAMPLES / "air_traffic.toml"), "--run-dir", str(folder / "air"), *flags.split()]
        )
        == 0
    )
    return folder


@pytest.fixture(scope="module")
def open_episode(runs, visit_for_module):
    with serving(runs) as url:
        page = visit_for_module(url)

        def open_inspector(run, episode):
            page.keyboard.press("Escape")
            page.get_by_label("Search episodes").fill(f"{episode} {run}")
            page.locator("#episodes").get_by_role("button", name=episode, exact=True).click()
            page.locator(".course").wait_for()
            return page

        yield open_inspector


# Steps through an episode by its keys, picks each agent that acts, and returns the text of what the panel then shows.
READ_EVERY_STEP = """() => {
  const root = document.querySelector(".inspector");
  const press = (key) => root.dispatchEvent(new KeyboardEvent("keydown", { key }));
  const panel = root.querySelector(".course");
  const texts = (selector) => [...panel.querySelectorAll(selector)].map((each) => each.textContent);
  const rows = [];
  press("Home");
  for (let step = 0; step < Number(root.querySelector("input[type=range]").max); step++) {
    for (const agent of texts(".agent:not(.waits)")) {
      const button = () => [...root.querySelectorAll(".agent")].find((each) => each.textContent === agent);
      if (button().ariaPressed !== "true") button().click();
      const [action, reward, total] = texts(".figure b");
      const frame = root.querySelector(".frame img").src;
      const [obs, info, shared_info] = ["obs", "info", "shared_info"].map((name) => texts(`.${name} .number`));
      rows.push({ step, agent, action, reward, total, frame, obs, info, shared_info });
    }
    press("ArrowRight");
  }
  return rows;
}"""


def numbers_in(value):
    if isinstance(value, dict | list):
        return [
            number for item in (value.values() if isinstance(value, dict) else value) for number in numbers_in(item)
        ]
    return [] if value is None else [value]


def assert_shows_the_step_log(page, run, episode):
    shown = {(row["agent"], row["step"]): row for row in page.evaluate(READ_EVERY_STEP)}
    logged = rs.load_run(run).steps_of(episode)
    totals = {}
    assert len(shown) == len(logged) > 4
    for row in logged:
        seen = shown[row["agent"], row["episode_step"]]
        totals[row["agent"]] = totals.get(row["agent"], 0) + row["reward"]
        assert json.loads(seen["action"]) == row["action"]
        assert [float(seen["reward"]), float(seen["total"])] == pytest.approx(
            [row["reward"], totals[row["agent"]]], rel=1e-5
        )
        for name in ("obs", "info", "shared_info"):
            assert [float(text) for text in seen[name]] == pytest.approx(numbers_in(row.get(name)), rel=1e-5)
    assert len({row["frame"] for row in shown.values()}) > 4


@pytest.mark.parametrize(("run", "episode"), [("cartpole", "train-0"), ("air", "train-0"), ("turns", "train-7")])
def test_every_step_shows_what_the_step_log_has_and_the_same_action_gives_the_same_ending(
    runs, open_episode, run, episode
):
    page = open_episode(run, episode)
    assert_shows_the_step_log(page, runs / run, episode)

    page.locator(".inspector").press("Home")
    page.get_by_label("Next step").click(click_count=2)
    if page.locator(".agent[aria-pressed=true].waits").count():
        page.locator(".agent:not(.waits)").first.click()
    page.get_by_role("button", name="Take this action").click()
    expect(page.locator(".verdict")).to_contain_text("ends as it did")
    page.locator(".inspector").press("End")

    real, again = page.locator(".course").all()
    assert again.locator("h3 .soft").text_content() == real.locator("h3 .soft").text_content()
    assert again.locator(".frame img").get_attribute("src") == real.locator(".frame img").get_attribute("src")
    assert again.locator(".number").all_text_contents() == real.locator(".number").all_text_contents()


def test_another_move_in_a_game_is_judged_by_the_agents_own_return_and_illegal_ones_are_not_offered(open_episode):
    page = open_episode("turns", "train-7")
    page.get_by_label("Next step").click(click_count=2)
    menu = page.locator(".what-if").get_by_label("action", exact=True)
    free_cells = [option for option in menu.locator("option:enabled").all_text_contents() if "taken" not in option]
    assert len(free_cells) == 6

    menu.select_option(free_cells[0])
    page.get_by_role("button", name="Take this action").click()

    expect(page.locator(".verdict")).to_contain_text("The return of player_1 is")
    assert page.locator(".figure.action b").last.text_content() == free_cells[0]


def test_the_mouse_moves_along_the_timeline_and_to_the_largest_drop_of_the_value(open_episode):
    page = open_episode("cartpole", "train-0")
    slider = page.get_by_label("Step", exact=True)
    length = int(slider.get_attribute("max"))
    values = []
    for _ in range(length):
        values.append(float(page.locator(".figure.value b").get_attribute("title")))
        page.keyboard.press("ArrowRight")
    drops = [before - after for before, after in itertools.pairwise(values)]

    page.get_by_label(f"after step {drops.index(max(drops))}").click()
    assert int(slider.input_value()) == drops.index(max(drops))

    width = page.locator(".track").bounding_box()["width"]
    page.locator(".track").click(position={"x": width * 3 / length, "y": 5})
    assert slider.input_value() == "3"


def test_a_baseline_plays_beside_the_episode(runs, open_episode):
    page = open_episode("air", "eval-1-0")

    page.get_by_label("Beside it").select_option("straight")

    expect(page.locator(".course")).to_have_count(2)
    shown_return = page.locator(".course h3 .soft").last.text_content().split()[1]
    assert float(shown_return) == pytest.approx(
        rs.load_run(runs / "air").metrics[0]["eval/vs/straight/return/mean"], rel=1e-3
    )


@pytest.mark.parametrize("width", [1280, 390])
def test_the_offline_page_shows_the_same_steps_and_fits_the_screen(runs, visit, width):
    assert main(["replay", str(runs / "cartpole"), "train-0", "--against", "random", "--output", "alone.html"]) == 0

    page = visit("alone.html", width)

    assert page.locator(".course").count() == 2
    assert page.locator(".what-if").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.evaluate(
        f"document.querySelector('input[type=range]').max = {len(rs.load_run(runs / 'cartpole').steps_of('train-0'))}"
    )
    assert_shows_the_step_log(page, runs / "cartpole", "train-0")


def test_users_text_stays_text_in_the_inspector(visit):
    name = "</script><img src=x>"
    script = [([name], {}, (), ()), ([name], {name: 1}, ["__all__"], ())]
    train(config(Scripted, steps=1, env_config={"script": script}, run_dir="run"))

    page = visit(rs.inspect_episode("run").path)

    assert page.locator(".agent").all_text_contents() == [name]
    assert "no render()" in page.locator(".course").text_content()
    assert page.locator("img[src=x]").count() == 0
