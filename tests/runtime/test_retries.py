"""Waits between attempts, with real processes that are killed or leave."""

from live import is_alive, once, until

# It fails the first time, and says which time it is.
FLAKY = "echo $SCHEDSUP_TICKET >> tries; n=$(wc -l < tries); echo try $n; [ $n -gt 1 ]"


def test_a_kill_in_a_wait_and_in_an_attempt_repeats_each_under_its_ticket(live):
    hangs = "echo $$ >> pids; [ $(wc -l < pids) -gt 1 ] || exec sleep 600"
    first = live.run(
        once("flaky", command=FLAKY, retries=1, retry_delay="3s"),
        once("hangs", command=hangs, retry_on=["indeterminate"]),
    )
    waiting, pid = first.expect("run.retrying", schedule="flaky"), live.pid_in("pids")
    first.kill()
    assert live.history("flaky")[0]["retry_at"] == waiting["retry_at"]
    live.start()
    until(lambda: len(live.lines("pids")) == 2)
    assert not is_alive(pid)
    for name in ("flaky", "hangs"):
        assert {"state": "completed", "attempts": 2}.items() <= live.ended(name).items()
    assert live.lines("tries") == [waiting["ticket"]] * 2
    assert live.cli("logs", "flaky").stdout == "try 1\ntry 2\n"


def test_a_tick_leaves_a_long_wait_for_commands_to_see_and_cancel(live):
    live.configure(once("flaky", command=FLAKY, retries=1, retry_delay="1h"))
    live.cli("tick")
    status = live.json("status")
    assert (status["running"], status["queued"]) == (0, 1)
    assert "waiting to retry" in live.cli("history").stdout
    assert live.json("cancel", "flaky")["error_code"] == "cancelled"
    assert len(live.lines("tries")) == 1


def test_a_manual_run_is_followed_through_its_wait(live):
    live.configure(once("flaky", command=FLAKY, retries=1, retry_delay="1s", first_run="next"))
    assert live.cli("schedule", "run", "flaky").stdout == "try 1\ntry 2\n"
