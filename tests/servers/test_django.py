"""The Django app, in the example project."""

import json
import shlex
import signal
import sys
import textwrap
from urllib.parse import urlsplit

import psycopg
import pytest

from live import ask, until
from web_servers import copy_example, serving

PURGE = "reminders.jobs.purge"


class Site:
    def __init__(self, live):
        self.live = live
        copy_example(live, "django_project")

    def append(self, name, text):
        with (self.live.folder / name).open("a") as file:
            file.write(textwrap.dedent(text))

    def spawn(self, *arguments):
        """From another folder, as a service manager would."""
        manage = self.live.folder / "manage.py"
        return self.live.spawn(sys.executable, manage, *arguments, cwd=self.live.folder.parent)

    def manage(self, *arguments, code=0):
        process = self.spawn(*arguments)
        assert process.wait() == code, process.stdout + process.stderr
        return process

    def start(self):
        supervisor = self.spawn("schedsup", "run")
        supervisor.expect("ready")
        return supervisor


@pytest.fixture
def site(live):
    live.environment = {k: v for k, v in live.environment.items() if not k.startswith("PG")}
    return Site(live)


@pytest.fixture
def database(site, database_url):
    url = urlsplit(database_url)
    site.live.environment |= {
        "PGHOST": url.hostname,
        "PGPORT": str(url.port),
        "PGUSER": url.username,
        "PGPASSWORD": url.password,
        "PGDATABASE": url.path[1:],
    }
    site.manage("migrate")
    assert not site.live.state_dir.exists()  # no other command starts a scheduler
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection


def test_views_add_jobs_that_use_the_orm_whether_or_not_the_scheduler_is_up(site, live, database):
    def add(text):
        assert web.post("/reminders", data={"text": text, "seconds": 1}).status_code == 201

    def sent():
        query = "SELECT count(sent_at) FROM reminders_reminder"
        return database.execute(query).fetchone()[0]

    with serving(live, "gunicorn", "mysite.wsgi", "--workers=2", "--preload") as (server, web):
        add("before")
        supervisor = site.start()
        for number in range(5):
            add(f"during {number}")
        until(lambda: sent() == 6)
        server.stop()
    supervisor.stop()
    runs = json.loads(site.manage("schedsup", "history", "remind:*", "--json").stdout)
    assert [run["state"] for run in runs] == ["completed"] * 6


def test_jobs_survive_a_dropped_connection(site, live, database):
    site.append("mysite/settings.py", 'SCHEDSUP["limits"] = {"max_python_workers": 1}')
    site.append(
        "reminders/jobs.py",
        """
        @job("every 1s", name="sync")
        def count():
            Reminder.objects.count()

        @job("every 1s", name="async")
        async def acount():
            await Reminder.objects.acount()
        """,
    )
    supervisor = site.start()
    live.ended("sync"), live.ended("async")
    # Between runs: one that lost its connection half way would rightly fail.
    (worker,) = supervisor.workers("python")
    for name in ("sync", "async"):
        ask(live.state_dir, "control", name, "disable")
    until(lambda: not live.history(state="running") and not live.history(state="queued"))
    dropped = database.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    assert dropped.fetchall() == [(True,), (True,)]  # the worker's own, and its ORM thread's
    for name in ("sync", "async"):
        before = len(live.history(name, disposition="admitted"))
        ask(live.state_dir, "control", name, "enable")
        assert live.ended(name, before + 1)["state"] == "completed"
    assert worker.is_running()


def test_the_command_line_knows_the_jobs_with_no_scheduler(site, live):
    site.append("mysite/settings.py", 'SCHEDSUP["state_dir"] = BASE_DIR / "var"')
    site.manage("migrate")
    (checked,) = json.loads(site.manage("schedsup", "check", "--json").stdout)["schedules"]
    assert (checked["name"], checked["timezone"]) == (PURGE, "Europe/London")
    site.manage("schedsup", "tick", "--settings", "mysite.settings", "--now", "2020-01-01T02:00Z")
    site.manage("schedsup", "tick", "--now", "2020-01-01T03:00Z")
    assert "purged 0" in site.manage("schedsup", "logs", PURGE).stdout
    assert (live.folder / "var" / "journal.db").exists()
    add = ("schedsup", "schedule", "add", "x", "--when", "@daily", "--command", "true")
    assert "give --stored" in site.manage(*add, code=2).stderr


def test_an_installed_tick_goes_through_manage_py(site, live):
    line = site.manage("schedsup", "install-tick", "--print", "--scheduler", "crontab").stdout
    words = shlex.split(line, comments=True)
    assert "DJANGO_SETTINGS_MODULE=mysite.settings" in words
    start = words.index(sys.executable)
    assert live.spawn(*words[start : words.index("--log")], cwd="/").wait() == 0
    assert (live.state_dir / "journal.db").exists()


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("reminders/jobs.py", "import nowhere", ['jobs.py", line', "No module named 'nowhere'"]),
        (
            "reminders/jobs.py",
            'job("@daily", timout="1m")(send)',
            ["reminders.jobs.send", "timeout"],
        ),
        ("mysite/settings.py", 'SCHEDSUP["limit"] = {}', ["limit", "limits"]),
    ],
    ids=["import", "key", "setting"],
)
def test_a_fault_stops_the_start(site, file, text, expected):
    site.append(file, text)
    said = site.manage("schedsup", "run", code=2).stderr
    assert all(part in said for part in expected), said


def test_a_reload_reads_the_jobs_again_and_keeps_them_if_they_are_broken(site, live):
    supervisor = site.start()
    site.append(
        "reminders/jobs.py",
        """
        print("noise")

        @job("every 300d", name="new")
        def new():
            pass
        """,
    )
    supervisor.send(signal.SIGHUP)
    supervisor.expect("config.reloaded", added=1)
    assert live.ended("new")["state"] == "completed"
    site.append("reminders/jobs.py", "1 / 0")
    supervisor.send(signal.SIGHUP)
    assert "ZeroDivisionError" in supervisor.expect("config.rejected")["error"]
    assert [each.name for each in ask(live.state_dir, "timetable", 10)] == ["new", PURGE]
