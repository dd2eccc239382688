"""Tables on a terminal, and the order of `status`."""

import pytest

from schedsup.cli.layout import UTC, Column, Styled, lay_out

NAME = "billing:reconcile-stripe-payouts-eu-west"
COLUMNS = (Column("SCHEDULE"), Column("DUE"), UTC, Column("RESULT", 26), Column("TICKET"))
DUE = Styled("2027-03-01 09:30:00 CET", brief="09:30:00 CET")
WORDS = "failed: exit code 3, not retried, as the schedule was disabled"
ROWS = [(NAME, DUE, "08:30:00", WORDS, "6f8a4122-26"), ("sync", DUE, "08:30:00", "queued", "")]


@pytest.mark.parametrize("room", range(52, 160, 9))
def test_a_table_fits_and_keeps_names_tickets_and_words(room):
    lines = list(lay_out(COLUMNS, ROWS, room))
    assert max(map(len, lines)) <= room
    assert {NAME, "6f8a4122-26", "09:30:00", *WORDS.split()} <= set(" ".join(lines).split())


def test_a_long_name_has_a_line_to_itself():
    assert list(lay_out(COLUMNS, ROWS, 66)) == [
        "SCHEDULE  DUE           RESULT                         TICKET",
        NAME,
        "          09:30:00 CET  failed: exit code 3, not       6f8a4122-26",
        "                        retried, as the schedule was",
        "                        disabled",
        "sync      09:30:00 CET  queued",
    ]


@pytest.mark.parametrize(("room", "has_utc"), [(105, True), (100, False)])
def test_an_optional_column_goes_before_a_name_is_set_apart(room, has_utc):
    header, first, *_ = lay_out(COLUMNS, ROWS, room)
    assert ("UTC" in header) == has_utc
    assert first.startswith(f"{NAME}  09:30:00 CET")


def test_a_pipe_gets_whole_rows():
    _, first, _ = lay_out(COLUMNS, ROWS, None)
    assert first == f"{NAME}  {DUE.text}  08:30:00  {WORDS}  6f8a4122-26"


def test_status_leads_with_what_is_wrong_and_puts_the_soonest_first(project, cli):
    whens = {"a": "at 2099-01-01 09:00", "b": "at 2098-01-01 09:00", "off": "@daily"}
    entry = '[[entries]]\nname = "{}"\nwhen = "{}"\ncommand = "exit 3"\n'
    (project / "schedules.toml").write_text("".join(entry.format(*e) for e in whens.items()))
    cli("schedule", "run", "a", code=1)
    cli("schedule", "disable", "off", "--reason", "an upgrade")
    shown = cli("status").stdout
    starts = [line.split()[0] for line in shown.splitlines() if line]
    assert starts[:9] == ["No", "NEEDS", "a", "NEXT", "b", "a", "DISABLED", "off", "Supervisor"]
    assert "failed: exit code 3" in shown
    assert "an upgrade" in shown
