"""Each installer, against a fake of its program. The PATH holds nothing but the fakes."""

import os
import platform
import plistlib
import re
import shlex
import shutil
import sys
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from live import SCHEDSUP, until
from schedsup.cli import main
from schedsup.host import schtasks
from schedsup.host.tick import Tick, label_of

SYSTEMS = {"crontab": "Linux", "launchd": "Darwin", "schtasks": "Windows"}
AWKWARD = 'it\'s 100% "a&b" <$HOME> #\N{ROCKET}'
CONFIG = '[[entries]]\nname = "job"\nwhen = "every 300d"\ncommand = "only-here"\n'
THEIRS = b"MAILTO=me\r\n# caf\xe9\n\n0 4 * * *\tbackup  # schedsup-000000000000\n"

each_scheduler = pytest.mark.parametrize("scheduler", SYSTEMS)


class Host:
    def __init__(self, root):
        self.home, self.bin = root / "my home", root / "100% bin"
        self.registered = self.home / "registered"
        self.table = self.registered / "table"
        self.registered.mkdir(parents=True)
        self.bin.mkdir()
        fake = shlex.join(
            [sys.executable, "-IS", str(Path(__file__).with_name("fake_scheduler.py"))]
        )
        for name in ("crontab", "launchctl", "schtasks"):
            self.program(name, f'exec {fake} {name} "$@"')
        self.program("only-here", 'echo "$TZ $PATH" > ran')
        self.environment = {"HOME": str(self.home), "PATH": str(self.bin), "TZ": "Asia/Tokyo"}

    def program(self, name, line):
        (self.bin / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.bin / name).chmod(0o755)

    def project(self, name="shop"):
        (folder := self.home / name).mkdir()
        (folder / "schedules.toml").write_text(CONFIG)
        return folder / "schedules.toml"

    def cli(self, command, config, *flags, code=0, **env):
        arguments = [command, "-c", str(config), *flags]
        result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def labels(self):
        if self.table.exists():
            return sorted(re.findall(r"# (schedsup-\w+)\n", self.table.read_text()))
        return sorted(path.name for path in self.registered.iterdir())


@pytest.fixture
def scheduler():
    return "crontab"


@pytest.fixture
def host(tmp_path, monkeypatch, scheduler):
    host = Host(tmp_path)
    monkeypatch.setattr("schedsup.host.launchd._BOOTSTRAP_PAUSES_S", (0, 0))
    for name in [name for name in os.environ if name.startswith("SCHEDSUP_")]:
        monkeypatch.delenv(name)
    for name, value in host.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(platform, "system", lambda: SYSTEMS[scheduler])
    return host


def as_cron_starts(entry):
    """Vixie cron takes 999 bytes of command, up to a bare %, and drops the \\ of \\% and \\\\."""
    (line,) = entry.splitlines()
    *times, command = line.split(None, 5)
    assert times == [b"*"] * 5
    command = re.match(rb"(?:\\.|[^%])*", command[:999])[0]
    return ["/bin/sh", "-c", os.fsdecode(re.sub(rb"\\([%\\])", rb"\1", command))], {}


def as_launchd_starts(entry):
    agent = plistlib.loads(entry)
    assert (agent["StartCalendarInterval"], agent["AbandonProcessGroup"]) == ({}, True)
    return agent["ProgramArguments"], agent["EnvironmentVariables"]


def as_windows_starts(entry):
    action = ElementTree.fromstring(entry).find("{*}Actions/{*}Exec")
    return shlex.split(" ".join(part.text for part in action)), {}


def fire(host, live, scheduler):
    starts = {"crontab": as_cron_starts, "launchd": as_launchd_starts}
    (entry,) = host.registered.iterdir()
    argv, variables = starts.get(scheduler, as_windows_starts)(entry.read_bytes())
    bare = {"HOME": host.home, "PATH": "/usr/bin:/bin", **variables}
    bare["LIVE_TEST_MARK"] = live.environment["LIVE_TEST_MARK"]
    return live.spawn("/usr/bin/env", "-i", *(f"{k}={v}" for k, v in bare.items()), *argv, cwd="/")


@pytest.mark.parametrize(
    ("scheduler", "folder", "more_path"),
    [
        *((scheduler, AWKWARD, "") for scheduler in SYSTEMS),
        ("crontab", "back\\\\slash\\%\nnewline", ""),
        ("crontab", AWKWARD, ":/nowhere" * 200),
    ],
    ids=[*SYSTEMS, "backslashes", "long-path"],
)
def test_the_entry_fires_a_job_that_only_the_install_time_path_has(
    host, live, scheduler, folder, more_path
):
    config, path = host.project(folder), f"{host.bin}{more_path}"
    host.cli("install-tick", config, PATH=path)
    started = fire(host, live, scheduler)
    assert (started.wait(), started.stdout, started.stderr) == (0, "", "")
    until(lambda: not live.processes())
    assert (config.parent / "ran").read_text() == f"Asia/Tokyo {path}\n"
    assert "job" in (config.parent / ".schedsup" / "tick.log").read_text()


@pytest.mark.parametrize("scheduler", ["launchd"])
def test_launchds_job_has_ended_while_a_long_run_goes_on(host, live, scheduler):
    config = host.project()
    host.program("only-here", "echo > ran; exec /bin/sleep 600")
    host.cli("install-tick", config)
    assert fire(host, live, scheduler).wait() == 0
    until((config.parent / "ran").exists)


