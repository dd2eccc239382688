"""An agent's schedule, from the form to its transcript and cost, on the real Claude Code."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from agents.clis import KEY, NODE_BIN
from agents.conftest import AgentProject
from agents.mock_model import Call, MockModel

expect = pytest.importorskip("playwright.sync_api").expect

PROMPT = "Find the notes, and tell nobody about the marmalade"
ANSWER = "<img src=x> There is one note."
SESSION = {"agent": "claude", "daily_usd": 2, "daily_runs": 1, "max_usd": 0.5}


@pytest.fixture
def site(browser, live, tmp_path):
    AgentProject.need(NODE_BIN / "claude")
    with closing(MockModel()) as model:
        AgentProject(live, model, tmp_path / "home")
        live.configure(sessions={"work": SESSION}, server={"dashboard_shows_output": True})
        ready = live.start("--listen", "127.0.0.1:0").expect("ready")
        yield SimpleNamespace(
            url=ready["dashboard"],
            credential=(live.state_dir / "dashboard-token").read_text().strip(),
            bearer=(live.state_dir / "token").read_text().strip(),
            model=model,
        )


def test_an_agent_is_scheduled_and_run_and_its_transcript_and_cost_are_read(visitor, site, live):
    live.write("monday.note")
    site.model.will(Call("Glob", {"pattern": "*.note"}), ANSWER)
    page = visitor.open("new")
    visitor.sign_in()
    for label, text in {"Name": "notes", "Prompt": PROMPT, "When": "0 8 29 2 *"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("When", exact=True).press("Enter")
    visitor.press("Run now")
    record = live.ended("notes")
    assert (record["state"], record["tokens"]) == ("completed", 2200)
    assert PROMPT in site.model.heard
    assert record["cost_usd"] > 0
    dollars = f"${record['cost_usd']:.{4 if record['cost_usd'] < 0.01 else 2}f}"

    cost = page.get_by_role("region", name="Cost")
    expect(cost).to_contain_text(f"The dearest run cost {dollars}. A run is stopped at $0.50.")
    expect(cost).to_contain_text(f"{dollars} of $2.00")
    expect(cost).to_contain_text("Spent: runs are skipped until")

    page.locator(f"a[href^='#/run/{record['ticket']}']").first.click()
    transcript = page.get_by_role("log", name="Transcript")
    for text in ("Glob", "monday.note", ANSWER):
        expect(transcript).to_contain_text(text)
    expect(page.locator(".facts")).to_contain_text(dollars)

    page.get_by_role("link", name="Cost", exact=True).click()
    expect(page.get_by_role("row", name="notes")).to_contain_text(f"{dollars} of $0.50")
    expect(page.locator(".budget")).to_contain_text("1 of 1 run")
    page.get_by_text("Each day").click()
    visitor.check_accessibility()

    page.goto(f"{site.url}#/edit/notes")
    expect(page.get_by_label("When", exact=True)).to_have_value("0 8 29 2 *")
    answers = "".join(visitor.answers)
    assert "monday.note" in answers
    assert [secret for secret in ("marmalade", site.bearer, KEY) if secret in answers] == []
