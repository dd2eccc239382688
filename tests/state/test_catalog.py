"""What the catalog keeps, so that no request walks every schedule, agrees with its schedules."""

import random

import trio

from schedsup.config import empty_config
from schedsup.config.code import declare_entry
from schedsup.state import catalog as module
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.protection import Protection


def declare(catalog, name, **keys):
    when = None if "after" in keys else "@daily"
    catalog.declare({name: declare_entry(catalog.config, name, when, {"command": "true"} | keys)})


def test_searches_counts_and_the_graph_follow_edits(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_SCANNED_AT_ONCE", 3)
    catalog, rng = Catalog(empty_config(tmp_path)), random.Random(1)
    names = [f"{letter}:{number}" for letter in "abc" for number in range(12)]
    for name in rng.choices(names, k=150):
        if rng.random() < 0.3:
            catalog.declare({name: None})
        else:
            declare(catalog, name, **rng.choice([{}, {"enabled": False}, {"after": "root"}]))
        limit, after = rng.choice([None, 1, 3, 7]), rng.choice([None, *names])
        prefix, schedules = rng.choice(["", "b", "b:1", "d"]), catalog.schedules

        found = trio.run(catalog.select, lambda each: each.enabled, limit, after, prefix)

        enabled = sorted(n for n, each in schedules.items() if each.enabled)
        expected = [n for n in enabled if n.startswith(prefix) and n > (after or "")]
        assert [each.name for each in found] == expected[:limit]
        assert catalog.disabled == schedules.keys() - enabled
        assert set(catalog.graph.descendants("root")) == {
            n for n in schedules if schedules[n].after
        }


def test_other_tasks_run_during_a_search_and_may_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_SCANNED_AT_ONCE", 1)
    catalog = Catalog(empty_config(tmp_path))
    for name in "abcdef":
        declare(catalog, name)

    async def remove():
        catalog.declare({"a": None, "f": None})

    async def search():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(remove)
            return await catalog.select(lambda _: True)

    assert [each.name for each in trio.run(search)] == list("abcde")


def test_the_programs_that_agents_are_kept_from_follow_edits(tmp_path):
    catalog = Catalog(empty_config(tmp_path))
    protection = Protection(Project.at(None, tmp_path), catalog)
    for script in ("/srv/old.sh", "/srv/new.sh"):
        declare(catalog, "job", command=script)
        assert protection.current("agent").programs == (script,)
