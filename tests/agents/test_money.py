"""`daily_usd` and `max_usd` on the real CLIs, with a model that answers at once."""

import json

import pytest

from agents.clis import NODE_BIN, write
from agents.mock_model import Call, Silence
from live import once, until

priced = pytest.mark.parametrize("cli", ["claude", "pi"])


def a_step(cli):
    return Call("Glob", {"pattern": "*"}) if cli == "claude" else Call("ls", {})


@priced
def test_a_run_that_loops_is_stopped_within_one_call_of_the_budget(project, cli):
    project.model.will(a_step(cli))
    project.need(NODE_BIN / cli)
    keys = {"max_usd": 0.02, "daily_usd": 1, "retries": 1}
    project.live.run(once("job", agent=cli, prompt="Go on.", **keys))
    record = project.live.ended("job")
    assert (record["state"], record["error_code"]) == ("failed", "budget")
    assert "attempts" not in record
    step_usd = record["cost_usd"] / len(project.model.requests)
    assert 0.02 <= record["cost_usd"] < 0.02 + step_usd
    assert "max_usd is spent" in project.output
    events = project.transcript
    assert sum(event.get("cost_usd", 0) for event in events) == pytest.approx(record["cost_usd"])
    [cost] = project.live.json("cost", "--since", "1h")
    assert (cost["runs"], cost["cost_usd"]) == (1, record["cost_usd"])
    assert cost["tokens"] == 1100 * len(project.model.requests)


@priced
def test_a_run_that_is_lost_counts_what_it_had_spent(project, cli):
    project.need(NODE_BIN / cli)
    project.model.will(a_step(cli), Silence())
    supervisor = project.live.run(once("job", agent=cli, prompt="Go on.", daily_usd=1))
    spent_usd = until(lambda: [run for run in project.live.history("job") if run.get("cost_usd")])
    supervisor.workers("launcher")[0].kill()
    record = project.live.ended("job")
    assert (record["state"], record["cost_usd"]) == ("indeterminate", spent_usd[0]["cost_usd"])


def test_a_pi_model_without_a_price_runs_only_if_daily_runs_bounds_it(project):
    project.need(NODE_BIN / "pi")
    models = project.home / ".pi/agent/models.json"
    settings = json.loads(models.read_text())
    del settings["providers"]["mock"]["models"][0]["cost"]
    write(models, settings)
    job = {"agent": "pi", "prompt": "Go on.", "daily_usd": 1}
    project.live.run(once("job", **job), once("bounded", daily_runs=5, **job))
    assert project.live.ended("job")["error_code"] == "no_price"
    assert "mock/mock has no price" in project.output
    assert project.live.ended("bounded")["state"] == "completed"
    assert len(project.model.requests) == 1
