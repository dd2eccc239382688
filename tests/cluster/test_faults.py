"""Three real replicas are killed, frozen, cut off and rolled, and their jobs' notes audited."""

import shutil
import signal
import time

import pytest

pytest.importorskip("psycopg")

from fleet import LONG, QUICK, mixed_entries
from live import SCHEDSUP, every_second, having, is_alive, once, until

LEFT = {"command1", "python1"}  # they share the long run's session
NAMES = {entry["name"] for entry in mixed_entries()}


def test_replicas_split_the_work_and_join_and_leave_without_a_miss(fleet):
    fleet.configure(*({**entry, "when": "every 3s"} for entry in mixed_entries()))
    [first] = fleet.start()
    fleet.await_runs(QUICK)
    others = fleet.start(2)
    fleet.await_split(fleet.replicas)
    for replica in others:
        fleet.await_runs(fleet.held_by(replica).intersection(QUICK), on=others)
    first.stop()
    fleet.await_runs(NAMES, on=others)
    records = fleet.stop_and_audit(period_s=3)
    assert not having(records, disposition="skipped")
    assert not having(records, state="indeterminate")


def test_a_draining_replica_keeps_only_its_busy_session(fleet):
    busy, others = fleet.start_with_long_run()
    busy.send(signal.SIGTERM)
    fleet.await_runs(NAMES - LEFT, on=others)
    assert fleet.held_by(busy) == {"long"}
    fleet.finish_long_run()
    assert busy.wait() == 0
    fleet.await_runs(LEFT, on=others)
    assert not having(fleet.stop_and_audit(), state="indeterminate")


def await_takeover(fleet, others, began_s):
    """First of the idle sessions, and after the run lease of the busy one."""
    fleet.await_runs(LEFT, on=others)
    assert time.monotonic() - began_s > 7  # the lease counts from the last renewal
    assert fleet.long_state() == "indeterminate"
    fleet.await_runs(NAMES, on=others)


def test_a_killed_replicas_busy_session_waits_for_the_run_lease(fleet):
    busy, others = fleet.start_with_long_run()
    held, began_s = fleet.held_by(busy), time.monotonic()
    busy.kill()
    until(lambda: fleet.held_by(busy) < held)
    assert fleet.long_state() == "running"
    await_takeover(fleet, others, began_s)
    fleet.stop_and_audit()


@pytest.mark.parametrize("has_list", [True, False])
def test_the_watchdog_spares_what_an_ended_run_detached_if_it_knows_which_run(fleet, has_list):
    detach = "setsid -f sh -c 'echo $$ > $SCHEDSUP_SCHEDULE; exec sleep 600' >/dev/null 2>&1"
    fleet.configure(once("ended", command=detach), once("busy", command=f"{detach}; sleep 600"))
    [replica] = fleet.start()
    ended, busy = map(fleet.live.pid_in, ("ended", "busy"))
    replica.expect("run.finished", schedule="ended")
    [watchdog] = replica.workers("lease_watchdog")
    if not has_list:
        (replica.state_dir / "running").unlink()
    for worker in replica.workers("launcher"):
        worker.suspend()  # or it would end its runs itself
    replica.kill()
    until(lambda: not is_alive(watchdog.pid))
    assert (is_alive(ended), is_alive(busy)) == (has_list, False)


def test_a_restart_on_the_same_folder_frees_the_busy_session_at_once(fleet):
    busy, _ = fleet.start_with_long_run(run_lease="1h")
    busy.kill()
    fleet.start()
    fleet.await_runs(NAMES)
    assert fleet.long_state() == "indeterminate"
    fleet.stop_and_audit()


def test_an_edit_or_cancel_is_not_acknowledged_while_a_dead_replica_holds_the_session(fleet):
    fleet.configure(LONG, run_lease="1h")
    [dead] = fleet.start()
    until(lambda: fleet.tickets("long"))
    dead.send(signal.SIGSTOP)  # it keeps its folder, or the next would free its sessions
    [other] = fleet.start()
    dead.kill()
    asked = [
        fleet.live.spawn(*SCHEDSUP, *words, "long", "--json", env=other.environment)
        for words in (["cancel"], ["schedule", "disable"])
    ]
    for command in asked:
        assert (command.wait(), "no replica answers" in command.stderr) == (1, True)
    assert (fleet.long_state(), fleet.journal.paused()) == ("running", [])


def test_a_start_on_a_copy_of_the_folder_leaves_the_original_alone(fleet, database_url, tmp_path):
    fleet.configure(LONG)
    [original] = fleet.start()
    until(lambda: fleet.tickets("long"))
    (tmp_path / "copy").mkdir(0o700)
    shutil.copy(original.state_dir / "engine", tmp_path / "copy")
    env = {"SCHEDSUP_DATABASE_URL": database_url, "SCHEDSUP_STATE_DIR": str(tmp_path / "copy")}
    fleet.live.start("--config", fleet.live.config, env=env)
    fleet.finish_long_run()


FAULTS = {
    "frozen": (lambda r: r.send(signal.SIGSTOP), lambda r: r.send(signal.SIGCONT)),
    "black hole": (lambda r: r.proxy.black_hole(), lambda r: r.proxy.mend()),
    "reset": (lambda r: r.proxy.reset(), lambda r: r.proxy.mend()),
}


