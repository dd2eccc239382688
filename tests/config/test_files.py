import pickle
import traceback
from pathlib import Path

import pytest

from schedsup.config import find_config, load_config
from schedsup_actors.model.jobs import Command, Secret

TOML = '''\
[defaults]
timezone = "UTC"

[sessions.review]
command = ["llm", "-n", "1"]

[[entries]]
name = "standup"
when = "30 9 * * mon-fri"
session = "review"
prompt = """
[[entries]]
retries = 1
"""
retries = 2

[[entries]]
name = "2027"
when = "every 5m"
python = "jobs:clean"
args = [1, true, "no", 2.5]
enabled = false
'''
YAML = """\
defaults:
  timezone: UTC
sessions:
  review:
    command: [llm, -n, 1]
entries:
  - name: standup
    when: 30 9 * * mon-fri
    session: review
    prompt: |
      [[entries]]
      retries = 1
    retries: 2
  - name: 2027
    when: every 5m
    python: jobs:clean
    args: [1, true, no, 2.5]
    enabled: false
"""
SAMPLES = pytest.mark.parametrize(
    ("text", "suffix"), [(TOML, "toml"), (YAML, "yaml")], ids=["toml", "yaml"]
)
MARK = "Xyzzy"


def test_toml_and_yaml_share_one_schema(load):
    config = load(YAML, "yaml")
    assert config.schedules == load(TOML).schedules
    assert config.schedules["standup"].job.runner == Command(("llm", "-n", "1"))
    assert [type(name) for name in config.schedules] == [str, str]


@SAMPLES
def test_a_file_saved_on_windows_reads_as_the_clean_one(load, text, suffix):
    saved = text.rstrip().replace("\n", "\r\n").encode("utf-8-sig")
    assert load(saved, suffix).schedules == load(text, suffix).schedules


@SAMPLES
def test_utf16_is_refused_by_naming_the_encoding(load, refusal, text, suffix):
    assert "save it as UTF-8" in str(refusal(load, text.encode("utf-16"), suffix))


@pytest.mark.parametrize("suffix", ["toml", "yaml"])
def test_a_file_of_comments_has_no_schedules(load, suffix):
    assert load("# nothing yet\n", suffix).schedules == {}


@pytest.mark.parametrize(
    ("text", "suffix", "lines"), [(TOML, "toml", [2, 15, 18, 22]), (YAML, "yaml", [2, 13, 14, 18])]
)
def test_every_problem_is_listed_with_its_line(load, refusal, text, suffix, lines):
    for right, wrong in [("UTC", "Mars"), (" 2\n", " -2\n"), ("2027", "standup"), ("bled", "ble")]:
        text = text.replace(right, wrong)
    problems = refusal(load, text, suffix).problems
    assert [problem.field for problem in problems] == ["timezone", "retries", "name", "enable"]
    assert [problem.line for problem in problems] == lines
    assert f'schedules.{suffix}:{lines[1]}: entry "standup": retries:' in str(problems[1])


def test_yaml_keeps_the_digits_of_text_and_merges_anchors(load):
    text = """
        entries:
          - &a {name: a, when: "@daily", python: "a:b", env: {UMASK: 022, V: 3.10}, args: [022]}
          - {<<: *a, name: b}
    """
    job = load(text, "yaml").schedules["b"].job
    assert job.place.env == (("UMASK", "022"), ("V", "3.10"))
    assert pickle.loads(job.runner.arguments) == ((22,), {})


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("suffix", "text", "words"),
    [
        ("yaml", BOMB, "aliases repeat too much"),
        ("yaml", "a: &a [*a]", "no anchor"),
        ("yaml", "a: " + "[" * 100_000, "nested too deeply"),
        ("yaml", "entries: []\nentries: []", ":2: a key is given twice"),
        ("yaml", "a: !!python/object/apply:os.getcwd []", "tags"),
        ("yaml", "entries: []\n---\nentries: []", "second document"),
        ("yaml", "entries:\n- when: */5 * * * *", "in quotes"),
        ("yaml", "- name: a", "must be a table"),
        ("toml", "a = " + "[" * 100_000, "nested too deeply"),
        ("toml", "a." * 100_000 + "a = 1", "nested too deeply"),
        ("toml", "a = " + "1" * 100_000, "too long"),
        ("toml", "defaults.env.A = 0x" + "f" * 5000, "write it in quotes"),
        ("toml", "limits.output_total = 0x" + "f" * 5000, "must be a size"),
        ("toml", "[entries]\nname = 'a'", "[[entries]]"),
        ("toml", "entries = [{}, {}]\n[limits]\nmax_entries = 1", "max_entries"),
        ("toml", "[sessions.a]\n[sessions.b]\nid = 'a'", 'ID of session "a"'),
        ("toml", "[[entries]]\nname = 'self:a'", "reserved"),
        ("yaml", "defaults:\n  timezone:\xa0UTC", "no-break"),
        ("yaml", "defaults:\n\ttimezone: UTC", "with a tab"),
        ("yaml", "defaults:\n  timeout:", "has no value"),
        ("yaml", "```yaml\nentries: []", "Markdown fence"),
        ("toml", "[defaults]\nretries\xa0= 1", "no-break"),
        ("toml", "[defaults]\nmodel = \u201ca\u201d", "curly quotes"),
        ("json", "{}", "end its name with .yaml"),
    ],
    ids=lambda value: value[:24],
)
def test_a_malformed_or_excessive_file_is_refused(load, refusal, suffix, text, words):
    assert words in str(refusal(load, text, suffix))


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        ("toml", f'prompt = "{MARK}'),
        ("toml", f'prompt = "say "{MARK}""'),
        ("toml", f'prompt = ["{MARK}"]'),
        ("toml", f"prompt = {{ {MARK} = 1, {MARK} = 2 }}"),
        ("toml", f'promt = "{MARK}"'),
        ("toml", f'prompt_file = "Please {MARK}"'),
        ("toml", f'url = "{MARK}"'),
        ("toml", f'env = {{ A = "{MARK}\\u0000" }}'),
        ("yaml", f"prompt: {MARK}: {MARK}"),
        ("yaml", f"prompt: *{MARK}"),
        ("yaml", f"prompt: !{MARK} now"),
        ("yaml", f"prompt: !{MARK}!a now"),
        ("yaml", f"prompt: [{MARK}]"),
        ("yaml", f'prompt: "{MARK}'),
        ("yaml", f"{MARK}: the prompt's second line, not indented"),
    ],
)
def test_an_error_gives_the_place_and_not_the_text(load, refusal, suffix, line):
    head = {"toml": '[[entries]]\nname = "a"\n', "yaml": "entries:\n- name: a\n  "}[suffix]
    error = refusal(load, head + line, suffix)
    assert {3, 4} & {problem.line for problem in error.problems}
    assert MARK not in "".join(traceback.format_exception(error)) + repr(error)
    assert error.__context__ is None


