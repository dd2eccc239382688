"""What a command is found to start, and what `check` says of an agent."""

import subprocess

import pytest

from live import once
from schedsup.state.command_files import starts
from schedsup_actors.model.jobs import Command, Place


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("./check.sh data.txt > out.txt 2>&1", ["check.sh"]),
        (("python3.12", "-W", "error", "-u", "a b.py", "data.txt"), ["a b.py"]),
        ("A=1 timeout -k 5 1m nice -n 5 bash -euo pipefail 'a b.sh' x", ["a b.sh"]),
        ("cd sub && ./one; cat data | node two.js # ./three", ["sub/one", "sub/two.js"]),
        ("""sh -c 'if ./one; then . ./two; fi' """, ["one", "two"]),
        ('test "$(./one)" = `./two`', ["one", "two"]),
        ('"$PWD"/one; $TOOLS/two', ["one", "bin/two"]),
        ("uv run --with rich one.py; flock lock ./two", ["one.py", "two"]),
        ("python -m a.b x", ["a/__init__.py", "a/b/__init__.py", "a/b.py", "a/b/__main__.py"]),
        ("sh < one; awk -f two data; PATH=bin three", ["one", "two", "bin/three"]),
        ("python -c 'import x' data; grep -q ok report.txt; echo 'unclosed", []),
    ],
)
def test_a_commands_programs_and_scripts_are_found_but_not_its_arguments(command, expected):
    place = Place("/project", (("PATH", "/usr/bin"), ("TOOLS", "/project/bin")))
    files = (file for start in starts(Command(command), place) for file in start.files)
    assert [f.removeprefix("/project/") for f in files if f.startswith("/project/")] == expected


def test_check_says_what_an_agent_could_edit_or_read(live):
    live.write("plain.sh", "#!/bin/sh\nset -e\ntest -s report.txt\n")
    live.write("tests.sh", "#!/bin/sh\nnpm test\n")
    live.write("nested.sh", "#!/bin/sh\n./plain.sh\n")
    live.write("job.env", "A=1")
    for words in (("init", "-q"), ("add", "job.env")):
        subprocess.run(["git", *words], cwd=live.folder, check=True)
    noted = {"a": "pytest -q", "b": "./tests.sh", "c": "sh nested.sh", "d": "python check.py"}
    quiet = {"e": "./plain.sh", "f": "grep -q ok report.txt"}
    job = {"agent": "codex", "prompt": "Go.", "env_file": "job.env"}
    entries = [once(name, mode="auto", verify=v, **job) for name, v in (noted | quiet).items()]
    live.configure(*entries, once("g", verify="pytest", **job))
    notes = {each["name"]: " ".join(each["notes"]) for each in live.json("check")["schedules"]}
    assert {name for name, text in notes.items() if "the agent can edit" in text} == noted.keys()
    assert "job.env is in git" in notes["g"]


def test_a_cli_that_is_too_old_is_not_given_the_prompt(live):
    answers = {"claude": "2.0.14 (Claude Code)", "codex": "codex-cli 0.99.0", "pi": "0.74.0"}
    script = '#!/bin/sh\n[ "$1" = --version ] && echo "{}" || : > started\n'
    for cli, answer in answers.items():
        live.write(cli, script.format(answer)).chmod(0o755)
    env = {"PATH": str(live.folder), "HOME": str(live.folder)}
    live.run(*(once(cli, agent=cli, prompt="Hello.", env=env) for cli in answers))
    checked = " ".join(live.cli("check").stdout.split())
    for cli, least in {"claude": "2.1.341", "codex": "0.170.0", "pi": "1.0.0"}.items():
        assert live.ended(cli)["error_code"] == "agent_too_old"
        assert f"needs {least} or later" in checked
    assert "pi 0.74.0 is too old: schedsup needs 1.0.0 or later" in live.cli("logs", "pi").stdout
    assert not (live.folder / "started").exists()
