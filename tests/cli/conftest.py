import os

import pytest
from click.testing import CliRunner

from schedsup.cli import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty working directory, in a zone that is not UTC."""
    for name in [name for name in os.environ if name.startswith("SCHEDSUP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli():
    def cli(*args, code=0, **env):
        result = CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return cli
