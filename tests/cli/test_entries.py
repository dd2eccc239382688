"""`schedule add` and `schedule remove`."""

import json
import os
import signal
import stat
import sys
import time
import tomllib

import click
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from live import SCHEDSUP
from schedsup.cli import main
from schedsup.cli.entries import add as add_command
from schedsup.config import editing, load_config
from schedsup.config.splicing import with_entry, without_entry
from schedsup.entries.spec import ENTRY_READERS
from schedsup_actors.model.errors import StoreError
from schedsup_actors.timing import parse_instant

OLD = '# mine\n[[entries]]\nname = "old"  # kept\nwhen = "@daily"\ncommand = "true"\n'
INLINE = '{ name = "old", when = "@daily", command = "echo }]" }'
JOB = ("--when", "@yearly", "--command", "cat")
FILES = {
    "plain": OLD,
    "empty": "",
    "crlf": OLD.replace("\n", "\r\n"),
    "bom": "\ufeff" + OLD,
    "bom-alone": "\ufeff",
    "tabs": OLD.replace(" = ", "\t=\t"),
    "blank-lines": OLD + "\n\n",
    "table-last": OLD + '[defaults]\ntimezone = "UTC"\n',
    "inline": f"entries = [{INLINE}]\n[defaults]\n",
    "inline-empty": "\ufeffentries = [] # none yet",
    "inline-long": f"entries = [ # {{\r\n  {INLINE}, # ]\r\n]\r\n",
}


@pytest.fixture
def config(project):
    return project / "schedules.toml"


@pytest.fixture
def add(cli):
    return lambda *flags, code=0: cli("schedule", "add", "new", *flags, code=code)


def entries(config):
    return tomllib.loads(config.read_text("utf-8-sig"))["entries"]


def test_each_entry_key_has_a_flag():
    parameters = add_command.get_params(click.Context(add_command))
    assert ENTRY_READERS.keys() <= {parameter.name for parameter in parameters}


def test_a_missing_config_is_made_owner_only_and_the_schedule_is_put_in_words(add, config):
    said = add("--when", "30 9 * * mon-fri", "--command", "true").stdout
    assert entries(config) == [{"name": "new", "when": "30 9 * * mon-fri", "command": "true"}]
    assert stat.S_IMODE(config.stat().st_mode) == 0o600
    assert "Monday" in said and "Asia/Tokyo" in said and "09:30" in said.split("Next run:")[1]
    assert set(config.parent.iterdir()) == {config, config.with_name(".schedsup")}


def test_an_agent_is_added_with_its_scope_and_guards(add, config):
    agent = ("--when", "manual", "--agent", "claude", "--prompt", "Hi", "--mode", "auto")
    assert "twice" in add(*agent, "--scope", "paths=a", "--scope", "paths=b", code=2).stderr
    add(
        *agent,
        *("--scope", "paths=src/**,docs", "--scope", "calls=5", "--approve", "Bash(a,b),Edit"),
        *("--daily-usd", "2.50", "--verify", "make test", "--schedule-self"),
    )
    added = load_config(config).schedules["new"]
    assert (added.job.scope.paths, added.job.scope.calls) == (("src/**", "docs"), 5)
    assert (added.job.runner.approve, added.job.schedule_self) == (("Bash(a,b)", "Edit"), True)
    assert (added.guards.daily_usd, added.guards.verify.command) == (2.5, "make test")


def test_flags_become_values_of_the_right_type(add, config):
    add(
        *("--when", "manual", "--python", "a:b", "--args", '[1, "x", 0.5]', "--disabled"),
        *("--kwargs", '{"a b": {"c": true}}', "--env", "A=b=c", "--env", "D.E=", "--retries", "2"),
    )
    assert entries(config)[0] == {
        "name": "new",
        "when": "manual",
        "python": "a:b",
        "args": [1, "x", 0.5],
        "retries": 2,
        "kwargs": {"a b": {"c": True}},
        "env": {"A": "b=c", "D.E": ""},
        "enabled": False,
    }


def test_in_is_stored_as_at(add, config):
    before_s = int(time.time())
    next_at = json.loads(add("--when", "in 8m", "--command", "true", "--json").stdout)["next_at"]
    assert entries(config)[0]["when"] == f"at {next_at}"
    assert before_s <= parse_instant(next_at) / 1000 - 480 <= time.time()


