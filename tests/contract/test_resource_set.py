import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from schedsup.contract.file_format import encode, record_bytes
from schedsup.contract.imports import plan_imports
from schedsup.contract.limits import ContractLimits
from schedsup.contract.resource import Edit, LastTrigger
from schedsup.contract.resource_set import ResourceSet
from schedsup.entries.sessions import SessionCatalog

THEN = "2026-07-18T08:30:00.000Z"


@pytest.fixture
def resources():
    return ResourceSet(ContractLimits())


@pytest.fixture
def edit(resources, sessions):
    def edit(action, schedule_id="a", body=None, revision=None, sessions=sessions, now_ms=0):
        result = resources.propose(Edit(action, schedule_id, body, revision), now_ms, sessions)
        resources.apply(schedule_id, result)
        return result

    return edit


def test_a_new_resource_has_the_defaults_and_its_sessions_id(edit, body):
    given = body(sessionRef="review", jitterMs=5.0, revision=7, lastTrigger=None, createdAt="x")
    assert to_builtins(edit("create", "a", given, now_ms=1000)) == body(
        contractVersion="1.0",
        scheduleId="a",
        revision=0,
        enabled=True,
        timezone="UTC",
        overlapPolicy="skip",
        missedWakePolicy={"mode": "skip"},
        jitterMs=5,
        maxAdmissionDelayMs=300_005,
        createdAt="1970-01-01T00:00:01.000Z",
        updatedAt="1970-01-01T00:00:01.000Z",
    )


def test_the_default_delay_stays_within_its_limit(edit, body):
    assert edit("create", "a", body(jitterMs=86_400_000)).max_admission_delay_ms == 86_400_000


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("contractVersion", "2.0"),
        ("enabled", 1),
        ("jitterMs", True),
        ("jitterMs", 1.5),
        ("jitterMs", -1),
        ("maxAdmissionDelayMs", 86_400_001),
        *(("cron", text) for text in ("@daily", "0 9 * * mon", "0 0 9 * * *", "60 * * * *")),
        *(("cron", text) for text in ("5-1 * * * *", "0 0 31 2 *", "* * * * *\n", "*/0 * * * *")),
        *(("timezone", text) for text in ("+02:00", "localtime", "hunter2: hunter2")),
        *(("prompt", text) for text in ("", "[private]", "hunter2\ud800", ["hunter2"])),
        *(("execution", value) for value in (None, {}, {"model": {"id": "x"}}, {"hunter2": 1})),
        ("execution", {"thinkingLevel": "hunter2"}),
        ("missedWakePolicy", {"mode": "skip", "maxRuns": 1}),
        ("missedWakePolicy", {"mode": "bounded-catch-up"}),
        ("missedWakePolicy", {"mode": "bounded-catch-up", "maxRuns": 25}),
        *((key, "say hunter2") for key in ("cron", "sessionRef", "overlapPolicy", "enabled")),
        *((key, None) for key in ("timezone", "enabled", "overlapPolicy", "jitterMs")),
    ],
    ids=ascii,
)
def test_a_bad_value_is_refused_by_its_key(edit, body, refused, key, value):
    error = refused(edit, "create", "a", body(**{key: value}))
    assert error.code == "invalid_schedule"
    assert str(error).startswith(key)


def test_an_unknown_key_is_not_quoted_but_the_nearest_is(edit, body, refused):
    assert "the keys are" in str(refused(edit, "create", "a", body(hunter2=1)))
    assert '"jitterMs"' in str(refused(edit, "create", "a", body(jitter_ms=1)))
    assert refused(edit, "create", "a", ["hunter2"]).code == "invalid_schedule"


@pytest.mark.parametrize(
    "bad", ["", "status", "capabilities", "self:a", "../a", "a\n", "é", "a" * 257, "a hunter2"]
)
def test_a_bad_id_is_refused(edit, body, refused, bad):
    assert refused(edit, "create", bad, body()).code == "invalid_schedule_id"


def test_an_id_is_taken_in_any_letter_case_until_it_is_deleted(edit, body, refused):
    edit("create", "a", body())
    assert [refused(edit, "create", id, body()).code for id in "aA"] == ["schedule_exists"] * 2
    edit("delete", "a", revision=0)
    assert edit("create", "A", body()).revision == 0


@pytest.mark.parametrize("action", ["update", "delete", "enable", "disable"])
def test_an_edit_needs_the_resource_and_its_revision(edit, body, refused, action):
    assert refused(edit, action, "a", body(), 0).code == "schedule_not_found"
    edit("create", "a", body())
    for revision in (None, 1, False):
        assert refused(edit, action, "a", body(), revision).code == "revision_conflict"


def test_what_was_read_can_be_written_back(edit, body, refused):
    read = to_builtins(edit("create", "a", body()))
    stale = read | {"expectedRevision": 1}
    assert refused(edit, "update", "a", stale, 0).code == "revision_conflict"
    written = edit("update", "a", read | {"expectedRevision": 0}, 0, now_ms=1)
    assert to_builtins(written) == read | {"revision": 1, "updatedAt": "1970-01-01T00:00:00.001Z"}


