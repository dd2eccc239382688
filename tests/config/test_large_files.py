import random

import pytest
import tomli

from schedsup.config import load_config, toml_file
from schedsup.entries.problems import Invalid

ENTRY = '[[entries]]\nname = "j{0}"\nwhen = "@daily"\ncommand = "echo {0}"\n'
ODD_PARTS = [
    "[entries.env]\nA = '{0}'\n",
    "[sessions.s{0}]\ncwd = '.'\n",
    "  [ limits ]\nmax_running = {0}\n",  # a mistake, if it comes twice
    "[[entries]]\nprompt = '''\n[[entries]]\nname = 'text'\n[link]\n'''\n",
    "[[ entries ]]\nat = 2030-01-01T00:00:00Z\r\n",
    "[entries]\n",
    "oops\n",
]
HEADS = ["", "", "include = []\n", "entries = []\n", "[entries.env]\n"]


def test_a_file_that_is_parsed_in_pieces_means_what_it_does_whole(monkeypatch):
    monkeypatch.setattr(toml_file, "PIECE_CHARS", 60)
    rng, in_pieces = random.Random(1), 0
    for _ in range(300):
        parts = [rng.choice(ODD_PARTS) if rng.random() < 0.1 else ENTRY for _ in range(20)]
        text = rng.choice(HEADS) + "".join(part.format(n) for n, part in enumerate(parts))
        try:
            expected = tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            with pytest.raises(Invalid) as caught:
                toml_file.parse(text)
            assert caught.value.line == error.lineno
            continue
        found = toml_file.parse(text)
        assert len(found["entries"]) == len(expected["entries"])
        assert found | {"entries": list(found["entries"])} == expected
        in_pieces += toml_file._parse_in_pieces(text) is not None
    assert in_pieces > 50


def test_a_reload_keeps_the_objects_of_what_is_unchanged(load):
    old = load(ENTRY.format(1) + ENTRY.format(2))
    texts = {old.path: ENTRY.format(1) + ENTRY.format(2).replace("echo", "exit")}
    new = load_config(old.path, {"TZ": "Europe/Paris"}, texts=texts, known=old.schedules)
    assert new.schedules["j1"] is old.schedules["j1"]
    assert new.schedules["j2"].job.runner.command == "exit 2"
