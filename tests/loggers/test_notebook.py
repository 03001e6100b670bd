"""Progress in a notebook. IPython and its stdout are stood in for."""

import io
import sys
import types

from rich.console import Console
from toys import Counter, config

import rollscope as rs


class KernelStream(io.StringIO):
    __module__ = "ipykernel.iostream"


class Cell:
    """Keeps each view that is drawn in it."""

    def __init__(self):
        self.views = []

    def display(self, view, display_id):
        self.views.append(view)
        return self

    def update(self, view):
        self.views.append(view)


def as_text(view):
    output = io.StringIO()
    Console(file=output, width=100).print(view)
    return output.getvalue()


def test_a_notebook_gets_one_cell_that_is_redrawn_and_no_line_for_each_iteration(monkeypatch):
    cell = Cell()
    stdout = KernelStream()
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=cell.display))
    monkeypatch.setattr(sys, "stdout", stdout)

    with rs.Trainer(config(Counter, progress=True, stop={"iterations": 2})) as trainer:
        trainer.fit()

    assert "Sampling the first batch" in as_text(cell.views[0])
    assert "100%  20 steps" in as_text(cell.views[-1])
    assert "iteration 1" not in stdout.getvalue()
