"""Install what the tests need in .venv, then run the checks and the tests: python scripts/test.py [PYTEST ARG...]"""

import os
import shutil
import subprocess
import sys

from project_venv import PROGRAMS, ROOT, VENV, hand_over_to, install, program, run_or_exit

# The report is tested in Chromium, and MuJoCo renders through EGL. Where they are absent, those tests are skipped.
DEBIAN_PACKAGES = ["chromium", "libegl1", "libgl1-mesa-dri"]
CHECKS = [
    ["ruff", "check", "."],
    ["ruff", "format", "--check", "."],
    ["mypy"],
    # In a shared cache, each of the two runs would undo the other's work.
    ["mypy", "--platform", "win32", "--cache-dir", ".mypy_cache/win32"],
    ["lint-imports"],
    ["mkdocs", "build", "--strict"],
]


def install_python_packages() -> None:
    """Install the test dependencies, unless that was done for this very pyproject.toml."""
    wanted = (ROOT / "pyproject.toml").read_bytes()
    record = VENV / "tested-pyproject.toml"
    if program("python").exists() and record.exists() and record.read_bytes() == wanted:
        return
    print(f"Installing the test dependencies in {VENV}", flush=True)
    install("[dev]")
    record.write_bytes(wanted)


def install_debian_packages() -> None:
    """Install DEBIAN_PACKAGES if any is missing, and if this user can."""
    if shutil.which("apt-get") is None or os.geteuid() != 0:
        return
    if subprocess.run(["dpkg", "-s", *DEBIAN_PACKAGES], capture_output=True).returncode == 0:
        return
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(
        ["apt-get", "install", "-y", "-qq", *DEBIAN_PACKAGES],
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def main() -> None:
    os.chdir(ROOT)
    install_python_packages()
    install_debian_packages()
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    for name, *arguments in CHECKS:
        run_or_exit([program(name), *arguments])
    hand_over_to("pytest", ["-q", "-n", "2", "--dist", "loadgroup", *sys.argv[1:]])


if __name__ == "__main__":
    main()
