"""Finding a build and starting it, and what is said when that fails."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
from unity.support import build, command, play, traced, traces

import rollscope as rs
from rollscope.envs.adapters.base import Context


@pytest.mark.slow
def test_a_missing_build_is_named_with_its_nearest_neighbour_and_no_traceback():
    build()

    done = command("train", "unity:Gmae.x86_64")

    assert done.returncode == 1
    assert f"error: There is no Unity build at {Path.cwd()}/Gmae.x86_64. Did you mean 'Game.x86_64'?" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_build_that_is_not_executable_gets_the_command_that_mends_it():
    Path(build()).chmod(0o644)

    with pytest.raises(rs.ConfigError, match=r"not executable.*chmod \+x '.*/Game\.x86_64'"):
        rs.Unity("Game")()


def test_a_build_for_another_system_is_refused():
    windows_program = b"MZ\x90\x00" + bytes(100)
    Path(build()).write_bytes(windows_program)

    with pytest.raises(rs.ConfigError, match=r"Exec format error\. Was it built for this system"):
        rs.Unity("Game")()


@pytest.mark.slow
def test_a_folder_stands_for_the_one_build_in_it():
    build(name="my builds/A.x86_64")

    play(rs.Unity("my builds"), steps=3)

    assert len(traced("actions")) == 3


def test_a_folder_with_several_builds_is_refused():
    build(name="my builds/A.x86_64")
    build(name="my builds/B.x86_64")

    with pytest.raises(rs.ConfigError, match=r"holds several: A\.x86_64, B\.x86_64"):
        rs.Unity("my builds")()


def test_a_folder_with_no_build_is_refused():
    Path("empty").mkdir()

    with pytest.raises(rs.ConfigError, match=r"holds no \.x86_64 file"):
        rs.Unity("empty")()


def test_a_busy_port_is_refused_before_any_launch_and_quietly(capfd):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other_server:
        _, port = other_server.getsockname()
        with pytest.raises(rs.ConfigError, match=f"port {port}: Address already in use.*base_port"):
            rs.Unity(build(), base_port=port)()

    assert traces() == {}
    assert capfd.readouterr().err == ""


def test_a_port_beyond_the_last_is_refused():
    with pytest.raises(rs.ConfigError, match="would need port 65537"):
        rs.Unity(build(), base_port=65534)(Context(env_index=3))


@pytest.mark.slow
def test_without_the_extra_the_package_imports_and_a_launch_gives_the_install_command():
    program = f"""
import sys
import rollscope as rs
sys.modules["grpc"] = None
game = rs.Unity({build()!r})
print("made")
game()
"""

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert done.stdout == "made\n"
    assert 'pip install ".[unity]"' in done.stderr
