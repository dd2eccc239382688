"""The docs' configs load, their programs run, and their links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

from schedsup.config import load_config

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(*languages):
    return [
        pytest.param(language, text, id=f"{page.stem}-{number}")
        for page in sorted(PAGES)
        for number, (language, text) in enumerate(
            re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        )
        if language in languages and (language == "python" or "entries" in text)
    ]


@pytest.mark.parametrize(("language", "text"), blocks("toml", "yaml"))
def test_a_config_loads(tmp_path, language, text):
    (path := tmp_path / f"example.{language}").write_text(text)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "https://example.org/hook")
    assert load_config(path, variables).schedules


@pytest.mark.parametrize(("language", "text"), blocks("python"))
def test_a_program_runs(live, language, text):
    program = live.spawn(sys.executable, live.write("example.py", text))
    assert (program.wait(), program.stderr) == (0, "")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
