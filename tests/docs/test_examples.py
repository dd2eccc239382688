"""The docs' configs load, their programs run, and their links lead somewhere."""

import json
import re
import sys

import pytest

from pages import PAGES, blocks
from schedsup import FileScheduleStore
from schedsup.config import load_config


@pytest.mark.parametrize(
    ("language", "text"),
    [*blocks("toml", "yaml", having="entries"), *blocks("toml", having="per_schedule")],
)
def test_a_config_loads(tmp_path, language, text):
    (path := tmp_path / f"example.{language}").write_text(text)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "https://example.org/hook")
    config = load_config(path, variables | {"WEBHOOK_SECRET": "whsec_" + "abcd" * 8})
    assert config.schedules or config.sessions


@pytest.mark.parametrize(("language", "text"), blocks("crontab"))
def test_a_crontab_loads(tmp_path, language, text):
    (path := tmp_path / language).write_text(text)
    assert load_config(path, {}).schedules


def test_the_resource_is_valid_and_its_import_is_the_same(live):
    [settings] = blocks("toml", having="imports =")
    [imported] = blocks("yaml", having="promptFile")
    [resource] = blocks("json", having="scheduleId")
    created = FileScheduleStore(live.folder / "other").create(json.loads(resource.values[1]))
    (live.folder / "schedules").mkdir()
    live.write("schedules/triage.yaml", imported.values[1])
    live.write("schedules/triage.md", created["prompt"]).chmod(0o600)
    live.write("schedules.toml", settings.values[1] + '[sessions.review]\ncommand = "cat"\n')
    live.cli("tick")
    stored = FileScheduleStore(live.state_dir).get("triage")
    assert all(stored[key] == created[key] for key in ("cron", "timezone", "prompt"))


@pytest.mark.parametrize(("language", "text"), blocks("python"))
def test_a_program_runs(live, language, text):
    program = live.spawn(sys.executable, live.write("example.py", text))
    assert (program.wait(), program.stderr) == (0, "")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
