import itertools
import subprocess
from contextlib import closing

import pytest

from agents.clis import LLM, NODE_BIN, isolate, write_quick_pi
from agents.mock_model import MockModel
from fork_server import MARK
from live import SCHEDSUP, once


class AgentProject:
    """A project whose agents have a home of their own, and a mock for a model."""

    def __init__(self, live, model, home):
        self.live, self.model, self.home, self.folder = live, model, home, live.folder
        live.environment = {MARK: live.environment[MARK], "TZ": "UTC", **isolate(home, model.url)}
        self.quick_pi = home.with_name("bin") / "pi"
        write_quick_pi(self.quick_pi)
        live.environment["PATH"] = f"{self.quick_pi.parent}:{live.environment['PATH']}"
        self._runs = itertools.count(1)

    def start(self, cli, prompt="Look around.", **session):
        """Start `schedsup run` with one entry, `job`, and return the record of its first run."""
        self.need(LLM if cli == "llm" else NODE_BIN / cli)
        runner = {"command": [str(LLM), "-m", "mock"]} if cli == "llm" else {"agent": cli}
        mode = {"mode": session["mode"]} if "mode" in session else {}
        job = once("job", session="work", prompt=prompt, **mode)
        self.supervisor = self.live.run(job, sessions={"work": runner | session})
        return self.live.ended("job", next(self._runs))

    def again(self):
        self.live.spawn(*SCHEDSUP, "schedule", "run", "job").wait()
        return self.live.ended("job", next(self._runs))

    @staticmethod
    def need(program):
        if not program.exists():
            pytest.skip(f"{program.name} is not installed: run `make tools`")

    @property
    def output(self):
        return self.live.cli("logs", "job").stdout

    @property
    def transcript(self):
        return self.live.json("logs", "job", "--transcript")["events"]

    def commit(self, subject):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        for words in (("init", "-q"), (*identity, "commit", "-q", "--allow-empty", "-m", subject)):
            subprocess.run(["git", *words], cwd=self.folder, env=self.live.environment, check=True)


@pytest.fixture
def project(live, tmp_path):
    with closing(MockModel()) as model:
        yield AgentProject(live, model, tmp_path / "home")
