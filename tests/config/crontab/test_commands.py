import getpass
import re
from pathlib import Path

from live import until

EXAMPLE = Path(__file__).parents[3] / "examples" / "crontab"
EACH_SECOND = "* * * * * * *"


def test_whole_commands_run_from_a_file_saved_on_windows(live):
    lines = [
        "\ufeffFOO=",
        "BAR='$HOME b'",
        f'{EACH_SECOND}\techo \'a#b\' "[${{FOO-unset}}]" "$BAR" >> text',
        f"{EACH_SECOND} date +%F >> bare",
        "SHELL=/bin/bash",
        rf"{EACH_SECOND} echo $0 $(date +\%F) >> escaped",
    ]
    (live.folder / "crontab").write_bytes("\r\n".join(lines).encode())
    supervisor = live.start("-c", "crontab")
    assert until(lambda: live.lines("text"))[0] == "a#b [] $HOME b"
    assert re.fullmatch(r"[0-9-]{10}", until(lambda: live.lines("bare"))[0])
    assert re.fullmatch(r"/bin/bash [0-9-]{10}", until(lambda: live.lines("escaped"))[0])
    supervisor.stop()


def test_a_line_that_ends_with_an_ampersand_ends_with_its_shell_and_starts_in_home(live):
    (home := live.folder / "home").mkdir()
    job = "(until [ -e go ]; do sleep 0.1; done; echo late && pwd >> wrote) & # left alone"
    lines = [
        f"HOME={home}",
        "# schedsup: name=free",
        f"{EACH_SECOND} {job}",
        "# schedsup: name=bound timeout=1h",
        f"{EACH_SECOND} sleep 600 &",
    ]
    live.write("crontab", "\n".join(lines))
    supervisor = live.start("-c", "crontab", "--drain", "1ms")
    assert live.ended("free", nth=2)["state"] == "completed"
    until(lambda: live.history("bound", reason="overlap"))
    supervisor.stop()
    (home / "go").touch()
    until(lambda: live.lines("home/wrote")[:2] == [str(home)] * 2)


def test_a_system_crontab_runs_as_its_user(live):
    live.write("crontab", f"{EACH_SECOND} {getpass.getuser()} id -un >> who\n")
    supervisor = live.start("-c", "crontab", "--system-crontab")
    assert until(lambda: live.lines("who"))[0] == getpass.getuser()
    supervisor.stop()


def test_check_points_out_what_differs_from_cron(live):
    expected = {
        "0 4 * * * daemon --now": "looks like a user column",
        "0 4 * * * date +%F": "Its % is plain text",
        "0 4 * * * /usr/bin/flock -n /tmp/a cmd": "A session can replace flock",
        "0 4 * * * cmd &": "its run ends with the shell",
        "0 4 30 2 * cmd": "never comes",
        "*/5 * * * * * cmd": "Seconds take seven",
        "*/90 * * * * cmd": "step is longer",
        "# schedsup: user=nobody-here\n@daily cmd": "no user nobody-here",
        "MAILTO=ops\n@daily cmd": "MAILTO sends no mail",
        "MAILTO=\n@daily last\nA=1": "reach no job",
    }
    text = "\n".join([r"@daily date +\%F", *expected])
    live.write("crontab", re.sub("cmd|last", "true", text))
    plain, *others = (each["notes"] for each in live.json("check", "-c", "crontab")["schedules"])
    assert re.search("is skipped.*home folder.*environment", " ".join(plain))
    alike = re.compile("its command would fail|home folder")
    for notes, cause in zip(others, expected.values(), strict=True):
        own = [note for note in notes if note not in plain and not alike.search(note)]
        assert [cause in note for note in own] == [True]


def test_words_that_the_locale_cannot_spell_are_no_users(live):
    live.write("crontab", "@daily caf\xe9 true\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for flags in ((), ("--system-crontab",)):
        assert "is valid" in live.cli("check", "-c", "crontab", *flags, env=ascii_only).stdout


def test_the_variable_stands_for_the_flag(live):
    live.write("crontab", "0 4 * * * root cmd\n")
    shown = live.cli("check", "-c", "crontab", env={"SCHEDSUP_SYSTEM_CRONTAB": "1"}).stdout
    assert "cmd-" in shown
    assert "user column" not in shown


def test_commands_that_write_a_config_leave_a_crontab_alone(live):
    path = live.write("crontab", text := EXAMPLE.read_text())
    for command, advice in {
        ("schedule", "add", "a", "--when", "@daily", "--command", "x"): "add a line by hand",
        ("schedule", "remove", "vacuum"): "crontab:16: is a crontab",
        ("init",): "write its lines",
    }.items():
        assert advice in live.cli(*command, "-c", "crontab", code=2).stderr
    assert path.read_text() == text
