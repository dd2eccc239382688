"""`schedsup schema`, against the configs in the manual and the examples."""

import json
import tomllib

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from pages import ROOT, blocks
from schedsup.cli import main

EXAMPLES = [
    pytest.param("toml", path.read_text(), id=str(path.relative_to(ROOT)))
    for path in sorted(ROOT.glob("examples/**/schedules.toml"))
]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def parse(language, text):
    document = tomllib.loads(text) if language == "toml" else YAML(typ="safe").load(text)
    return json.loads(json.dumps(document, default=str))  # to an editor, a date is text


@pytest.mark.parametrize(
    ("language", "text"), [*blocks("toml"), *blocks("yaml", having="entries:"), *EXAMPLES]
)
def test_a_config_fits(validator, language, text):
    validator.validate(parse(language, text))


@pytest.mark.parametrize(
    "text",
    [
        'entries = [{ name = "a", timout = "1m" }]',
        'entries = [{ name = "a", overlap = "queue" }]',
        'entries = [{ when = "@daily" }]',
        'sessions.s.when = "@daily"',
        'defaults.name = "a"',
        "limits.max_runing = 1",
        "limits.max_running = true",
        'includes = ["a.toml"]',
    ],
)
def test_a_mistake_does_not(validator, load, refusal, text):
    assert refusal(load, text)
    assert not validator.is_valid(parse("toml", text))


def test_each_kind_of_setting_fits(validator, load):
    text = """
        defaults = { jitter = 0, catch_up = 3, timeout = "none", daily_runs = 2 }
        limits = { max_running = 4, history_age = "1d", output_total = "1GiB", max_schedules = 9 }
        server = { listen = ":0", public_metrics = true, run_lease = "30s" }
        shutdown = { drain = "none", kill_after = 0 }
    """
    assert load(text).limits.max_running == 4
    validator.validate(parse("toml", text))
