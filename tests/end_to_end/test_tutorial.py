"""The tutorial, followed as it is written: in a script, and in a notebook."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from toys import python

pytestmark = pytest.mark.slow

TEXT = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")
ENV, *CELLS = re.findall(r"^```python\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def shop():
    Path("shop.py").write_text(ENV)


def test_the_commands_run():
    check, train = (python("-m", *line.split()) for line in re.findall(r"^rollscope .*", TEXT, re.MULTILINE))

    assert "the env has no render()" in check.stdout and "It can be trained on" in check.stdout
    assert "Live page: http://127.0.0.1" in train.stdout and Path("runs/first/report.html").exists()


def test_in_a_script_the_agent_earns_more_than_the_rule():
    Path("train.py").write_text("\n".join(CELLS))

    finished = python("train.py")

    assert finished.stderr == ""
    (low, high), _ = re.findall(r"between (\S+) and (\S+)", finished.stdout)
    assert 30 < float(low) < float(high) < 45
    assert int(re.search(r"empty shelf: (\d)", finished.stdout)[1]) >= 7
    assert Path("shop.onnx").exists()


def test_in_a_notebook_the_episode_is_shown_in_place():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])

    NotebookClient(notebook).execute()

    assert "<iframe" in notebook.cells[2].outputs[-1]["data"]["text/html"]
