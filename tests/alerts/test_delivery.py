"""Alerts, to a real server."""

import json
import sys

import pytest

from live import every_second, once, until
from schedsup import FileScheduleStore


def test_a_tick_tells_of_a_failure_and_pings_before_it_exits(live, hook):
    keys = {"notify": [hook.url], "ping": hook.url + "/ping?k=v", "prompt": "whispered"}
    live.configure(once("job", command="cat; exit 3", **keys))
    live.cli("tick")

    [message] = [body for _, body in hook.heard if body]
    assert (message["event"], message["schedule"], message["exit_code"]) == ("failure", "job", 3)
    assert "exit code 3" in message["text"]
    assert "whispered" not in json.dumps(message)
    pings = [path for path, body in hook.heard if not body]
    assert pings == ["/s3cret/ping/start?k=v", "/s3cret/ping/fail?k=v"]


def test_a_failed_delivery_is_retried_across_a_crash_and_the_run_is_not(live, hook):
    hook.status = 503
    keys = {"notify": [hook.url], "notify_on": ["success"], "notify_output": True}
    first = live.run(once("job", command="echo answer | tee -a ran", **keys))
    first.expect("notify.retrying", error="http_503")
    first.kill()
    assert "a notification failed" in live.cli("history").stdout
    hook.status = 200

    second = live.start()
    second.expect("notify.delivered")

    assert hook.heard[-1][1]["output"] == "answer\n"
    [record] = live.json("history")
    [delivery] = record["deliveries"]
    assert (record["state"], delivery["fate"]) == ("completed", "delivered")
    assert delivery["attempts"] >= 2
    assert live.lines("ran") == ["answer"]
    assert "s3cret" not in first.stdout + first.stderr + second.stdout + json.dumps(record)


def test_a_refusal_is_final(live, hook):
    hook.status = 404
    live.run(once("job", command="false", notify=[hook.url])).expect("notify.abandoned", attempts=1)


def test_a_url_that_hangs_delays_no_run(live, hook):
    hook.answering.clear()
    live.run(every_second("job", command="true", ping=hook.url))
    live.ended("job", nth=3)
    assert len(hook.heard) == 1


def test_another_scheme_goes_through_apprise(live, hook):
    url = hook.url.replace("http:", "json:")
    live.run(once("job", command="false", notify=[url])).expect("notify.delivered")
    [(_, message)] = hook.heard
    assert (message["title"], message["type"]) == ("schedsup: job", "failure")


def test_a_program_that_logs_everything_is_not_shown_the_url(live, hook):
    live.configure(once("job", command="false", notify=[hook.url, "json" + hook.url[4:]]))
    program = (
        "import logging, time, schedsup; logging.basicConfig(level=logging.DEBUG)\n"
        "with schedsup.BackgroundScheduler('schedules.toml'): time.sleep(600)"
    )
    process = live.spawn(sys.executable, "-c", program)
    until(lambda: process.stderr.count("notify.delivered") == 2)
    assert "s3cret" not in process.stderr


@pytest.mark.parametrize("place", ["defaults", "session"])
def test_a_resource_has_its_sessions_retries_and_alerts(live, hook, place):
    keys = {"defaults": {"ping": hook.url}, "session": {"command": "exit 3"}}
    keys[place] |= {"retries": 1, "notify": hook.url}
    live.configure(defaults=keys["defaults"], sessions={"main": keys["session"]})
    resource = {"scheduleId": "r", "sessionRef": "main", "cron": "0 0 1 1 *", "prompt": "Go."}
    FileScheduleStore(live.state_dir).create(resource)
    live.cli("schedule", "run", "r", code=1)

    [(_, message)] = hook.heard
    assert (message["event"], message["schedule"], message["attempts"]) == ("failure", "r", 2)
