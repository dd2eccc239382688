import re

import pytest

from schedsup.config import ConfigError, load_config
from schedsup_actors.model.definitions import Rules
from schedsup_actors.timing import parse_when

CLEAN = "FOO=\nBAR = 'a b '\n# schedsup: timeout=5m\n0 4 * * mon-fri echo 'a#b'\n@daily date +%F\n"


@pytest.fixture
def load(tmp_path):
    def load(text, system=False, **environ):
        (path := tmp_path / "crontab").write_bytes(text.encode())
        return load_config(path, {"TZ": "Europe/Paris", **environ}, system_crontab=system)

    return load


@pytest.fixture
def jobs(load):
    return lambda *args, **kwargs: list(load(*args, **kwargs).schedules.values())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("0 4 * * mon-fri ", "\t0\t4  *\t* MON-FRI\t"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \n\n  "),
        CLEAN.replace("# schedsup: timeout=5m", '#Schedsup:Timeout = "5m"'),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(jobs, text):
    assert jobs(text) == jobs(CLEAN)


@pytest.mark.parametrize(
    ("line", "when", "command"),
    [
        (r"0 4 * * * date +\%F \\% a\ ", "0 4 * * *", r"date +%F \\% a\ "),
        ("0 4 * * * 7z a  b # c", "0 4 * * *", "7z a  b # c"),
        ("0 4 * * * ls *", "0 4 * * *", "ls *"),
        ("-0 4 * * * /bin/x", "0 4 * * *", "/bin/x"),
        ("0 4 15W * ? 2090 A=b x", "0 4 15w * ? 2090", "A=b x"),
        ("*/5 0 4 * * Mon * x", "*/5 0 4 * * mon *", "x"),
        ("0 0 31 2 * x", "manual", "x"),
        ("@every 5m x", "every 5m", "x"),
        ("@EVERY 1H30M sleep 5", "every 1h30m", "sleep 5"),
        ("0 0 L-1 * * x", "0 0 l-1 * *", "x"),
        ("0 0 9 ? * MON#2 * x", "0 0 9 ? * mon#2 *", "x"),
        ("0 9 ? * 0-4 * x", "0 9 ? * 0-4 *", "x"),
        ("0 9 ? * 1-7 * x", "0 9 ? * 1-7 *", "x"),
        ("0 9 ? * 2 x", "0 9 ? * 2", "x"),
        ("0 0 9 * * 2 * x", "0 0 9 * * 2 *", "x"),
        ("0 4 * * * monitor x", "0 4 * * *", "monitor x"),
        ("0 4 * * * daemon nightly", "0 4 * * *", "daemon nightly"),
        ("0 4 * * * root -b macro.C", "0 4 * * *", "root -b macro.C"),
        ("@reboot A=b x", "@reboot", "A=b x"),
    ],
)
def test_a_line_is_split_into_its_time_and_command(jobs, line, when, command):
    (job,) = jobs(line)
    assert (job.when.text, job.job.runner.command) == (when, command)


def test_variables_apply_below_and_are_literal(jobs):
    text = '@daily a\nCRON_TZ=Asia/Tokyo\nSHELL=/bin/bash\nA="${B} #"\n@daily b\nCRON_TZ=\n@daily c'
    a, b, c = jobs(text)
    assert [job.timezone for job in (a, b, c)] == ["Europe/Paris", "Asia/Tokyo", "Europe/Paris"]
    assert (a.job.runner.shell, b.job.runner.shell) == ("/bin/sh", "/bin/bash")
    assert (a.job.place.env, dict(b.job.place.env)["A"]) == ((), "${B} #")


@pytest.mark.parametrize(
    "value",
    [
        "0 6 * * *",
        "0 0 12 * * ? *",
        "1 2 3 4 5 6 7 8 9",
        '"a 0 6 * * * b"',
        "a 3 of the big ones go",
    ],
)
def test_a_value_that_resembles_a_time_is_still_a_value(jobs, value):
    (job,) = jobs(f"A={value}\n@daily a")
    assert job.job.place.env == (("A", value.strip('"')),)


def test_a_program_on_the_lines_path_is_neither_a_user_nor_a_weekday(jobs, tmp_path):
    for name in ("root", "mon"):
        (tmp_path / name).touch(0o755)
    found = jobs(f"PATH={tmp_path}:/bin\n0 4 * * * root ls\n0 4 * * * mon ls")
    assert [job.job.runner.command for job in found] == ["root ls", "mon ls"]


def test_jobs_start_in_the_home_above_them(jobs, tmp_path):
    text = "@daily a\nHOME=/srv/app\n@daily b\n# schedsup: session=s\n@daily c\n"
    found = jobs(text + "# schedsup: cwd=/opt\n@daily d\nHOME=\n@daily e")
    here = str(tmp_path)
    assert [job.job.place.cwd for job in found] == [here, "/srv/app", "/srv/app", "/opt", here]


def test_an_interval_waits_for_its_first_period(jobs):
    found = jobs("@every 5m a\n# schedsup: session=s\n@every 5m b")
    assert [job.rules.first_run for job in found] == ["next", "next"]


def test_only_a_line_that_ends_with_the_operator_detaches(jobs):
    detach = ["a &", "a&", "a >f 2>&1 &", "a && b & # it's late", "a &#", "a#b $# '#' &", r"a \\&"]
    stay = ["a", "a &&", r"a \&", "a 2>&1", "a '&'", 'sh -c "a &"', "a # b &", "a & b", "a >&"]
    text = "".join(f"@daily {command}\n" for command in detach + stay)
    text += "# schedsup: session=s\n@daily b &\n# schedsup: timeout=1h\n@daily c &"
    assert [job.job.runner.command for job in jobs(text) if job.job.runner.detaches] == detach


def test_a_session_gives_an_entrys_defaults_and_leaves_the_place(jobs):
    plain, db = jobs("@daily a\nA=1\n# schedsup: session=db cwd=/srv\n@daily b")
    assert (plain.rules, plain.dst) == (Rules(overlap="skip", catch_up="skip"), "once")
    assert (db.session, db.rules) == ("db", Rules(overlap="queue-one", catch_up="once"))
    assert (db.job.place.cwd, db.job.place.env) == ("/srv", (("A", "1"),))


def test_keys_are_quoted_and_gathered_for_one_job(jobs):
    first, second = jobs(
        "KEY=k\n# schedsup: name=a precheck='test -d \"x y\"' notify=http://a.test/${KEY}\n"
        "# schedsup: notify=http://b.test/?a=b\n@daily a\n"
        "# schedsup: name=off\n#0 4 * * * off\n@daily b"
    )
    assert first.guards.precheck.command == 'test -d "x y"'
    assert [url.text for url in first.alerts.notify] == ["http://a.test/k", "http://b.test/?a=b"]
    assert (first.name, second.name[:2], second.alerts) == ("a", "b-", None)


def test_settings_are_not_variables_and_yield_to_the_environment(load):
    config = load("SCHEDSUP_MAX_RUNNING=3\nSCHEDSUP_DRAIN=1s\n@daily a", SCHEDSUP_DRAIN="2s")
    assert (config.limits.max_running, config.shutdown.drain_ms) == (3, 2000)
    assert [job.job.place.env for job in config.schedules.values()] == [()]


def test_names_outlast_other_lines_and_twins_are_numbered(load):
    (name,) = load("0 4 * * * /opt/backup.sh").schedules
    names = list(load("A=1\n@daily x\n" + "0 4 * * * /opt/backup.sh\n" * 2).schedules)
    assert names[1:] == [name, f"{name}-2"]


def test_names_are_those_of_earlier_releases(load):
    text = "0 4 * * MON /opt/backup.sh &\n@Daily date +\\%F\n0 9 ? * mon-fri 2090 sync"
    assert list(load(text).schedules) == ["backup.sh-8b9b3451", "date-d931a869", "sync-889ca9d1"]


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("mysqldump -phunter2", "mysqldump"),
        ("curl https://a.test/hunter2", "curl"),
        ("PASS='a hunter2 b' B=x/hunter2 pg_dump", "pg_dump"),
        ("PASS=$(echo hunter2 x) pg_dump", "job"),
        ("PASS=${A:- hunter2 } pg_dump", "job"),
        ("cd /app && /usr/bin/python3 bin/report.py hunter2", "report.py"),
        ("flock -n /tmp/a.lock $HOME/sync hunter2", "sync"),
    ],
)
def test_a_name_shows_only_the_program(jobs, command, program):
    assert re.fullmatch(rf"{program}-[0-9a-f]{{8}}", jobs(f"@daily {command}")[0].name)