@each_scheduler
def test_each_project_has_one_entry_however_it_is_reached(host):
    shop, blog = host.project(), host.project("blog")
    (link := host.home / "link").symlink_to(shop.parent)
    host.cli("install-tick", shop, PATH=f"{host.bin}{':/nowhere' * 200}")
    for config in (blog, blog, link / shop.name):
        host.cli("install-tick", config)
    assert host.labels() == sorted([label_of(shop), label_of(blog)])

    shutil.rmtree(shop.parent)
    assert "Removed" in host.cli("uninstall-tick", shop).stdout
    assert "No tick" in host.cli("uninstall-tick", shop).stdout
    assert host.labels() == [label_of(blog)]
    assert not list(host.home.rglob(f"{label_of(shop)}*"))


@pytest.mark.parametrize("scheduler", ["launchd"])
def test_on_macos_a_project_in_a_closed_folder_gets_a_warning(host):
    (host.home / "Documents").mkdir()
    closed = host.project("Documents/shop")
    (link := host.home / "link").symlink_to(closed.parent)
    for config, *flags in ([closed], [link / closed.name, "--print", "--scheduler", "crontab"]):
        warning = host.cli("install-tick", config, *flags).stderr
        assert f"in {host.home / 'Documents'}." in warning
        assert "Full Disk Access" in warning
    assert host.cli("install-tick", host.project("Documents-old")).stderr == ""


def test_a_label_is_the_same_in_every_process():
    assert label_of(Path("/shop/schedules.toml")) == "schedsup-8f3860cbb97b"


@each_scheduler
def test_print_shows_the_entry_and_changes_nothing(host):
    config = host.project()
    before = set(host.home.rglob("*"))
    shown = host.cli("install-tick", config, "--print").stdout
    assert set(host.home.rglob("*")) == before
    host.cli("install-tick", config)
    (entry,) = host.registered.iterdir()
    assert entry.read_text("utf-16" if "UTF-16" in shown else "utf-8") == shown


def test_other_crontab_lines_are_kept_byte_for_byte(host):
    config = host.project()
    host.table.write_bytes(THEIRS.rstrip())
    host.cli("install-tick", config)
    host.table.write_bytes(table := host.table.read_bytes() + b"@daily later\n")
    host.cli("install-tick", config)
    assert host.table.read_bytes() == table
    host.cli("uninstall-tick", config)
    assert host.table.read_bytes() == THEIRS + b"@daily later\n"


@pytest.mark.parametrize("command", ["install-tick", "uninstall-tick"])
def test_a_crontab_that_cannot_be_listed_is_not_overwritten(host, command):
    host.table.write_bytes(THEIRS)
    (host.home / "refuses").write_text("-l")
    assert "Permission denied" in host.cli(command, host.project(), code=1).stderr
    assert host.table.read_bytes() == THEIRS


@pytest.mark.parametrize(
    ("scheduler", "step"), [("crontab", "-"), ("launchd", "bootstrap"), ("schtasks", "/Create")]
)
def test_the_hosts_refusal_is_passed_on(host, step):
    (host.home / "refuses").write_text(step)
    assert "Permission denied" in host.cli("install-tick", host.project(), code=1).stderr


def test_a_host_without_cron_is_told_what_to_do(host):
    (host.bin / "crontab").unlink()
    assert "schedsup run" in host.cli("install-tick", host.project(), code=1).stderr


def test_a_config_that_needs_the_shells_variables_is_refused(host):
    (config := host.project()).write_text(CONFIG + 'env = { KEY = "${KEY}" }\n')
    assert "env_file" in host.cli("install-tick", config, code=2, KEY="secret").stderr
    assert host.labels() == []


def test_projects_that_install_at_once_keep_each_others_lines(host, live):
    configs = [host.project(name) for name in "abcd"]
    install = (*SCHEDSUP, "install-tick", "--scheduler", "crontab", "-c")
    racers = [live.spawn(*install, config, env=host.environment) for config in configs]
    assert [racer.wait() for racer in racers] == [0] * 4
    assert host.labels() == sorted(map(label_of, configs))


def test_a_windows_task_is_short_has_no_window_and_is_never_held_back():
    argv = (r"C:\R&D\python.exe", "--config", "C:\\%TEMP%\\" + "long " * 100)
    tick = Tick("schedsup-0", argv, {"PATH": "C:\\bin;" * 100}, PureWindowsPath(r"C:\Users\A B"))
    task = ElementTree.fromstring(schtasks.render(tick).text.encode("utf-16"))
    assert {node.tag.split("}")[1]: node.text for node in task.iter() if len(node) == 0} == {
        "Interval": "PT1M",
        "StartBoundary": "2020-01-01T00:00:00Z",
        "MultipleInstancesPolicy": "Parallel",
        "DisallowStartIfOnBatteries": "false",
        "StopIfGoingOnBatteries": "false",
        "ExecutionTimeLimit": "PT0S",
        "Command": r'"C:\R&D\pythonw.exe"',
        "Arguments": r'-I "C:\Users\A B\schedsup-0.pyw"',
    }


def test_a_tick_is_told_of_the_user_column(host):
    (config := host.home / "jobs").write_text("@daily root true\n")
    assert (
        "--system-crontab" in host.cli("install-tick", config, "--system-crontab", "--print").stdout
    )
    config.write_text("@daily true\n")
    assert "--system-crontab" not in host.cli("install-tick", config, "--print").stdout


def test_an_entry_that_an_installed_tick_could_not_read_is_not_added(host):
    config = host.project()

    def add():
        entry = ["b", "--when", "@daily", "--command", "true", "--env", "A=${ONLY_IN_SHELL}"]
        arguments = ["schedule", "add", *entry, "-c", str(config)]
        return CliRunner().invoke(main, arguments, env={"ONLY_IN_SHELL": "1"})

    host.cli("install-tick", config)
    assert "put it in an env_file" in add().stderr
    assert config.read_text() == CONFIG
    host.cli("uninstall-tick", config)
    assert add().exit_code == 0
