"""`include` and `${file:}`, as the loader reads them."""

import pytest

from schedsup.cluster.assignment import config_digest
from schedsup.config import load_config
from schedsup.config.editing import remove_entry
from schedsup.config.stored import Drafter
from schedsup.entries.problems import ConfigError
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.protection import Protection
from schedsup_actors.model.errors import RequestError

JOBS = 'include = ["jobs/*"]\n'


def job(name, keys='command = "true"'):
    return f'[[entries]]\nname = "{name}"\nwhen = "@daily"\n{keys}\n'


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


def test_paths_start_at_each_file_and_names_are_shared(tmp_path, write, load):
    for folder in (".", "jobs"):
        write(f"{folder}/p.md", f"from {folder}")
        write(f"{folder}/key", f"key of {folder}\n")
    keys = 'command = "cat"\nprompt_file = "p.md"\nenv = { OWN = "${file:key}" }'
    write("jobs/a.toml", 'include = "../more/*/b.yaml"\n' + job("a", keys))
    write(
        "more/x/b.yaml",
        "sessions: {s: {python: 'm:f'}}\nentries: [{name: b, after: a, session: s}]",
    )
    write("jobs/.#a.toml", "an editor's lock")
    defaults = '[defaults]\nenv = { ALL = "${file:key}" }\n'

    found = load(JOBS + defaults + job("top", keys) + job("uses", 'session = "s"')).schedules

    assert list(found) == ["top", "uses", "a", "b"]
    assert [found[name].job.prompt.text for name in ("top", "a")] == ["from .", "from jobs"]
    assert found["a"].job.place.cwd == str(tmp_path / "jobs")
    assert dict(found["a"].job.place.env) == {"ALL": "key of .", "OWN": "key of jobs"}
    assert found["uses"].job.runner.path == (str(tmp_path / "jobs/../more/x"), str(tmp_path))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (job("a", "timout = 1"), 4, "unknown key"),
        ("\n[[entries]\n", 2, "not valid TOML"),
        ("\n" + job("top"), 3, "earlier entry, at {root}/schedules.toml:4"),
        ("\n\n[sessions.s]", 3, "earlier session, at {root}/schedules.toml:2"),
        ('\ninclude = ["../schedules.toml"]', 2, "a.toml includes {root}/schedules.toml"),
        ('include = ["gone.toml"]', 1, "gone.toml cannot be read"),
        ('include = ["gone/*.toml"]', 1, "folder that cannot be read"),
        ('include = ["a**.toml"]', 1, "not a valid pattern"),
        ('include = ["crontab"]', 1, "not TOML or YAML"),
        ("include = 3", 1, "must be a list"),
        ('[sessions.t]\ninclude = ["b.toml"]', 2, "top of the file"),
        ("\n[defaults]\nretries = 1", 2, "cannot stand in an included file"),
        (job("a", 'agent = "pi"\nprompt = "p"\nmode = "auto"'), 1, "would join the config"),
    ],
)
def test_a_fault_has_its_file_and_line(tmp_path, write, load, refusal, text, line, words):
    path = write("jobs/a.toml", text)
    problem = refusal(load, JOBS + "[sessions.s]\n" + job("top")).problems[-1]
    assert (problem.file, problem.line) == (str(path), line)
    assert words.format(root=tmp_path) in str(problem)


def test_limits(write, load, refusal):
    for n in range(1, 10):
        write(f"{n}.toml", f'include = "{n + 1}.toml"\n' * (n < 9) + job(f"j{n}"))
    assert len(load('include = ["2.toml", "9.toml"]').schedules) == 8
    assert "more than 8 deep" in str(refusal(load, 'include = "1.toml"'))
    assert "than 7 entries" in str(refusal(load, 'include = "2.toml"', SCHEDSUP_MAX_ENTRIES="7"))
    for n in range(1000):
        write(f"jobs/{n}.toml", "")
    assert "1,000 included files" in str(refusal(load, 'include = ["jobs/*", "9.toml"]'))
    write("jobs/more.toml", "")
    assert "matches more than 1,000" in str(refusal(load, JOBS))


def test_replicas_compare_included_files_wherever_they_are(write):
    def digest(host, name):
        write(f"{host}/jobs/a.toml", job(name))
        return config_digest(load_config(write(f"{host}/s.toml", JOBS), {}), ())

    assert digest("one", "a") == digest("two", "a") != digest("three", "b")


@pytest.mark.parametrize(
    ("content", "value"),
    [("x", "x"), ("x\n\n", "x\n"), ("\ufeffx\r\n", "x"), (" ${HOME} ", " ${HOME} "), ("", "")],
)
def test_a_file_loses_one_final_newline(write, entry, content, value):
    write("key", content)
    place = entry('command = "true"\nenv = { K = "<${file:key}>$${file:key}" }').job.place
    assert dict(place.env) == {"K": f"<{value}>${{file:key}}"}


@pytest.mark.parametrize(
    "keys",
    [
        'url = "${file:key}"',
        'url = "https://example.org"\nheaders = { K = "${file:key}" }',
        'url = "https://example.org"\nsigning_secret = "${file:key}"',
        'command = "true"\nnotify = "${file:key}"',
        'command = "true"\nping = "${file:key}"',
    ],
)
def test_no_error_shows_a_files_content(write, entry, refusal, keys):
    write("key", "hunter2\nhunter2")
    assert "hunter2" not in str(refusal(entry, keys))


def test_agents_are_kept_from_these_files(tmp_path, write, load):
    key, named = write("jobs/key", "k"), write("named.toml", "")
    included = write("jobs/a.toml", job("a", 'command = "true"\nenv = { K = "${file:key}" }'))
    config = load('include = ["jobs/*.toml", "named.toml"]')
    protected = Protection(Project.at(config.path, None), Catalog(config)).current("a")
    assert {str(included), str(named), str(tmp_path / "jobs")} <= set(protected.config_files)
    assert protected.secret_files == (str(key),)


def test_a_bearer_cannot_read_a_file(write, load):
    write("key", "hunter2")
    config, reference = load('[sessions.s]\nurl = "https://example.org"'), "${file:key}"
    entry = {"name": "e", "when": "@daily", "session": "s"}
    for key in ("url", "signing_secret", "notify", "ping", "env", "headers"):
        value = {"K": reference} if key in ("env", "headers") else reference
        with pytest.raises(RequestError, match="cannot be set over HTTP"):
            Drafter(config, 0, by_bearer=True).draft(entry | {key: value})
    text = dict.fromkeys(("prompt", "payload", "description"), reference)
    schedule = Drafter(config, 0, by_bearer=True).draft(entry | text).schedule
    assert schedule.job.prompt.text == schedule.description == reference
    assert not config.inputs.secret_paths


def test_no_entry_is_removed_while_a_file_that_may_have_its_steps_is_unreadable(write):
    config, holder = write("schedules.toml", JOBS), write("jobs/a.toml", job("a"))
    write("jobs/b.yaml", "entries: [{name: b, after: a")
    with pytest.raises(ConfigError, match="not valid YAML"):
        remove_entry(config, "a")
    assert holder.read_text() == job("a")
