"""What the server lets in, what it serves, and how its replays end."""

import json
import shutil
import socket
import sys
import urllib.parse
from pathlib import Path

import psutil
import pytest
from toys import Counter, config, train
from watching import fetch, fetch_json, serving, start_command

from rollscope.cli import main
from rollscope.report.page_data import run_id

pytestmark = pytest.mark.slow

MOODY_ENV = """
import os, time
from pathlib import Path
from toys import Counter

with open(Path(__file__).with_name("imported by"), "a") as file:
    print(os.getpid(), file=file)


class Moody(Counter):
    def step(self, action):
        mood = Path(__file__).with_name("mood")
        if mood.exists():
            exec(mood.read_text())
        return super().step(action)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    train(config(Counter, run_dir=folder / "run", video={"every": 1}))
    (folder / "private.png").write_text("private")
    return folder / "run"


@pytest.fixture(scope="module")
def url(run):
    with serving(run) as url:
        yield url


@pytest.mark.parametrize("path", ["", "data", "plotly.js", "replay"])
def test_nothing_is_served_without_the_token(url, path):
    for wrong_start in ("/", "/x/", url[:-2] + "/"):
        assert fetch(urllib.parse.urljoin(url, wrong_start + path))[0] == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9"}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "localhost.elsewhere.example"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_the_host_must_be_loopback_and_the_origin_the_pages_own(url, headers, status):
    assert fetch(url + "data", **headers)[0] == status


def test_a_video_is_served_whole_and_in_ranges(url, run):
    (item,) = fetch_json(url + "data")["data"]["runs"][0]["media"]
    (video,) = (run / "videos").iterdir()

    assert fetch(url + item["link"]) == (200, video.read_bytes())
    assert fetch(url + item["link"], Range="bytes=4-7") == (206, video.read_bytes()[4:8])


@pytest.mark.parametrize("file", ["config.toml", "..%2Fprivate.png", "videos/%00.png", "{outside}"])
def test_only_the_runs_own_videos_and_images_are_served(url, run, file):
    file = file.format(outside=urllib.parse.quote(str(run.parent / "private.png"), safe=""))

    assert fetch(f"{url}media/{run_id(run)}/{file}")[0] == 404


@pytest.mark.posix
def test_a_link_out_of_the_run_is_not_followed(url, run):
    (run / "link.png").symlink_to(run.parent / "private.png")

    assert fetch(f"{url}media/{run_id(run)}/link.png")[0] == 404


def test_a_request_can_name_only_the_runs_own_checkpoints_and_baselines(url, run):
    asked = {"run": run_id(run), "episode": "train-0"}

    assert "no checkpoint '../..'" in fetch_json(url + "replay", asked | {"checkpoint": "../.."})["error"]
    assert "no baseline 'toys:vector'" in fetch_json(url + "replay", asked | {"baseline": "toys:vector"})["error"]
    assert fetch(url + "replay", asked | {"env": "toys:Walk"})[0] == 400
    assert fetch(url + "replay", asked | {"run": str(run)})[0] == 404


def test_a_busy_port_and_a_missing_run_get_a_clear_message(run, capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert main(["watch", str(run), "--port", str(port)]) == 1
    assert main(["watch", str(run.with_name("rum"))]) == 1

    busy, missing = capsys.readouterr().err.splitlines()
    assert f"Port {port} is in use" in busy
    assert "is not a run folder" in missing


@pytest.fixture
def moody_run():
    Path("moody.py").write_text(MOODY_ENV)
    train(config("moody.py:Moody", replay={"keep": "all"}))
    Path("imported by").unlink()
    return {"run": run_id(Path("run")), "episode": "train-0"}


def test_the_command_prints_its_url_first_listens_on_loopback_and_imports_no_code_of_the_run(moody_run):
    with start_command("watch", "run") as server:
        try:
            url = server.stdout.readline().strip()
            assert fetch(url)[0] == 200
            assert fetch_json(url + "data")["data"]["runs"][0]["totals"]["iteration"] == 1
            assert not Path("imported by").exists()

            assert fetch_json(url + "replay", moody_run)["course"]["return"] == 15

            assert str(server.pid) not in Path("imported by").read_text().split()
            if sys.platform == "linux":
                listening = [each for each in psutil.Process(server.pid).net_connections() if not each.raddr]
                assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("mood", "timeout_s", "message"),
    [
        ("time.sleep(600)", 3, "ended after 3 s"),
        ("os._exit(7)", 100, "code 7"),
        ("raise KeyError('gear')", 100, "KeyError: 'gear'"),
        ("self.t += 1", 100, "the env does not repeat"),
    ],
)
def test_a_replay_that_hangs_dies_raises_or_goes_astray_gives_a_message(moody_run, mood, timeout_s, message):
    Path("mood").write_text(mood)

    with serving("run", replay_timeout_s=timeout_s) as url:
        assert message in fetch_json(url + "replay", moody_run)["error"]
        assert fetch(url + "data")[0] == 200


def test_training_goes_on_when_its_live_page_is_killed():
    flags = "--run-dir run --watch --rollout.envs 1 --rollout.batch-steps 10 --stop.iterations 1000000"
    with start_command("train", "toys:Counter", *flags.split(), "--progress", "false") as trainer:
        try:
            url = trainer.stdout.readline().removeprefix("Live page: ").strip()
            assert fetch_json(url + "data")["data"]["runs"][0]["state"] == "running"
            children = psutil.Process(trainer.pid).children(recursive=True)
            for child in children:
                child.kill()
            logged = Path("run/metrics.jsonl")
            size = logged.stat().st_size if logged.exists() else 0
            while not logged.exists() or logged.stat().st_size < size + 20_000:
                assert trainer.poll() is None
        finally:
            trainer.kill()

    assert children
    assert json.loads(Path("run/.status.json").read_text())["error"] is None


def test_a_what_if_is_refused_once_another_episode_has_taken_the_id():
    train(config(Counter, replay={"keep": "all"}))
    with serving("run") as url:
        request = {"run": fetch_json(url + "data")["data"]["runs"][0]["id"], "episode": "train-0"}
        request["fingerprint"] = fetch_json(url + "replay", request)["fingerprint"]
        what_if = request | {"what_if": {"step": 0, "life": 0}}
        assert "error" not in fetch_json(url + "replay", what_if)

        shutil.rmtree("run")
        train(config(Counter, replay={"keep": "all"}, seed=1))

        assert "another episode now has this id" in fetch_json(url + "replay", what_if)["error"]
