"""Telling a script that has crashed from one that has chosen to exit with 1."""

import os
import shutil
import subprocess
import sys

import pytest

from schedsup_actors.worker.tracebacks import TracebackFinder

CAUGHT = """
import logging, sys
def check():
    try: 1 / 0
    except Exception: logging.exception("no news")
check()
sys.exit(1)
"""
SCRIPTS = {
    "plain.py": ("import absent", True),
    "chained.py": (
        "def f():\n try: 1 / 0\n except Exception as e: raise OSError from e\nf()",
        True,
    ),
    "group.py": ("raise ExceptionGroup('many', [ValueError(1), KeyError(2)])", True),
    "syntax.py": ("def f(:", True),
    "indent.py": ("if 1:\npass", True),
    "long.py": ("raise ValueError('line\\n' * 100_000)", True),
    "exit.py": ("raise SystemExit('Error: no Traceback here')", False),
    "caught.py": (CAUGHT, False),
    "plain.js": ("null.x", True),
    "string.js": ("throw 'up'", True),
    "syntax.js": ("let (", True),
    "module.mjs": ("import './absent.mjs'", True),
    "rejected.mjs": ("Promise.reject(new Error('no'))", True),
    "caught.js": ("console.error(new Error('no news')); process.exit(1)", False),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_only_what_was_not_caught_is_found_however_it_is_read(tmp_path, name):
    program = sys.executable if name.endswith(".py") else shutil.which("node")
    if program is None:
        pytest.skip("node is not installed")
    source, crashes = SCRIPTS[name]
    (tmp_path / name).write_text(source)
    environment = os.environ | {"FORCE_COLOR": "1"}
    done = subprocess.run([program, name], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 1
    for size in (7, 65536):
        finder = TracebackFinder()
        for start in range(0, len(done.stderr), size):
            finder.feed(done.stderr[start : start + size])
        assert finder.found == crashes


def test_colours_and_the_line_ends_of_windows_hide_nothing():
    finder = TracebackFinder()
    finder.feed(b'Traceback (most recent call last):\r\n  File \x1b[35m"a.py"\x1b[0m, line ')
    finder.feed(b"\x1b[35m1\x1b[0m, in \x1b[35m<module>\x1b[0m\r\n")
    assert finder.found