def test_a_config_does_not_show_its_secrets(load):
    text = f'[defaults]\nprompt = "{MARK}"\n[sessions.a]\nurl = "http://a/${{K}}"\nenv.K = "${{K}}"'
    assert MARK not in repr(load(text, K=MARK))


def test_a_config_does_not_show_its_database_url(load):
    config = load(f'[server]\ndatabase_url = "postgresql://u:{MARK}@127.0.0.1/db"')
    assert MARK in config.server.database_url.text
    assert MARK not in repr(config)


@pytest.mark.parametrize("rest", ["%zz@h/db", "%ff@h/db", "%00@h/db", "@[::1/db", "@h/db?ssl=1"])
def test_a_database_url_that_cannot_be_parsed_is_refused_and_not_shown(load, refusal, rest):
    error = refusal(load, f'[server]\ndatabase_url = "postgresql://u:{MARK}{rest}"')
    assert ":2: [server]: database_url: cannot be parsed" in str(error)
    assert MARK not in "".join(traceback.format_exception(error))


def test_a_bad_line_of_an_env_file_is_named_by_its_number(entry, refusal, tmp_path):
    (tmp_path / ".env").write_text(f"A=1\n\nB '{MARK}\n")
    error = str(refusal(entry, 'command = "true"\nenv_file = ".env"'))
    assert "line 3 " in error
    assert MARK not in error


def test_paths_start_beside_a_symlinked_config_and_not_its_target(tmp_path):
    (tmp_path / "..data").mkdir()
    (tmp_path / "..data/s.toml").write_text(
        '[[entries]]\nname = "a"\nwhen = "manual"\ncommand = "cat"\nprompt_file = "p.md"'
    )
    (tmp_path / "s.toml").symlink_to("..data/s.toml")
    (tmp_path / "p.md").write_bytes(b"\xef\xbb\xbfHello\r\n")
    config = load_config(tmp_path / "s.toml", {"TZ": "UTC"})
    assert list(config.files) == [tmp_path / "s.toml", tmp_path / "p.md"]
    assert config.schedules["a"].job.prompt == Secret("Hello\n")


def test_equal_parts_of_entries_are_one_object(load):
    block = '[[entries]]\nname = "{}"\nwhen = "@daily"\ncommand = "true"\nenv.A = "1"\n'
    a, b = load(block.format("a") + block.format("b")).schedules.values()
    assert a.rules is b.rules and a.job is b.job and a.when is b.when


def test_the_config_is_the_flag_then_the_variable_then_a_default_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SCHEDSUP_CONFIG", raising=False)
    assert find_config(None) is None
    for name in ("schedsup.yaml", "schedules.toml"):
        Path(name).touch()
        assert find_config(None) == tmp_path / name
        (tmp_path / name).unlink()
    monkeypatch.setenv("SCHEDSUP_CONFIG", "b.toml")
    assert find_config(None) == tmp_path / "b.toml"
    assert find_config(Path("a.toml")) == tmp_path / "a.toml"