def test_a_time_that_a_crontab_refuses_still_parses_as_a_stored_one():
    for text in ("0 0 9 ? * 2 *", "0 9 ? * 2-6 *", "0 0 12 * * ?"):
        assert parse_when(text, dialect="supercronic").text == text


def test_a_user_column_is_read_on_request(jobs):
    (job,) = jobs("0 4 * * * elsewhere a b", system=True)
    assert (job.job.place.user, job.job.runner.command) == ("elsewhere", "a b")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 4 * * PASS=hunter2 x", "is not a job"),
        ("\x1b[32m@daily x", "colour codes"),
        ("0 24 * * * x hunter2", "bad hour"),
        ("0 0 4 * * 1-9 x", "sixth field that is not a year"),
        ("0 0 4 * * 1-5 x", 'write "0 4 * * 1-5"'),
        ("0 0 6 * * MON x hunter2", 'write "0 6 * * mon"'),
        ("0 30 9 * * Friday x", 'write "30 9 * * friday"'),
        ("0 0 6 * * FRIL x", 'write "0 6 * * fril"'),
        ("0 0 12 * * ? x", 'write "0 12 * * *"'),
        ("0 0 12 ? * * x", 'write "0 12 * * *"'),
        ("0 30 9 * * * x", 'write "30 9 * * *"'),
        ("15 0 6 * * SAT,SUN x", 'write "15 0 6 * * sat,sun *"'),
        ("0 0 9 ? * 2 * x", '"0 9 * * mon" for their meaning, or "0 9 * * tue"'),
        ("0 0 9 ? * 2 x", '"0 9 * * mon" for their meaning, or "0 9 * * tue"'),
        ("0 9 ? * 2-6 * x", '"0 9 * * mon-fri" for their meaning, or "0 9 * * tue-sat"'),
        ("0 9 ? * 1,7 2090 x", '"0 0 9 * * sun,sat 2090" for their meaning'),
        ("0 9 ? * 6#3 * x", '"0 9 * * fri#3" for their meaning, or "0 9 * * sat#3"'),
        ("0 9 ? * 6L * x", '"0 9 * * fril" for their meaning, or "0 9 * * satl"'),
        ("0 9 ? * 2/2 * x", '"0 9 * * mon-sat/2" for their meaning, or "0 9 * * tue-sun/2"'),
        ("TZ=Europe/Berlin 0 6 * * * x hunter2", "a line of its own"),
        ("CRON_TZ=Europe/Berlin\t0 6 1 1 1 x", "a line of its own"),
        ('A="hunter2 b" B=c @daily echo "x"', "a line of its own"),
        ("MAILTO= */5 * * * * x", "a line of its own"),
        ("TZ=UTC 0 24 * * * x", "a line of its own"),
        ("0 4 * * * root x hunter2", "--system-crontab"),
        ("@daily daemon cd / && x", "--system-crontab"),
        ("@daily daemon /bin/sh x", "--system-crontab"),
        ("@daily daemon A=hunter2 x", "--system-crontab"),
        ("H * * * * x", "jitter"),
        ("0 H(0-7) * * * x", "jitter"),
        ("0 1~5 * * * x", "jitter"),
        ("@every 1M x", "@monthly"),
        ("@every hunter2", "@every 90s"),
        ("@every 1h 30m x", "as one word"),
        ("0 4 * * 1 - 5 x", "where its time should end"),
        ("0 4 * * *", "has no command"),
        ("@dayly x", "unknown macro"),
        ("export A=hunter2", "leave out `export`"),
        ("CRON_TZ=Mars/Base", "CRON_TZ"),
        ("SCHEDSUP_MAX_RUNING=1", "did you mean SCHEDSUP_MAX_RUNNING"),
        ("SCHEDSUP_MAX_RUNNING=x", "whole number"),
        ("# schedsup: timout=1m\n@daily x", 'did you mean "timeout"'),
        ("# schedsup: comand=ls\n@daily x", "the keys here are allowlist, "),
        ("# schedsup: prompt='hunter2\n@daily x", "is not key=value"),
        ("# schedsup: when=@hourly\n@daily x", "cannot be set here"),
        ("# schedsup: name=a", "has no job below it"),
        ('[[entries]]\nprompt = "hunter2"', "looks like TOML"),
        ("entries:\n  - prompt: hunter2", "looks like YAML"),
    ],
)
def test_a_fault_is_given_its_line_and_no_secret(load, text, cause):
    with pytest.raises(ConfigError) as caught:
        load("# first\n" + text)
    (problem,) = caught.value.problems
    assert (problem.line, cause in str(problem), "hunter2" in str(problem)) == (2, True, False)


def test_lines_share_their_variables(jobs):
    text = "".join(f"V{n}=x\n" for n in range(2000))
    found = jobs(text + "".join(f"@daily job {n}\n" for n in range(2000)))
    assert len({id(job.job.place.env) for job in found}) == 1


def test_endless_copies_of_the_variables_are_refused(load):
    with pytest.raises(ConfigError, match="too many variables"):
        load("".join(f"V{n}=x\n@daily job\n" for n in range(20_000)))
