"""A "did you mean" offers only what is near, and valid in that place."""

import pytest

from schedsup_actors.spelling import nearest

ENTRY = '[[entries]]\nname = "extract"\nwhen = "@daily"\ncommand = "true"\n'


@pytest.mark.parametrize(
    ("word", "guess"),
    [
        ("stauts", "status"),
        ("Time-Out", "timeout"),
        ("descripton", "description"),
        ("queue", "queue-one"),
        ("notif", None),  # it starts two
        ("start", None),
        ("timezone", None),
        ("", None),
    ],
)
def test_what_is_near(word, guess):
    known = ("status", "state", "timeout", "description", "queue-one", "notify_on", "notify_output")
    assert nearest(word, known) == guess


@pytest.mark.parametrize(
    ("line", "code", "ending"),
    [
        ("stauts", 2, " status`?"),
        ("start", 2, " run`?"),
        ("show x", 2, " schedule show`?"),
        ("schedule ls", 2, " schedule list`?"),
        ("stop", 2, "No such command 'stop'."),
        ("schedule add x --comand ls", 2, "Did you mean `--command`?"),
        ("history --failed", 2, "Did you mean `--state failed`?"),
        ("history --follow", 2, "No such option '--follow'."),
        ("schedule show extrct", 1, "did you mean 'extract'?"),
        ("schedule remove extrct", 1, "did you mean 'extract'?"),
        ("schedule disable extrct", 1, "did you mean 'extract'?"),
        ("logs extrct", 1, "did you mean 'extract'?"),
        ("logs extract", 1, "has no run on record"),
        ("history export", 1, "no schedule named 'export'"),
    ],
)
def test_on_the_command_line(project, cli, line, code, ending):
    (project / "schedules.toml").write_text(ENTRY)
    assert cli(*line.split(), code=code).stderr.endswith(ending + "\n")


@pytest.mark.parametrize(
    ("key", "fix"),
    [
        ("timout", 'did you mean "timeout"?'),
        ("concurrency", "it belongs in a session"),
        ("pyhton", "the keys here are"),  # it could not stand beside `command`
        ("priority", "the keys here are"),
    ],
)
def test_of_a_key(project, cli, key, fix):
    (project / "schedules.toml").write_text(f"{ENTRY}{key} = 1\n")
    assert f"fix: {fix}" in cli("check", code=2).stderr
