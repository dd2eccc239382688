import json

import pytest

from schedsup.config import Server, settings
from schedsup.contract.limits import ContractLimits
from schedsup.entries.problems import Invalid

BODY = {"scheduleId": "daily", "sessionRef": "review", "cron": "0 9 * * *", "prompt": "hunter2"}
CONFIG = """
[sessions.review]
command = "cat"

[schedules]
imports = ["more/daily.json"]
"""


@pytest.fixture
def imported(load, tmp_path):
    (tmp_path / "more").mkdir()

    def imported(document, below="", **environ):
        (tmp_path / "more" / "daily.json").write_text(json.dumps(document))
        return load(CONFIG + below, **environ)

    return imported


@pytest.mark.parametrize("document", [BODY, [BODY], {"schedules": [BODY]}])
def test_an_import_of_any_shape_takes_the_defaults_that_it_omits(imported, document):
    config = imported(document, 'defaults = { timezone = "Asia/Tokyo" }')
    [body] = config.imports
    assert body.items() >= {**BODY, "timezone": "Asia/Tokyo", "overlapPolicy": "skip"}.items()
    assert "hunter2" not in repr(config)


def test_a_prompt_file_is_beside_its_import_and_both_are_watched(imported, tmp_path):
    (prompt := tmp_path / "more" / "p.md").touch(0o600)
    prompt.write_text("From a file.")
    body = {key: value for key, value in BODY.items() if key != "prompt"}
    config = imported(body | {"promptFile": "p.md"})
    assert config.imports[0]["prompt"] == "From a file."
    assert [path.name for path in config.files] == ["schedules.toml", "daily.json", "p.md"]


def test_every_bad_import_is_listed(imported, refusal):
    changes = [{}, {}, {"scheduleId": "job"}, {"scheduleId": "b", "sessionRef": "reveiw"}]
    entry = '[[entries]]\nname = "job"\nwhen = "@daily"\ncommand = "true"'
    error = refusal(imported, [*(BODY | change for change in changes), "hunter2"], entry)
    causes = ["earlier import", "name of an entry", 'did you mean "review"', "schedule 5"]
    for problem, cause in zip(error.problems, causes, strict=True):
        assert cause in str(problem)
        assert problem.line == 6
    assert "hunter2" not in str(error)


def test_imports_must_fit_the_limits(imported, refusal):
    bodies = [BODY | {"scheduleId": name} for name in "abc"]
    [problem] = refusal(imported, bodies, SCHEDSUP_MAX_SCHEDULES="1").problems
    assert "max_schedules" in problem.message


def test_defaults_come_from_yaml_or_the_environment(imported, load, refusal):
    [plain] = imported(BODY).imports
    [body] = imported(BODY, SCHEDSUP_DEFAULTS='{"jitterMs": 7}').imports
    assert body == plain | {"jitterMs": 7, "maxAdmissionDelayMs": 300_007}
    text = """
        sessions: {review: {command: cat}}
        schedules: {imports: [more/daily.json], defaults: {enabled: false, jitterMs: 5}}
    """
    [body] = load(text, "yaml").imports
    assert body == plain | {"enabled": False, "jitterMs": 5, "maxAdmissionDelayMs": 300_005}
    assert '"jitterMs"' in str(refusal(load, "[schedules.defaults]\njitter_ms = 5"))


def test_a_list_of_schedules_is_pointed_to_entries(load, refusal):
    assert '"entries"' in str(refusal(load, '[[schedules]]\nname = "a"'))


def test_counts_may_be_raised_but_sizes_only_lowered(load, refusal):
    config = load('[limits]\nmax_schedules = 5000\nmax_prompt_bytes = "1KiB"\nmax_running = 2')
    assert config.contract_limits == ContractLimits(max_schedules=5000, max_prompt_bytes=1024)
    assert config.limits.max_running == 2
    error = refusal(load, "[limits]\nmax_prompt_bytes = 65537\nmax_catch_up_runs = 25")
    assert [problem.field for problem in error.problems] == [
        "max_prompt_bytes",
        "max_catch_up_runs",
    ]


def test_the_server_is_set_by_the_file_or_the_environment(load, tmp_path):
    text = '[server]\nlisten = ":80"\ntoken_file = "token"'
    assert load("").server == Server()
    assert load(text).server == Server(listen=("127.0.0.1", 80), token_file=tmp_path / "token")
    assert load(text, SCHEDSUP_LISTEN="[::1]:0").server.listen == ("::1", 0)


@pytest.mark.parametrize("text", ["8080", "host", "host:65536", "::1:80", "http://host:80", 80])
def test_an_address_needs_its_colon_and_a_port(text):
    with pytest.raises(Invalid, match="HOST:PORT"):
        settings.address(text)
