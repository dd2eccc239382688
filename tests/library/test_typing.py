import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import schedsup

PROGRAM = """\
from datetime import timedelta
from schedsup import BackgroundScheduler, Client
scheduler = BackgroundScheduler()
scheduler.add("a", "in 1h", command="true", timeout=timedelta(hours=1))
scheduler.add("a", "in 1h", comand="true")  # wrong
scheduler.job("@daily", overlap="never")  # wrong
async def main() -> int:
    await Client().aio.add("a", "in 1h", retries="3")  # wrong
    return (await scheduler.aio.status()).running
"""


def test_mypy_catches_a_wrong_key(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    argv = [sys.executable, "-m", "mypy", program]
    root = Path(__file__).parents[2]  # for its settings, and its cache
    said = subprocess.run(argv, cwd=root, capture_output=True, text=True, check=False).stdout
    wrong = [str(n) for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("wrong")]
    assert re.findall(r"program\.py:(\d+): error", said) == wrong, said


def test_it_has_a_version():
    assert schedsup.__version__ == version("schedsup")