def test_identity_cannot_change(edit, body, refused):
    edit("create", "a", body())
    for change in ({"scheduleId": "hunter2"}, {"sessionRef": "each"}):
        assert refused(edit, "update", "a", body(**change), 0).code == "schedule_identity_conflict"
    assert edit("update", "a", body(sessionRef="review"), 0).session_ref == "s1"


def test_a_reference_must_give_one_session_that_has_a_runner(edit, body, refused):
    missing, ambiguous, idle = (
        refused(edit, "create", "a", body(sessionRef=name)) for name in ("hunter2", "old", "lock")
    )
    assert missing.code == ambiguous.code == "session_not_found"
    assert "no session" in str(missing)
    assert "ambiguous" in str(ambiguous)
    assert "runner" in str(idle)


def test_a_resource_can_be_edited_after_its_session_is_gone(resources, edit, body):
    edit("create", "a", body())
    none = SessionCatalog([])
    edit("disable", revision=0, sessions=none)
    assert resources.enabled_count == 0
    edit("enable", revision=1, sessions=none)
    assert edit("update", "a", body(prompt="New."), 2, sessions=none).revision == 3
    assert resources.enabled_count == 1


def test_a_copied_last_trigger_is_kept_and_a_next_one_is_not(resources, edit, body, resource):
    last = LastTrigger(scheduled_for=THEN, observed_at=THEN, disposition="skipped")
    resources.apply("a", replace(resource(), last_trigger=last, next_trigger_at=THEN))
    assert resources.get("a").next_trigger_at is None
    assert edit("update", "a", body(), 0).last_trigger == last


def test_sizes_are_in_bytes(edit, body, refused):
    edit("create", "a", body(prompt="é" * 32_768))
    for prompt in ("é" * 32_769, "\x01" * 30_000):  # the second is six times as long in JSON
        assert refused(edit, "create", "b", body(prompt=prompt)).code == "schedule_too_large"


def test_a_full_set_refuses_growth_but_not_a_disable(resources, edit, body, refused):
    size = record_bytes(edit("create", "a", body()))
    resources.limits = ContractLimits(max_recovery_bytes=size)
    assert refused(edit, "create", "b", body()).code == "schedule_capacity"
    assert refused(edit, "update", "a", body(prompt="Longer."), 0).code == "schedule_capacity"
    assert len(encode(edit("disable", revision=0))) <= size
    edit("delete", revision=1)
    edit("create", "b", body())


def test_counts_are_capped_in_all_and_in_a_shared_session(resources, edit, body, refused, sessions):
    resources.limits = ContractLimits(max_schedules=4, max_schedules_per_session=2)
    for name in "abc":
        edit("create", name, body(sessionRef="each"))
    edit("create", "d", body())
    assert "4 schedules" in str(refused(edit, "create", "e", body()))
    resources.limits = ContractLimits(max_schedules_per_session=2)
    edit("create", "e", body())
    assert '2 schedules in "s1"' in str(refused(edit, "create", "f", body()))
    resources.check_capacity(sessions)
    resources.limits = ContractLimits(max_schedules_per_session=1)
    assert refused(resources.check_capacity, sessions).code == "schedule_capacity"


def test_pages_are_by_id_and_by_session(resources, edit, body):
    for name, session in zip("dbeac", ["s1", "each", "s1", "s1", "s1"], strict=True):
        edit("create", name, body(sessionRef=session))
    edit("delete", "d", revision=0)
    pages = (
        resources.page(None, 3, None),
        resources.page("s1", 5, "a"),
        resources.page("gone", 5, None),
    )
    assert ["".join(r.schedule_id for r in page) for page in pages] == ["abc", "ce", ""]


def test_an_import_wins_over_an_edit_but_a_disable_stands(resources, edit, body, sessions):
    imports = [body(scheduleId="a", sessionRef="review")]
    resources.apply("a", *plan_imports(resources, imports, (), sessions, 0))
    assert plan_imports(resources, imports, (), sessions, 5000) == []
    edit("disable", revision=0)
    assert plan_imports(resources, imports, {"a"}, sessions, 5000) == []
    edit("update", "a", body(prompt="Edited."), 1)
    [planned] = plan_imports(resources, imports, {"a"}, sessions, 5000)
    assert (planned.revision, planned.prompt, planned.enabled) == (3, "Look.", False)


def test_imports_are_planned_all_or_none(resources, body, sessions, refused):
    resources.limits = ContractLimits(max_schedules=1)
    error = refused(plan_imports, resources, [body(scheduleId=id) for id in "ab"], (), sessions, 0)
    assert error.code == "schedule_capacity"
    assert 'import "b"' in str(error)
    assert resources.by_id == {}