def test_a_prompt_on_stdin_is_stored_whole_and_never_shown(config):
    prompt = '\nhunter2 \N{ROCKET} """ \'\'\' \\n \x1b\x7f\n[[entries]]\nname = "x"\\\n"'
    result = CliRunner().invoke(main, ["schedule", "add", "p", *JOB, "--prompt", "-"], input=prompt)
    assert result.exit_code == 0 and "hunter2" not in result.output
    assert load_config(config).schedules["p"].job.prompt.text == prompt


def test_relative_paths_start_where_the_user_stands(add, project, monkeypatch):
    (here := project / "shop" / "sub").mkdir(parents=True)
    (here / "ask.md").write_text("Look.")
    (project / "keys").write_text("A=1")
    monkeypatch.chdir(here)
    paths = ("--prompt-file", "ask.md", "--cwd", ".", "--env-file", "../../keys")
    add(*JOB, *paths, "-c", "../s.toml")
    job = load_config(config := here.parent / "s.toml").schedules["new"].job
    assert (job.prompt.text, job.place.cwd, job.place.env) == ("Look.", str(here), (("A", "1"),))
    assert entries(config)[0]["prompt_file"] == "sub/ask.md"


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_adding_keeps_each_old_byte_and_removing_gives_the_file_back(cli, add, config, text):
    config.write_bytes(text.encode())
    add(*JOB, "--prompt", "two\nlines", "--env", "A=1")
    after = config.read_bytes().decode()
    kept = max(n for n in range(len(text) + 1) if after.startswith(text[:n]))
    assert after.endswith(text[kept:]) and (kept == len(text) or "entries = [" in text)
    assert "\r\n" not in text or after.count("\n") == after.count("\r\n")
    assert entries(config)[-1]["prompt"] == "two\nlines"
    cli("schedule", "remove", "new")
    assert config.read_bytes() == text.encode()


def test_a_file_without_a_final_newline_is_appended_to(add, config):
    config.write_text(OLD + "# the end")
    add(*JOB)
    assert config.read_text().startswith(OLD + "# the end\n") and len(entries(config)) == 2


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from(list(FILES.values())), st.text() | st.text("\"'\\\n\r#[]{}, "))
def test_any_text_is_read_back_as_it_was_given(before, text):
    entry = {"name": "new", "prompt": text, "env": {text: text}}
    after = with_entry(before, entry)
    found = tomllib.loads(after.removeprefix("\ufeff"))["entries"]
    assert found[-1] == entry
    assert without_entry(after, len(found) - 1) == before


def test_a_linked_config_stays_a_link_with_its_mode_and_owner(add, config, project):
    (real := project / "real").write_text(OLD)
    real.chmod(0o640)
    if os.getuid() == 0:
        os.chown(real, 1234, 5678)
    config.symlink_to("real")
    old = real.stat()
    add(*JOB)
    new = real.stat()
    assert config.is_symlink() and len(entries(real)) == 2
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)


@pytest.mark.parametrize(
    ("above", "arguments", "code", "reason"),
    [
        ("", ("old", *JOB), 1, "already has an entry"),
        ("", ("self:a", *JOB), 2, "reserved"),
        ("", ("a", "--command", "true"), 2, "when: is missing"),
        ("", ("a", "--when", "0 0 31 2 *", "--command", "true"), 2, "when"),
        ("", ("a", "--when", "in a bit", "--command", "true"), 2, "duration"),
        ("", ("a", "--when", "@daily", "--prompt", "hunter2"), 2, "nothing to send it to"),
        ("", ("a", *JOB, "--prompt", "my", "hunter2"), 2, "quotes"),
        ("", ("a", *JOB, "--prompt", "hunter2\udcff"), 2, "Unicode"),
        ("", ("a", *JOB, "--prompt-file", "gone"), 2, "cannot be read"),
        ("", ("a", *JOB, "--env", "hunter2"), 2, "NAME=VALUE"),
        ("", ("a", "--when", "@daily", "--python", "a:b", "--args", "[null]"), 2, "null"),
        ("limits.max_entries = 1\n", ("a", *JOB), 2, "max_entries"),
        ("prompt = hunter2\n", ("a", *JOB), 2, "schedules.toml:1: not valid TOML"),
    ],
)
def test_a_refused_add_writes_nothing(cli, config, above, arguments, code, reason):
    config.write_text(above + OLD)
    said = cli("schedule", "add", *arguments, code=code).output
    assert reason in said and "hunter2" not in said
    assert config.read_text() == above + OLD


def test_yaml_is_not_edited(cli, add, project):
    text = "entries:\n  - {name: old, when: manual, command: ls}\n"
    (config := project / "schedsup.yaml").write_text(text)
    assert "not TOML" in add(*JOB, code=2).stderr
    assert "not TOML" in cli("schedule", "remove", "old", code=2).stderr
    assert config.read_text() == text and list(project.iterdir()) == [config]


