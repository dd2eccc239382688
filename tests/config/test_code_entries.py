import functools
import json
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from msgspec.structs import replace

from schedsup.config import declare_entry, empty_config
from schedsup.config.code import recompile
from schedsup_actors.model.jobs import NoRunner


@pytest.fixture
def config(tmp_path):
    return empty_config(tmp_path, {"TZ": "UTC"})


def test_an_entry_in_code_equals_the_same_entry_in_the_file(load):
    config = load("""
        [defaults]
        retries = 2
        [sessions.db]
        python = "jobs:clean"
        [[entries]]
        name = "a"
        when = "every 1h"
        session = "db"
        timeout = "90s"
        args = [1]
    """)
    keys = {"session": "db", "timeout": timedelta(seconds=90), "args": (1,), "prompt": None}
    expected = replace(config.schedules["a"], origin="code")
    assert declare_entry(config, "a", "every 1h", keys).schedule == expected


def test_settings_apply_without_a_file(tmp_path, refusal):
    assert empty_config(tmp_path, {"SCHEDSUP_MAX_RUNNING": "2"}).limits.max_running == 2
    error = refusal(empty_config, tmp_path, {"SCHEDSUP_MAX_RUNNING": "lots"})
    assert "SCHEDSUP_MAX_RUNNING: must be a whole number" in str(error)


def test_a_function_is_named_with_the_path_that_imports_it(config, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/chores_for_config.py").write_text("def sweep(): pass")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    function = __import__("chores_for_config").sweep
    runner = declare_entry(config, "a", "manual", {"python": function}).schedule.job.runner
    assert (runner.target, runner.path[0]) == ("chores_for_config:sweep", str(tmp_path / "lib"))


def test_a_function_of_the_main_script_is_named_by_its_file(tmp_path):
    (tmp_path / "app.py").write_text(
        "import pathlib, schedsup.config as c\ndef job(): pass\n"
        "config = c.empty_config(pathlib.Path(), {'TZ': 'UTC'})\n"
        "print(c.declare_entry(config, 'a', 'manual', {'python': job}).schedule.job.runner.target)"
    )
    printed = subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, text=True)
    assert printed == f"{tmp_path}/app.py:job\n"


@pytest.mark.parametrize(
    "function", [lambda: None, functools.partial(print), json.JSONEncoder().encode]
)
def test_a_function_that_cannot_be_imported_is_refused(config, refusal, function):
    assert "top level" in str(refusal(declare_entry, config, "a", "manual", {"python": function}))


def test_arguments_that_cannot_be_pickled_are_refused(config, refusal):
    keys = {"python": json.dumps, "args": [threading.Lock()]}
    assert "args: cannot be pickled" in str(refusal(declare_entry, config, "a", "manual", keys))


def test_a_reload_keeps_the_arguments_and_the_prompt_that_were_handed_in(load, tmp_path):
    (tmp_path / "ask.txt").write_text("Hi")
    keys = {"session": "s", "args": [items := [1]], "prompt_file": "ask.txt"}
    entry = declare_entry(load('[sessions.s]\npython = "a:old"'), "a", "manual", keys)
    items.append(2)
    (tmp_path / "ask.txt").unlink()
    job = recompile(entry, load('[sessions.s]\npython = "a:new"')).schedule.job
    assert (job.runner.target, job.prompt.text) == ("a:new", "Hi")
    assert job.runner.arguments == entry.schedule.job.runner.arguments
    invalid = recompile(entry, load('[sessions.s]\ncommand = "true"'))
    assert (invalid.schedule.job.runner, invalid.schedule.session) == (NoRunner(), "s")
    assert "args: applies only to a python runner" in invalid.fault
