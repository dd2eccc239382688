"""Any text is read or cleanly refused, and what is past a limit is refused with little memory."""

import resource

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import excess
from schedsup.config import ConfigError, load_config

_PIECES = [
    *("*", "*/5", "0", "7", "59", "60", "1-5", "L", "LW", "15W", "1#2", "?", "mon", "2027"),
    *("@daily", "@reboot", "@", "root", "echo", "%", "\\%", "'", '"', "=", "#"),
    *("A=b", "CRON_TZ=", "SHELL=", "Europe/London", "# schedsup:", "name=", "timeout=", "session="),
    *("\n", "\r\n", "\t", "\ufeff", "\0", "* * * * *"),
]
_texts = st.lists(st.sampled_from(_PIECES) | st.text(max_size=3), max_size=25).map(" ".join)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(text=_texts)
def test_any_crontab_is_read_or_refused_with_a_reason(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "crontab"
    path.write_bytes(text.encode())
    try:
        config = load_config(path, {"TZ": "UTC"})
    except ConfigError as error:
        assert error.problems
    else:
        assert all(schedule.job.runner.command for schedule in config.schedules.values())


def _cap():
    excess.cap_memory()
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("is_import", [False, True])
@pytest.mark.parametrize("name", ["bomb.yaml", "deep.yaml", "deep.toml", "endless.yaml"])
def test_an_excessive_file_is_refused_under_a_memory_cap(live, name, is_import):
    write, _ = excess.CONFIGS[name]
    write(live.folder / name)
    live.configure(schedules={"imports": [name]})
    config = live.config if is_import else name
    said = live.cli("check", "-c", config, code=2, preexec_fn=_cap).stderr
    assert name in said
    assert "Traceback" not in said


@pytest.mark.parametrize(
    ("suffix", "head", "item", "tail"),
    [
        ("toml", "", '[[entries]]\nname = "j{}"\nwhen = "@daily"\ncommand = "true"\n', ""),
        ("crontab", "# one\nA=1\n", "@daily echo {}\n", ""),
        (
            "yaml",
            "entries:\n",
            '  - name: j{}\n    when: "@daily"\n    prompt: |\n      - a\n',
            "defaults:\n  command:\n  - cat\n",
        ),
    ],
)
def test_the_limit_on_entries_is_exact(load, refusal, suffix, head, item, tail):
    three, four = (head + "".join(map(item.format, range(n))) + tail for n in (3, 4))
    assert len(load(three, suffix, SCHEDSUP_MAX_ENTRIES="3").schedules) == 3
    assert "more than 3 entries" in str(refusal(load, four, suffix, SCHEDSUP_MAX_ENTRIES="3"))
