import json

FILES = {
    "jobs.py": "open('ran', 'w')\nfrom os import getcwd\ndef work(): ...\nclass A:\n    b = print",
    "lazy.py": "def __getattr__(name): ...",
    "broken.py": "\ndef work(:",
    "shop/__init__.py": "open('ran', 'w')",
    "shop/bare/tasks.py": "async def work(): ...",
    "lib/extra.py": "def work(): ...",
    "bin/tool": "",
}


def check_notes(cli, project, expected):
    """Each entry's keys, with the words of its only note, or None if it has none."""
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (project / "bin/tool").chmod(0o755)
    entries = (
        f'[[entries]]\nname = "e{n}"\nwhen = "manual"\n{keys}\n' for n, keys in enumerate(expected)
    )
    (project / "schedules.toml").write_text("".join(entries))
    shown = cli("check", "--json").stdout
    for schedule, (keys, words) in zip(
        json.loads(shown)["schedules"], expected.items(), strict=True
    ):
        assert [bool(words) and words in note for note in schedule["notes"]] == [True] * bool(
            words
        ), keys
    assert "hunter2" not in shown
    assert not (project / "ran").exists()


def test_check_notes_a_missing_function_and_runs_no_module(cli, project):
    targets = {
        "jobs:nope": "the module jobs has no nope",
        "nope:work": "the module nope is not found",
        "jobs.nope:work": "the module jobs.nope is not found",
        "shop.bare.nope:work": "is not found",
        "shop.bare.tasks:nope": "has no nope",
        "broken:work": "syntax error on line 2",
        "extra:work": "is not found",
    }
    targets |= dict.fromkeys(["jobs:work", "jobs:getcwd", "jobs:A.b", "lazy:any"])
    targets |= dict.fromkeys(["shop.bare.tasks:work", "time:time", "os.path:join", "json:dumps"])
    expected = {f'python = "{target}"': words for target, words in targets.items()}
    check_notes(cli, project, expected | {'python = "extra:work"\nenv.PYTHONPATH = "lib"': None})


def test_check_notes_a_missing_program(cli, project):
    expected = {
        'command = ["no-such-prog"]': "no-such-prog is not on PATH, so its command",
        'command = "no-such-prog hunter2 | cat"': "no-such-prog is not on PATH",
        'command = ["./jobs.py"]': "./jobs.py is missing or not executable",
        'command = ["curl -u hunter2"]': "holds spaces",
        'command = "true"\nprecheck = ["tool"]': "tool is not on PATH, so its precheck",
        'command = "true"\nverify = "bin/nope"': "so its verify",
        'command = ["bin/tool"]': None,
        'command = ["./tool"]\ncwd = "bin"': None,
        'command = ["tool"]\nenv.PATH = "bin"': None,
        'command = "cd bin && ./tool"': None,
        'command = "A=hunter2 $TOOL"': None,
        'command = "f () { :; }; f"': None,
        'command = ["nope"]\nenabled = false': None,
    }
    check_notes(cli, project, expected)
