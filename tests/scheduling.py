"""A pytest plugin: the order in which xdist's workers take the tests, under `--dist loadgroup`."""

from collections import defaultdict

import pytest

# These take seconds each, so they are all begun while quick ones remain to fill the other workers.
_SLOW_FOLDERS = ("agents", "cluster", "dashboard", "docs", "formats", "packaging", "servers")
_SLOW_BEGUN_BY = 0.7


def _shares_a_fixture(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(overrides[-1].scope == "module" for overrides in definitions)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Spread each folder over the whole run, so that tests that wait overlap those that compute."""
    if not getattr(config.option, "loadgroup", False):
        return
    folders = defaultdict(dict)
    for item in items:
        unit = item.nodeid
        if _shares_a_fixture(item):  # one worker takes them all, and sets it up once
            item.add_marker(pytest.mark.xdist_group(unit := item.nodeid.partition("::")[0]))
        folder = item.nodeid.removeprefix("tests/").partition("/")[0]
        folders[folder].setdefault(unit, []).append(item)
    places = {
        item: number / len(units) * (_SLOW_BEGUN_BY if folder in _SLOW_FOLDERS else 1)
        for folder, units in folders.items()
        for number, unit in enumerate(units.values())
        for item in unit
    }
    items.sort(key=places.get)
