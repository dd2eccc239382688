"""The package as users get it: built, and installed away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tutorial import follow

ROOT = Path(__file__).parents[2]


def pip(*arguments):
    """Without the network: the build backend and the dependencies are those of this Python."""
    command = [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"]
    subprocess.run([*command, "--no-build-isolation", "--no-index"], check=True)


def from_wheel(tmp_path):
    pip("wheel", ROOT, "--wheel-dir", tmp_path)
    return next(tmp_path.glob("schedsup-*.whl"))


def from_git(tmp_path):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_runs_the_example(source, tmp_path):
    site = tmp_path / "site"
    pip("install", source(tmp_path), "--target", site)
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # On PYTHONPATH, the .pth file of the editable install is not read: the checkout is not seen.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    project = tmp_path / "examples"
    shutil.copytree(ROOT / "examples", project, ignore=shutil.ignore_patterns(".schedsup"))

    command = [venv / "bin" / "python", site / "bin" / "schedsup", "run"]
    ends = {}
    with subprocess.Popen(
        command, cwd=project, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE
    ) as supervisor:
        for event in map(json.loads, supervisor.stdout):
            if event["event"] == "run.finished":
                ends[event["schedule"]] = event["state"]
                if len(ends) == 4:
                    supervisor.terminate()

    assert ends == dict.fromkeys(["clock", "greet", "review", "triage"], "completed")
    assert supervisor.returncode == 0


@pytest.mark.skipif(not os.environ.get("FULL_INSTALL"), reason="slow: set FULL_INSTALL=1")
@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_a_new_venv_runs_the_tutorial(source, tmp_path, live):
    """With only the dependencies that the package declares, fetched by pip."""
    programs = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", source(tmp_path)], check=True)
    live.environment.pop("PYTHONPATH", None)
    follow(live, programs)
