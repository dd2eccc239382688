import re
from pathlib import Path

from schedsup.entries.keys import KEYS


def test_the_config_reference_has_a_row_for_every_key():
    page = (Path(__file__).parents[2] / "docs/config.md").read_text()
    first_cells = " ".join(re.findall(r"(?m)^\| ([^|]*)\|", page))
    assert KEYS.keys() <= set(re.findall(r"`(\w+)`", first_cells))
