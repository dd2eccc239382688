"""The rules behind a schedule's page: what is shown of a job, streaks, and the next start."""

import random

import pytest

from schedsup.config import load_config
from schedsup.service import queries, streaks
from schedsup.service.job_summary import MAX_COMMAND_CHARACTERS, mask_command, summarise_job
from schedsup_actors.model.records import Record
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.policy.planning import fire_ms


@pytest.mark.parametrize(
    "command",
    [
        "pg_dump shop | gzip > /backups/shop-$(date +%F).gz 2>&1",
        "mkdir -p /srv/out && ./report.py --format=csv --days 7 \"$OUT\" '*.log'",
        "deploy --token $TOKEN --region eu-west-1",
        "TOKEN=${TOKEN} ls -a -l ~/notes",
    ],
)
def test_a_plain_command_is_shown_as_it_is_written(command):
    assert mask_command(command) == command


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("PGPASSWORD=tulip pg_dump shop", "PGPASSWORD=… pg_dump shop"),
        ("KEY=$(echo tulip) go on", "KEY=… go on"),
        ("curl https://me:tulip@a.example:8/tulip?k=tulip", "curl https://a.example:8/…"),
        ("curl hc.example/tulip", "curl hc.example/…"),
        ("psql postgres://me:tu/lip@db/shop", "psql postgres://…"),
        ("curl -sH 'X-Key: tulip' -u me:tulip -d tulip", "curl -sH … -u … -d …"),
        ("mysql -ptulip; redis-cli -a tulip", "mysql -p…; redis-cli -a …"),
        ("go --api-key=tulip --password \\\n tulip", "go --api-key=… --password  …"),
        ("go --url=https://a.example/tulip?a=b", "go --url=…"),
        ("llm 'Water the tulip' # tulip", "llm … …"),
        ("cat <<END\ntulip\nEND", "cat …"),
        ("cat<<<tulip", "cat…"),
        ("echo 'a tulip", "echo …"),
        ("go ghp_a1B2c3D4e5F6g7H8i9J0 /hooks/0123456789abcdef/x", "go … /hooks/…/x"),
        (("go", "--secret", "tulip", '{"a":"tulip"}', ""), "go --secret … … ''"),
        ("login from-the-env", "login …"),
    ],
)
def test_what_may_be_secret_in_a_command_is_hidden(command, shown):
    assert mask_command(command, ["from-the-env"]) == shown


@pytest.mark.parametrize("part", ["a", "a ", "'", "-a", "a.", "$(", "1-", "\\", "a:", "a="])
def test_a_huge_command_is_cut(part):
    assert len(mask_command(part * 500_000)) <= MAX_COMMAND_CHARACTERS + 1


CONFIG = """
[defaults]
env = { PASSWORD = "${file:secret}" }
[[entries]]
name = "written"
when = "* * * * *"
jitter = "50s"
url = "https://me:${file:secret}@hooks.example/tulip?key=tulip"
headers = { X-Key = "tulip" }
payload = { flower = "tulip" }
[[entries]]
name = "substituted"
when = "manual"
url = "https://${file:secret}.example/"
[[entries]]
name = "function"
when = "manual"
python = "os:getenv"
args = ["tulip"]
precheck = "login tulip"
"""


@pytest.fixture
def schedules(tmp_path):
    (tmp_path / "secret").write_text("tulip")
    (tmp_path / "schedules.toml").write_text(CONFIG)
    return load_config(tmp_path / "schedules.toml").schedules


def test_a_summary_names_the_job_and_what_is_withheld(schedules):
    written, substituted, function = jobs = [summarise_job(each) for each in schedules.values()]
    assert "tulip" not in repr(jobs)
    assert (written.url, substituted.url) == ("https://hooks.example/…", "…")
    assert {"headers", "payload"} <= set(written.withheld)
    assert (function.python, function.precheck) == ("os:getenv", "login …")
    assert function.withheld == ("arguments", "env")


def test_the_next_start_has_its_jitter_and_stays_until_it_comes(schedules):
    schedule, instant_ms = schedules["written"], 1_800_000_000_000
    cursor, start_ms = first_cursor(schedule, instant_ms - 1), fire_ms(schedule, instant_ms)
    assert start_ms > instant_ms + 1
    seen = [queries.next_start_ms(schedule, cursor, ms) for ms in (instant_ms - 1, start_ms - 1)]
    assert seen == [start_ms, start_ms]
    following_ms = fire_ms(schedule, instant_ms + 60_000)
    assert queries.next_start_ms(schedule, cursor, start_ms) == following_ms


def history(kinds):
    """Newest first."""
    fields = {
        "run": {"disposition": "admitted", "state": "completed"},
        "overlap": {"disposition": "skipped", "reason": "overlap"},
        "missed": {"disposition": "skipped", "reason": "missed", "count": 3},
        "waits": {"disposition": "queued", "reason": "overlap"},
    }
    made = (Record(n, 0, n, "a", "a", n, n, "timer", **fields[k]) for n, k in enumerate(kinds, 1))
    return list(made)[::-1]


def pages(records, limit):
    def read(size, before):
        return records[0 if before is None else len(records) - before + 1 :][:size]

    before, has_more = None, True
    while has_more:
        page, has_more = streaks.read_streaks(read, limit, before, folds=True)
        assert 0 < len(page) <= limit
        before = page[-1].oldest.id
        yield page


@pytest.mark.parametrize("seed", range(20))
def test_pages_of_rows_hold_each_record_once_and_fold_only_what_is_alike(seed):
    rng = random.Random(seed)
    kinds = rng.choices(["run", "overlap", "missed", "waits"], k=30)
    records = history(kind for kind in kinds for _ in range(rng.choice([1, 1, 2, 40])))
    rows = [row for page in pages(records, rng.randint(1, 12)) for row in page]
    covered = [[r for r in records if row.oldest.id <= r.id <= row.newest.id] for row in rows]
    assert [record for alike in covered for record in alike] == records
    for row, alike, following in zip(rows, covered, [*rows[1:], None], strict=True):
        assert row.occurrences == sum(record.count or 1 for record in alike)
        if row.newest.disposition != "skipped":
            assert len(alike) == 1
            continue
        assert {(r.disposition, r.reason) for r in alike} == {("skipped", row.newest.reason)}
        if following and following.newest.disposition == "skipped":
            assert following.newest.reason != row.newest.reason


def test_thousands_of_skips_are_one_row_and_a_page_reads_only_so_many():
    [[skips, run]] = pages(history(["run"] + ["overlap"] * 3000), 30)
    assert (skips.occurrences, run.newest.state) == (3000, "completed")
    first, second = pages(history(["overlap"] * 15_000), 30)
    assert first[0].occurrences + second[0].occurrences == 15_000
