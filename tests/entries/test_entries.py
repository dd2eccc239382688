import pickle

import pytest

from schedsup_actors.model.definitions import Limits, Rules, Shutdown
from schedsup_actors.model.jobs import Command, Place, Secret, Url

RUN = 'command = "true"\n'
PROMPT = RUN + 'prompt = "Hello"\n'
SESSION = '[sessions.db]\ncommand = "cat"\n'


def test_an_entry_without_a_prompt_defaults_to_what_cron_does(entry, tmp_path):
    job = entry(RUN)
    assert job.rules == Rules("skip", "once", None, "next", 0, 300_000, 0)
    assert (job.dst, job.timezone, job.session) == ("once", "Europe/Paris", None)
    assert (job.job.timeout_ms, job.job.place) == (None, Place(str(tmp_path)))


def test_an_entry_with_a_prompt_defaults_to_what_agent_schedulers_do(entry):
    job = entry(PROMPT)
    assert job.rules == Rules("queue-one", "once", None, "now", 0, 300_000, 0)
    assert (job.dst, job.job.timeout_ms, job.job.mode) == ("literal", 3_600_000, "read-only")


@pytest.mark.parametrize(
    ("keys", "when", "first_run"),
    [
        (RUN, "every 1h", "now"),
        (RUN + 'first_run = "next"', "every 1h", "next"),
        (RUN + 'first_run = " NOW"', "@daily", "now"),
        (PROMPT + 'mode = "auto"', "every 1h", "next"),
        (PROMPT, "at 2030-01-01 09:00", "next"),
        (PROMPT + 'first_run = "now"', "manual", "next"),
    ],
)
def test_first_run_depends_on_the_prompt_its_mode_and_the_form(entry, keys, when, first_run):
    assert entry(keys, when=when).rules.first_run == first_run


def test_max_delay_allows_for_the_jitter(entry):
    assert entry(RUN + 'jitter = "10m"').rules.max_delay_ms == 900_000


def test_an_entry_in_a_shared_session_queues_and_may_bring_its_own_command(entry):
    job = entry(RUN + 'session = "db"', SESSION + 'id = "old"\ncwd = "/srv"')
    assert (job.lane, job.rules.overlap) == ("old", "queue-one")
    assert (job.job.runner, job.job.place.cwd) == (Command("true"), "/srv")


def test_a_per_schedule_session_gives_each_entry_its_own_lane(entry):
    job = entry('session = "db"', SESSION + "per_schedule = true")
    assert (job.lane, job.rules.overlap, job.job.runner) == ("/job", "skip", Command("cat"))


def test_an_entry_wins_over_its_session_and_that_over_the_defaults(entry):
    above = f'[defaults]\ntimeout = "1s"\nmodel = "a"\nthinking = "low"\n{SESSION}'
    job = entry('session = "db"\ntimeout = "none"', above + 'timeout = "2s"\nmodel = "b"').job
    assert (job.timeout_ms, job.model, job.thinking) == (None, "b", "low")


def test_defaults_apply_only_where_they_make_sense(entry):
    above = '[defaults]\npython = "a:b"\nargs = [1]\nheaders = { A = "${UNSET}" }'
    assert entry(RUN, above).job.runner == Command("true")
    assert pickle.loads(entry("kwargs = { x = 2 }", above).job.runner.arguments) == ((1,), {"x": 2})


def test_an_entry_cannot_ask_for_more_than_its_session_allows(entry, refusal):
    (problem,) = refusal(entry, 'session = "db"\nmode = "auto"', SESSION).problems
    assert problem.field == "mode"
    assert 'mode = "auto" in [sessions.db]' in problem.fix
    assert entry('session = "db"', SESSION + 'mode = "yolo"').job.mode == "read-only"
    assert entry('session = "db"', '[defaults]\nmode = "yolo"\n' + SESSION).job.mode == "read-only"


def test_a_function_is_importable_from_the_configs_folder(entry, tmp_path):
    runner = entry('python = "jobs.mail:send"').job.runner
    assert (runner.target, runner.arguments) == ("jobs.mail:send", b"")
    assert runner.path == (str(tmp_path),)


