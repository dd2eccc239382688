from live import once


def test_the_jq_recipes_read_a_real_log(live, deploy, tool):
    supervisor = live.run(
        once("backup", command="echo one; echo two"),
        once("broken", command="echo oops; exit 3"),
        {"name": "past", "when": "at 2020-01-01T00:00:00Z", "command": "true"},
    )
    backup, broken = (supervisor.expect("run.finished", schedule=s) for s in ("backup", "broken"))
    skipped = supervisor.expect("trigger.skipped")
    supervisor.stop()
    log = f"Started schedsup.service.\n42\n{supervisor.stdout}"

    def rows(recipe):
        done = tool("jq", "-nrR", "-L", deploy, f'include "logs"; {recipe}', input=log)
        assert done.stderr == ""
        return [line.split("\t") for line in done.stdout.splitlines()]

    assert rows("failures") == [[broken["scheduled_for"], "broken", "failed", "exit", "3"]]
    assert rows("dropped") == [["2020-01-01T00:00:00.000Z", "past", skipped["reason"], "1"]]
    assert rows('output("backup")') == [["one"], ["two"]]
    assert rows(f'output("{broken["ticket"]}")') == [["oops"]]
    assert sorted(row[1] for row in rows("late(0)")) == ["backup", "broken"]
    assert rows("late(3600000)") == []
    assert rows("summary") == [
        ["backup", "1", "0", str(backup["duration_ms"])],
        ["broken", "1", "1", str(broken["duration_ms"])],
    ]
