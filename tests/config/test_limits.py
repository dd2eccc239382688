"""Any text is read or cleanly refused, and what is past a limit is refused with little memory."""

import resource

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsup.config import ConfigError, load_config

MEMORY_BYTES = 1024**3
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


def _alias_bomb():
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30))
    return "\n".join(["l0: &l0 [x]", *levels])


def _cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("is_import", [False, True])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("bomb.yaml", lambda path: path.write_text(_alias_bomb())),
        ("deep.yaml", lambda path: path.write_text("a: " + "[" * 100_000)),
        ("deep.toml", lambda path: path.write_text("a = " + "[" * 100_000)),
        ("endless.yaml", lambda path: path.symlink_to("/dev/zero")),
    ],
)
def test_an_excessive_file_is_refused_under_a_memory_cap(live, name, make, is_import):
    make(live.folder / name)
    live.configure(schedules={"imports": [name]})
    config = live.config if is_import else name
    said = live.cli("check", "-c", config, code=2, preexec_fn=_cap).stderr
    assert name in said
    assert "Traceback" not in said