def test_variables_are_filled_into_env_url_and_headers_only(entry, tmp_path):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbf# keys\r\nexport KEY='k${1}'\r\nEMPTY=\r\n")
    keys = """url = "https://${HOST}/x"\nheaders = { key = "${KEY}" }\nenv_file = ".env"
        env = { A = "${HOST} $${HOST} $HOST", PORT = 80 }\nprompt = "${HOST}" """
    job = entry(keys, '[defaults]\nheaders = { Key = "old" }', HOST="a.test", KEY="outer").job
    headers = (("key", Secret("k${1}")),)
    assert job.runner == Url(Secret("https://a.test/x"), headers, host_is_secret=True)
    assert dict(job.place.env) == {
        "A": "a.test ${HOST} $HOST",
        "EMPTY": "",
        "KEY": "k${1}",
        "PORT": "80",
    }
    assert job.prompt == Secret("${HOST}")
    assert entry('command = "echo ${UNSET}"').job.runner == Command("echo ${UNSET}")


def test_settings_come_from_the_file_and_the_environment_wins(load):
    config = load(
        '[limits]\nmax_running = 3\noutput_per_run = "1.5 KiB"\n[shutdown]\ndrain = "30s"',
        SCHEDSUP_MAX_RUNNING="7",
        SCHEDSUP_OUTPUT_TOTAL="2GB",
        SCHEDSUP_KILL_AFTER="1s",
    )
    assert config.limits == Limits(7, output_run_bytes=1536, output_total_bytes=2 * 10**9)
    assert config.shutdown == Shutdown(30_000, 1000)


@pytest.mark.parametrize(("tz", "zone"), [("", "UTC"), (":Asia/Tokyo", "Asia/Tokyo")])
def test_the_hosts_zone_comes_from_tz(entry, tz, zone):
    assert entry(RUN, TZ=tz).timezone == zone


def test_an_unusable_tz_matters_only_to_entries_that_need_it(entry, refusal):
    assert "host's time zone" in str(refusal(entry, RUN, TZ="CET-1CEST"))
    assert entry(RUN + 'timezone = "UTC"', TZ="CET-1CEST").timezone == "UTC"


@pytest.mark.parametrize(
    ("keys", "field", "words"),
    [
        ("", None, "nothing to run"),
        ('prompt = "Hello"', None, 'add agent = "claude"'),
        (RUN + 'url = "http://a.test"', "url", "keep one of command, url"),
        (RUN + "timeout = 30", "timeout", "give it a unit"),
        (RUN + 'timeout = "0s"', "timeout", "longer than 0s"),
        (RUN + "catch_up = 25", "catch_up", "1 to 24"),
        (RUN + "retries = true", "retries", "whole number"),
        (RUN + 'overlap = "queue_one"', "overlap", '"queue-one"?'),
        (RUN + 'timezone = "Europe/Londn"', "timezone", "Europe/London"),
        (RUN + "args = [1]", "args", "only to a python runner"),
        (RUN + 'env = { A = "${UNSET}" }', "env", "${UNSET} is not set"),
        (RUN + 'env = { A = "${B:-c}" }', "env", "literal"),
        (RUN + 'env = { A = "\\u0000" }', "env", "NUL"),
        (RUN + 'prompt_file = "gone.md"', "prompt_file", "gone.md cannot be read"),
        (RUN + 'prompt_file = "/dev/zero"', "prompt_file", "larger than 1 MiB"),
        pytest.param(RUN + f'prompt = "{"é" * 600_000}"', "prompt", "1 MiB", id="large"),
        ('command = ["a", "\\u0000"]', "command", "NUL"),
        ("command = []", "command", "names no program"),
        ('comand = "true"', "comand", '"command"?'),
        ('python = "jobs.send"', "python", "module:function"),
        ('url = "ftp://a.test"', "url", "http or https"),
        ('url = "http://a.test"\nheaders = { A = "b\\nc" }', "headers", "line break"),
        ('session = "dbs"', "session", '"db"?'),
        ('session = "db"\ncwd = "/"', "cwd", "move it to [sessions.db]"),
    ],
)
def test_a_fault_is_reported_once_with_its_field_and_fix(entry, refusal, keys, field, words):
    (problem,) = refusal(entry, keys, SESSION).problems
    assert (problem.entry, problem.field) == ('entry "job"', field)
    assert words in str(problem)
