"""The recipes of docs/agents.md run as they are written, but for their addresses."""

import subprocess

import pytest

from agents.clis import NODE_BIN, write
from agents.conftest import project  # noqa: F401
from agents.mock_model import Call
from pages import blocks


@pytest.fixture
def recipe(project, hook):  # noqa: F811
    def configure(name, *replacements):
        project.need(NODE_BIN / "claude")
        [block] = [b for b in blocks("toml", having=f'name = "{name}"') if "agents-" in b.id]
        text = block.values[1]
        project.live.config.write_text(text.replace(*replacements) if replacements else text)
        project.live.environment["SLACK_WEBHOOK"] = hook.url
        return project

    return configure


def test_the_digest_is_sent_to_chat(recipe, hook):
    digest = recipe("digest")
    digest.commit("Plant the tulips")
    digest.model.will("The tulips are in, @everyone.")
    digest.live.cli("tick")
    assert "Plant the tulips" in digest.model.heard
    [message] = hook.taken
    assert (message["event"], message["answer"]) == ("answer", "The tulips are in, @everyone.")
    assert "The tulips are in" in message["text"] and "@everyone" not in message["text"]


def test_the_watcher_costs_nothing_and_says_nothing_until_there_is_news(recipe, hook, tmp_path):
    watcher = recipe("watcher", "https://status.example.com", tmp_path.as_uri())
    live, page = watcher.live, tmp_path / "incidents.json"
    watcher.model.will("[SILENT]\n", "The database is down.")
    write(page, [])
    assert [record["state"] for record in live.json("tick")] == ["completed"]
    live.cli("schedule", "run", "watcher", code=1)
    assert (live.history()[-1]["reason"], len(watcher.model.requests)) == ("precheck", 1)
    write(page, ["database"])
    live.cli("schedule", "run", "watcher")
    assert [message["answer"] for message in hook.taken] == ["The database is down."]


def test_the_fixer_leaves_a_branch_that_passed_verify(recipe, hook):
    fixer = recipe("fixer")
    live = fixer.live

    def git(*words):
        options = {"cwd": live.folder, "env": live.environment, "text": True}
        return subprocess.check_output(["git", *words], **options)

    live.write("run-tests", "#!/bin/sh\ntest -e tulip || ! echo 'No tulip.'\n").chmod(0o755)
    fixer.commit("Start")
    git("add", "run-tests")
    fixer.commit("Test for a tulip")
    fixer.model.will(Call("Bash", {"command": "touch tulip"}), "Planted one.")
    record = live.json("schedule", "run", "fixer")
    assert "No tulip." in fixer.model.heard
    assert git("diff", "--name-only", "HEAD", record["branch"]) == "tulip\n"
    assert not (live.folder / "tulip").exists()
    assert [(m["answer"], m["branch"]) for m in hook.taken] == [("Planted one.", record["branch"])]
