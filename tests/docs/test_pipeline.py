"""The example pipeline, through the commands that its comment gives."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_it_loads_a_good_day_and_cleans_up_after_a_bad_one(live):
    shutil.copytree(ROOT / "examples/pipeline", live.folder, dirs_exist_ok=True)
    tree = live.cli("check").stdout.split("\n\n")[1]
    assert tree.count("\n") == 4
    assert tree in (ROOT / "docs/pipelines.md").read_text()

    live.cli("schedule", "run", "extract", "--at", "2026-01-05")
    live.cli("schedule", "run", "extract", "--at", "2026-01-07", code=1)
    with closing(sqlite3.connect(live.folder / "warehouse.db")) as db:
        assert db.execute("SELECT * FROM days").fetchall() == [("2026-01-05", 2000, 2)]
    assert [path.name for path in (live.folder / "staging").iterdir()] == ["2026-01-05"]
    assert live.cli("logs", "cleanup").stdout.splitlines() == [
        "extract completed",
        "revenue failed",
        "customers completed",
        "load skipped",
    ]
