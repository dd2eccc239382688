import json

import pytest

LONDON = ("30 1 * * *", "--timezone", "europe/london", "--after", "2027-03-27T01:30:00Z")


def test_json_gives_utc_and_local_instants_strictly_after_the_start(cli):
    assert json.loads(cli("next", *LONDON, "--count", 1, "--json").stdout) == [
        {"utc": "2027-03-29T00:30:00.000Z", "local": "2027-03-29T01:30:00+01:00"}
    ]


def test_dst_once_keeps_the_run_in_the_gap(cli):
    instants = json.loads(cli("next", *LONDON, "--dst", "once", "--json").stdout)
    assert instants[0]["utc"] == "2027-03-28T01:00:00.000Z"


def test_a_run_that_dst_drops_is_pointed_out(cli):
    table, note = cli("next", *LONDON, "--dst", "literal").stdout.split("Note:")
    assert "Mon 2027-03-29 01:30:00 BST  2027-03-29T00:30:00.000Z" in table
    assert "2027-03-28" in note


def test_with_no_rule_both_are_shown_where_they_differ(cli):
    _, literal, once = cli("next", *LONDON).stdout.split("With dst = ")
    assert literal.startswith('"literal"') and "dropped" in literal and "03-28T" not in literal
    assert once.startswith('"once"') and "moved" in once and "2027-03-28T01:00:00.000Z" in once
    assert "--dst once differ" in cli("next", *LONDON, "--json").stderr
    assert cli("next", "30 9 * * *", *LONDON[1:]).stdout.count("LOCAL") == 1


@pytest.mark.parametrize(("words", "count"), [("in 8m", 1), ("every 8m", 5)])
def test_words_need_no_quotes_and_count_in_the_hosts_zone(cli, words, count):
    result = cli("next", *words.split(), "--after", "2027-01-01 09:00", "--json")
    instants = json.loads(result.stdout)
    assert (instants[0]["utc"], len(instants)) == ("2027-01-01T00:08:00.000Z", count)


def test_an_expression_with_no_run_ahead_says_so(cli):
    assert "No run is due" in cli("next", "at 2001-01-01 09:00").stdout


@pytest.mark.parametrize(
    "args", [["0 0 31 2 *"], ["@daily", "--timezone", "Mars"], ["@daily", "--after", "soon"]]
)
def test_bad_input_exits_2_with_a_message(cli, args):
    result = cli("next", *args, code=2)
    assert (result.stdout, result.stderr[:6]) == ("", "Error:")
