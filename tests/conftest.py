import os
import sys
import tempfile
from pathlib import Path

# Before anything imports NumPy or torch: tests run side by side, and threads would only fight.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[name] = "1"

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("worker_checks", "leagues")

ON_WINDOWS = sys.platform == "win32"


def pytest_configure(config):
    """Keep Ray, W&B and onnxruntime on this machine, in the tests and in every process that they start.

    Without these settings a new Ray node reports usage and binds to an outside address, and without the file in
    its home folder it asks the cloud metadata services where it is.

    A bare `ray.init()` joins whichever cluster has left its address in RAY_TMPDIR, so each of the processes that run
    tests side by side has its own. The folder is in /tmp since the paths of Ray's sockets must be short.
    """
    config.addinivalue_line("markers", "posix: needs Linux or macOS, and is skipped on Windows")
    home = tempfile.TemporaryDirectory(
        prefix="rollscope-", dir=None if ON_WINDOWS else "/tmp", ignore_cleanup_errors=True
    )
    config.add_cleanup(home.cleanup)
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=home.name, USERPROFILE=home.name)
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(RAY_TMPDIR=home.name)
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    os.environ.update(ORT_DISABLE_TELEMETRY="1")
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.pop("DISPLAY", None)


def pytest_runtest_setup(item):
    # The stand-in for a Unity build is started by a shell script.
    needs_posix = item.get_closest_marker("posix") or item.path.parent.name == "unity"
    if needs_posix and ON_WINDOWS:
        pytest.skip("It needs Linux or macOS.")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
