"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def fenced(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def blocks(*languages, having=""):
    """Those that stand alone. The tutorial's build on each other, so tutorial.py runs them."""
    return [
        pytest.param(language, text, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem != "tutorial"
        for number, (language, text) in enumerate(fenced(page.read_text()))
        if language in languages and having in text
    ]
