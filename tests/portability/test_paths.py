"""Names and recorded paths mean the same on every system."""

from pathlib import Path

import pytest

import rollscope as rs
from rollscope.config import Config
from rollscope.storage.files import safe_name
from rollscope.storage.relocation import Relocation, is_absolute_on_any_system
from rollscope.utils.imports import resolve


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('a<b>c:d"e/f\\g|h?i*j', "a_b_c_d_e_f_g_h_i_j"),
        ("NUL", "_NUL"),
        ("com1.walker", "_com1.walker"),
        ("console", "console"),
        ("x" * 47 + ".y", "x" * 47),
        ("..", "_"),
    ],
)
def test_a_name_is_one_that_windows_takes(text, name):
    assert safe_name(text) == name


@pytest.mark.parametrize(
    ("recorded_run", "recorded_file"),
    [
        (r"C:\Users\ada\game\runs\first", r"C:\Users\ada\game\envs\maze.py"),
        (r"\\server\share\game\runs\first", r"\\server\share\game\envs\maze.py"),
        ("/home/ada/game/runs/first", "/home/ada/game/envs/maze.py"),
    ],
    ids=["drive", "share", "posix"],
)
def test_a_project_from_any_system_finds_its_code(recorded_run, recorded_file):
    file = Path("envs/maze.py").resolve()
    file.parent.mkdir()
    file.touch()

    settings = Relocation(recorded_run, Path("runs/first")).settings(Config, {"env": f"{recorded_file}:Maze"})

    assert settings == {"env": f"{file}:Maze"}
    assert is_absolute_on_any_system(recorded_file)


@pytest.mark.parametrize("env", [r"D:\envs\maze.py:Maze", r"unity:C:\game\Game.exe", "CartPole-v1", "a.b:Maze"])
def test_what_did_not_move_with_the_run_is_left_as_it_was_recorded(env):
    assert Relocation(r"C:\game\runs\first", Path("run")).settings(Config, {"env": env}) == {"env": env}


def test_a_drive_letter_is_not_taken_for_a_module():
    with pytest.raises(rs.ConfigError, match="Say which class or function"):
        rs.Trainer(rs.Config(env=r"C:\envs\maze.py"))
    with pytest.raises(rs.ConfigError, match="does not name code"):
        resolve(r"C:\envs\hooks.py")
