import os
import sys

import pytest

from schedsup.config import load_config
from schedsup.entries.text_files import digest

RUNS = 'command = "true"\n'


def test_there_are_alerts_only_with_a_url(entry):
    assert entry(RUNS + "notify_output = true").alerts is None
    above = '[defaults]\nnotify = "https://a.test/"\nping = "https://b.test/"'
    assert entry(RUNS + 'notify = []\nping = "none"', above).alerts is None


def test_alert_urls_are_filled_in_from_the_sessions_env_file(entry, tmp_path):
    (tmp_path / "e").write_text("KEY=k1\n")
    keys = 'session = "s"\nnotify = "https://a.test/${KEY}, json://b.test/?to=a,b"\n'
    keys += 'ping = "${PING}"\nnotify_on = "Success, missed"'
    alerts = entry(RUNS + keys, '[sessions.s]\nenv_file = "e"', PING="http://c.test/").alerts
    assert [url.text for url in alerts.notify] == ["https://a.test/k1", "json://b.test/?to=a,b"]
    assert (alerts.ping.text, alerts.on) == ("http://c.test/", {"success", "missed"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('notify = "hunter2"', "is not a URL"),
        ('notify = ["https://a.test", "nosuch://hunter2"]', "URL 2 is not one that Apprise"),
        ('notify = "tgram://hunter2"', "is not one that Apprise knows"),
        ('notify = "https://hunter2:x/"', "is not an http or https URL"),
        ('ping = "json://hunter2"', "is not an http or https URL"),
    ],
)
def test_a_bad_url_is_refused_and_not_shown(entry, refusal, caplog, keys, cause):
    message = str(refusal(entry, RUNS + keys))
    assert cause in message
    assert "hunter2" not in message + caplog.text


def test_only_other_schemes_need_apprise(entry, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert entry(RUNS + 'notify = "https://a.test/"').alerts
    assert "schedsup[apprise]" in str(refusal(entry, RUNS + 'notify = "json://missing.test"'))


def test_a_user_need_not_exist_here(entry):
    assert entry(RUNS + 'user = "elsewhere"').job.place.user == "elsewhere"
    assert entry(RUNS + 'session = "s"', "[sessions.s]\nuser = 1000").job.place.user == "1000"


def test_public_origin_is_an_origin_only(load, refusal):
    assert load("", SCHEDSUP_PUBLIC_ORIGIN="HTTPS://A.test:443/").server.public_origin == (
        "https://a.test"
    )
    assert "must be an origin" in str(refusal(load, "", SCHEDSUP_PUBLIC_ORIGIN="https://a.test/x"))


def test_a_failed_load_has_the_digests_of_all_that_it_tried(entry, refusal, tmp_path):
    (tmp_path / "big").write_bytes(b"x" * (2 << 20))
    files = refusal(entry, RUNS + 'prompt_file = "gone"\nenv_file = "big"').files
    assert {path.name for path in files} == {"schedules.toml", "gone", "big"}
    assert files == {path: digest(path) for path in files}
    assert [path.name for path in files if not files[path]] == ["gone"]
    assert refusal(load_config, tmp_path / "no.toml").files == {tmp_path / "no.toml": b""}


def test_a_pipe_has_no_digest(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert digest(tmp_path / "pipe") == b""


def test_an_entry_has_its_sessions_alerts_and_retries_unless_it_sets_its_own(entry, refusal):
    above = '[defaults]\nretries = 1\n[sessions.s]\nretries = 2\nnotify = "https://a.test/"'
    schedule = entry(RUNS + 'session = "s"', above)
    assert (schedule.rules.retries, schedule.alerts.notify[0].text) == (2, "https://a.test/")
    assert entry(RUNS + 'session = "s"\nnotify = "none"', above).alerts is None
    [problem] = refusal(entry, RUNS + 'session = "s"', above.replace("https://", "")).problems
    assert (problem.entry, problem.line) == ('session "s"', 5)
