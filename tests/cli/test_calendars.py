"""Calendars in each source of entries, as the commands show them."""

import json

import pytest

BUSINESS = ("--not-on", "weekends", "--not-on", "holidays:GB-ENG", "--shift", "earlier")
ENTRY = '[[entries]]\nname = "pay"\ncommand = "true"\ntimezone = "UTC"\n'


def next_of(cli, name="pay"):
    return json.loads(cli("schedule", "show", name, "--json").stdout)["next_at"]


def test_next_previews_the_last_business_day(cli):
    args = "0 18 L * *", "--timezone", "Europe/London", "--after", "2027-05-01", *BUSINESS
    shown = cli("next", *args).stdout
    assert "or before holidays:GB-ENG, weekends" in shown
    assert "Fri 2027-05-28 18:00:00 BST" in shown


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("0 9 * * sat", "--not-on", "weekends"), "leaves no occurrence"),
        (("@daily", "--not-on", "holidays:US", "--after", "2100-12-29"), "not for 2101"),
        (("@daily", "--shift", "later"), "give --not-on"),
    ],
)
def test_next_says_what_is_wrong(cli, args, message):
    assert message in " ".join(cli("next", *args, code=2).stderr.split())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('when = "0 9 * * sun"\nnot_on = ["weekends"]', "leaves no occurrence"),
        ('when = "at 2027-12-24 09:00"\nnot_on = [2027-12-24]', "leaves no occurrence"),
        ('when = "at 2150-01-02"\nnot_on = "holidays:US"', "not for 2150"),
        ('when = "@daily"\nnot_on = ["* 0-6 * * *"]\nshift = "later"', "whole days only"),
        ('when = "@daily"\nshift = "later"', "has no days to move off"),
        ('when = ["@daily", "manual"]', "cannot be in a list"),
    ],
)
def test_check_refuses_a_calendar_that_cannot_work(cli, project, keys, message):
    (project / "schedules.toml").write_text(ENTRY + keys)
    assert message in " ".join(cli("check", code=2).stderr.split())


def test_an_entry_takes_the_calendar_of_the_defaults_unless_it_lifts_it(cli, project):
    saturdays = 'when = ["at 2099-01-10 09:00", "at 2099-01-03 09:00"]\n'
    defaults = '[defaults]\nnot_on = ["weekends"]\nshift = "later"\n'
    other = ENTRY.replace("pay", "other") + saturdays + "not_on = []\n"
    (project / "schedules.toml").write_text(defaults + ENTRY + saturdays + other)
    assert next_of(cli) == "2099-01-05T09:00:00.000Z"
    assert next_of(cli, "other") == "2099-01-03T09:00:00.000Z"


def test_a_stored_entry_keeps_the_calendar_that_it_was_stored_with(cli, project):
    config = project / "schedules.toml"
    add = "--stored", "--when", "at 2099-01-03 09:00", "--timezone", "UTC", "--command", "true"
    config.write_text('[defaults]\nnot_on = ["weekends"]\nshift = "later"\n')
    cli("schedule", "add", "pay", *add)
    config.write_text("")
    cli("schedule", "add", "plain", *add)
    config.write_text('[defaults]\nnot_on = ["2099-01-03..2099-01-20"]\nshift = "earlier"\n')
    assert next_of(cli) == "2099-01-05T09:00:00.000Z"
    assert next_of(cli, "plain") == "2099-01-03T09:00:00.000Z"


def test_a_crontab_takes_a_calendar_in_a_comment(cli, project):
    (project / "crontab").write_text(
        "CRON_TZ=UTC\n# schedsup: name=pay start=2099-01-01 not_on=weekends not_on=2099-01-05\n"
        "0 9 3-9 * * true\n"
    )
    shown = json.loads(cli("check", "--config", "crontab", "--json").stdout)
    assert "2099-01-06T09:00:00.000Z" in json.dumps(shown)