@pytest.mark.parametrize("fault", ["frozen", "reset"])
def test_a_short_silence_moves_the_idle_sessions_and_ends_no_run(fleet, fault):
    begin, end = FAULTS[fault]
    busy, others = fleet.start_with_long_run(run_lease="1m")
    held = fleet.held_by(busy)
    begin(busy)
    moved = until(lambda: held - fleet.held_by(busy))
    fleet.await_runs(moved, on=others)
    end(busy)
    fleet.await_runs(moved.intersection(QUICK), on=[busy])
    fleet.finish_long_run()
    fleet.await_runs(NAMES)
    assert not having(fleet.stop_and_audit(), state="indeterminate")


@pytest.mark.parametrize("fault", ["frozen", "black hole"])
def test_a_silence_past_the_run_lease_ends_the_runs_in_time_and_the_replica_rejoins(fleet, fault):
    begin, end = FAULTS[fault]
    busy, others = fleet.start_with_long_run()
    began_s = time.monotonic()
    begin(busy)
    await_takeover(fleet, others, began_s)
    end(busy)
    busy.expect("lease.lost")
    busy.expect("ready", nth=2)
    fleet.await_split(fleet.replicas)
    fleet.await_runs(fleet.held_by(busy).intersection(QUICK), on=[busy])
    fleet.stop_and_audit()


def test_a_commit_whose_answer_is_lost_launches_exactly_once(fleet):
    fleet.configure(*mixed_entries())
    fleet.await_split(fleet.start(3))
    proxies = [replica.proxy for replica in fleet.replicas]
    for times in range(1, 6):
        for proxy in proxies:
            proxy.drop_answer_to_commit_of(b"\xa7running")  # a record's state, in MessagePack
        until(lambda times=times: all(proxy.dropped_answers == times for proxy in proxies))
    fleet.await_runs(NAMES)
    assert not having(fleet.stop_and_audit(), state="indeterminate")


def test_a_restart_of_the_database_kills_no_run(fleet, postgres):
    fleet.start_with_long_run(run_lease="1m")
    postgres.stop()
    for replica in fleet.replicas:
        replica.expect("database.lost")
    beats = len(fleet.tickets("long", "beat"))
    until(lambda: len(fleet.tickets("long", "beat")) > beats + 20)
    assert not any(replica.events("database.back") for replica in fleet.replicas)
    postgres.start()
    fleet.reconnect()
    fleet.await_runs(NAMES - LEFT)
    fleet.finish_long_run()
    records = fleet.stop_and_audit()
    assert having(records, reason="missed")
    assert not having(records, state="indeterminate")


def test_a_rolling_deploy_neither_doubles_nor_fights_over_an_entry(fleet):
    quick = {"command": ["sh", "job.sh", "0"]}
    fleet.configure(
        *mixed_entries(), every_second("removed", **quick), every_second("changed", **quick), LONG
    )
    old = fleet.start(3)
    until(lambda: fleet.tickets("long") and fleet.tickets("removed") and fleet.tickets("changed"))
    moves = {"command1": "right", "python2": "right", "python3": "left"}
    entries = [
        e | {"session": moves[e["name"]]} if e["name"] in moves else e for e in mixed_entries()
    ]
    entries += [every_second("added", **quick), every_second("changed", when="every 2s", **quick)]
    fleet.configure(*entries, LONG | {"session": "right"}, name="second.toml")

    new = fleet.start()
    fleet.await_runs([*QUICK, "added", "changed", "command1", "python2"], on=new)
    removed_runs = fleet.tickets("removed")
    fleet.finish_long_run()
    for replica in old:
        replica.stop()
        new += fleet.start() if len(new) < 3 else []
    fleet.await_runs([*NAMES, "added", "changed"], on=new)

    records = fleet.stop_and_audit()
    assert not having(records, state="indeterminate")
    assert fleet.tickets("removed") == removed_runs
    cursors = fleet.journal.cursors()
    assert cursors["removed"].absent_ms
    assert cursors["changed"].when == "every 2s"
    assert not having(records, schedule="added", reason="removed")
    assert len(having(records, schedule="changed", reason="rescheduled")) <= 1
    for name, session in moves.items():
        assert having(records, schedule=name, state="completed")[-1]["session"] == session


def test_after_a_rollback_the_old_config_takes_over_when_the_new_one_has_gone(fleet):
    quick = {"command": ["sh", "job.sh", "0"]}
    fleet.configure(every_second("kept", **quick), every_second("removed", **quick))
    old = fleet.start()
    until(lambda: fleet.tickets("removed"))
    first_config = fleet.live.config
    fleet.configure(every_second("kept", **quick), every_second("added", **quick), name="new.toml")
    [new] = fleet.start()
    until(lambda: fleet.tickets("added") and fleet.journal.cursors()["removed"].absent_ms)
    fleet.live.config = first_config
    old += fleet.start()
    assert fleet.held_by(new) == {"kept", "added"}

    new.stop()
    added_runs = fleet.tickets("added")
    fleet.await_runs(["kept", "removed"], on=old)
    until(lambda: fleet.journal.cursors()["added"].absent_ms)
    records = fleet.stop_and_audit(periodic=["kept"])
    assert not having(records, state="indeterminate")
    assert not having(records, schedule="removed", reason="missed")
    assert fleet.tickets("added") == added_runs