def test_removing_takes_the_entrys_own_lines_and_no_others(cli, config):
    lines = [
        (1, '[[entries]]\nname = "a"\nprompt = """\n[[entries]]\nname = "b"\n"""\nargs = [nan]\n'),
        (1, "\n# About b\n"),
        (0, "  [[ 'entries' ]] # b\n  when = 'broken'\n"),
        (1, "# timeout = '1h'\n"),
        (0, "name = 'b'\nprompt = '''\n[[entries]]\n# text\n'''\n\n[entries.env]\nA = '1'\n"),
        (1, "\n[defaults]\nwhen = 'manual'\n"),
        (0, "[entries.kwargs]\nlist = [\n  [1],\n]\n"),
        (1, "\n# About c\n[[entries]]\nname = 'c'\n[entries.env]\nB = '2'"),
    ]
    config.write_text("".join(text for _, text in lines))
    assert json.loads(cli("schedule", "remove", "b", "--json").stdout) == {"removed": True}
    assert config.read_text() == "".join(text for kept, text in lines if kept)


def test_the_first_of_an_inline_list_is_removed_with_its_comma(cli, config):
    config.write_text(f'entries = [{{name = "a", env = {{A = "1"}}}}, {INLINE}] # two\n')
    cli("schedule", "remove", "a")
    assert config.read_text() == f"entries = [{INLINE}] # two\n"


@pytest.mark.parametrize("text", [OLD + OLD, OLD + '["\\u0065ntries".env]\nA = "1"\n'])
def test_a_removal_that_is_in_doubt_is_refused(cli, config, text):
    config.write_text(text)
    assert "by hand" in cli("schedule", "remove", "old", code=2).stderr
    assert config.read_text() == text


def test_what_an_editor_saves_during_an_add_is_kept(config):
    entry = {"name": "new", "when": "manual", "command": "true"}
    with pytest.raises(StoreError, match="changed meanwhile"):
        editing.add_entry(config, config, entry, lambda *_: config.write_text(OLD))
    assert config.read_text() == OLD


def test_a_resources_name_is_taken_until_it_is_removed(live):
    live.configure(sessions={"main": {"command": "cat"}})
    file = live.write("r.json", '{"sessionRef": "main", "cron": "0 0 1 1 *", "prompt": "Look."}')
    file.chmod(0o600)
    live.cli("schedule", "create", "r", "--file", file)
    assert "resource" in live.cli("schedule", "add", "r", *JOB, code=1).stderr
    live.cli("schedule", "remove", "r")
    assert "'r'" in live.cli("schedule", "remove", "r", code=1).stderr
    assert live.json("schedule", "add", "r", *JOB)["source"] == "config"


def test_racing_adds_all_land_and_a_name_goes_to_one(live):
    names = ["a", "b", "c", "d", "same", "same"]
    racers = [live.spawn(*SCHEDSUP, "schedule", "add", name, *JOB) for name in names]
    assert sorted(racer.wait() for racer in racers) == [0, 0, 0, 0, 0, 1]
    assert sorted(entry["name"] for entry in entries(live.config)) == names[:-1]


def test_a_crash_during_an_add_leaves_the_old_file_and_no_lock(live):
    live.config.write_text(OLD)
    crash = "import os, schedsup.cli as c; os.fsync = lambda _: os.kill(os.getpid(), 9); c.main()"
    crashed = live.spawn(sys.executable, "-c", crash, "schedule", "add", "a", *JOB)
    assert crashed.wait() == -signal.SIGKILL
    assert live.config.read_text() == OLD
    live.cli("schedule", "add", "b", *JOB)
    assert [entry["name"] for entry in entries(live.config)] == ["old", "b"]
    assert set(live.folder.iterdir()) == {live.config, live.state_dir}


def test_a_running_supervisor_has_each_edit_before_the_command_returns(live, cli):
    live.config.write_text(OLD)
    live.start()
    ours = ("-c", live.config)

    def served():
        return [
            each["name"] for each in json.loads(cli("schedule", "list", "--json", *ours).stdout)
        ]

    cli("schedule", "add", "new", "--when", "every 300d", "--command", "true", *ours)
    assert served() == ["new", "old"]
    assert live.ended("new")["state"] == "completed"
    cli("schedule", "remove", "old", *ours)
    assert served() == ["new"]

    other = live.folder / "other.toml"
    assert "runs the config" in cli("schedule", "add", "x", *JOB, "-c", other, code=1).stderr
    assert not other.exists()
