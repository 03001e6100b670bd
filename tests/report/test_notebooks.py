"""What a notebook shows of a run, a result and a replay."""

import base64
import html
import re
from xml.etree import ElementTree

import pytest
from toys import Counter, Walk, config, train

import rollscope as rs


def cells(text):
    rows = re.findall("<tr>(.*?)</tr>", text)
    return [[html.unescape(cell) for cell in re.findall("<t[dh]>(.*?)</t[dh]>", row)] for row in rows]


def test_a_run_shows_its_totals_and_a_chart_of_its_returns():
    results = train(config(Walk, steps=12, evaluation={"every": 2}), 4)

    shown = rs.load_run("run")._repr_html_()

    chart = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', shown)[1]))
    training, evaluation = (line.get("points").split() for line in chart.iter("{http://www.w3.org/2000/svg}polyline"))
    tops = [float(corner.split(",")[1]) for corner in training[:4]]
    returns = [result["train/return/mean"] for result in results]
    assert dict(zip(*cells(shown), strict=True))["env_steps"] == "48"
    assert sorted(range(4), key=tops.__getitem__) == sorted(range(4), key=returns.__getitem__, reverse=True)
    assert len(set(evaluation)) == 2


def test_a_comparison_shows_as_a_table_with_its_video_and_names_stay_text():
    train(config(Counter))

    result = rs.evaluate("run", baselines={"<i>dice": "random"}, episodes=2, video=True)

    shown = result._repr_html_()
    assert ["eval/vs/<i>dice/return", "15", "15", "0"] in [row[:4] for row in cells(shown)]
    assert "<i>" not in shown
    assert base64.b64decode(re.search('video/mp4;base64,(.*?)"', shown)[1]) == result.media[0].path.read_bytes()


@pytest.mark.slow
def test_a_real_notebook_shows_each_of_them(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    start = """
import gymnasium, rollscope as rs
class Mine(gymnasium.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(gymnasium.make("CartPole-v1", render_mode=render_mode))
config = rs.Config(env=Mine, run_dir="run", rollout={"envs": 1, "batch_steps": 64}, stop={"iterations": 1})
with rs.Trainer(config) as trainer:
    result = trainer.fit()
"""
    shown = {
        "result": "<table>",
        "rs.load_run('run')": "image/svg+xml",
        "rs.replay('run', env=Mine)": "<video",
        "rs.inspect_episode('run', env=Mine)": "<iframe",
    }
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in [start, *shown]])

    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    for cell, mark in zip(notebook.cells[1:], shown.values(), strict=True):
        assert mark in cell.outputs[-1].data["text/html"]
