from schedsup.config import load_config

# The rules that docs/config.md states.
LINES = {
    "PLAIN =  a b  ": "a b",
    "export EXPORTED=a": "a",
    "COMMENT=a #b": "a",
    "HASH=a#b": "a#b",
    "EMPTY=": "",
    'DOUBLE="q #r" # s': "q #r",
    r'ESCAPES="a\n\t\"\\\d"': 'a\n\t"\\\\d',
    r"SINGLE='a\n\''": "a\\n'",
    r"BARE=C:\new": r"C:\new",
    'LINES="a\nb"': "a\nb",
    'UNEXPANDED="${PLAIN} $PLAIN ~"': "${PLAIN} $PLAIN ~",
    "TWICE=1\n# a comment\n\nTWICE=2": "2",
}


def test_an_env_file_follows_the_rules_of_dotenv(tmp_path):
    (tmp_path / "env").write_text("\n".join(LINES))
    (path := tmp_path / "a.toml").write_text('[sessions.a]\nenv_file = "env"')
    names = (line.removeprefix("export ").partition("=")[0].strip() for line in LINES)
    expected = dict(zip(names, LINES.values(), strict=True))
    assert dict(load_config(path, {}).sessions["a"].place.env) == expected
