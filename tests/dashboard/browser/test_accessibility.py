"""Every view, in light on a desktop and in dark on a phone, with names too long for either."""

import re
from importlib.resources import files

LONG = "nightly-reconciliation-of-the-european-warehouse-inventory"
ENTRIES = [
    {"name": LONG, "when": "every 1h", "first_run": "now", "command": "seq 5; exit 3"},
    {"name": "cleanup", "after": LONG, "after_on": "done", "command": "true"},
    {"name": "digest", "when": "every 1h", "first_run": "now", "session": "review", "prompt": "Hi"},
]


def test_no_view_has_a_serious_fault_or_is_wider_than_its_screen(visitor, site):
    page = visitor.open()
    page.get_by_label("Credential").wait_for()
    visitor.check_accessibility()
    visitor.sign_in()
    page.get_by_role("navigation").wait_for()
    failed = site.live.ended(LONG)
    site.live.ended("cleanup")
    stored = ("--stored", "--when", "0 8 1 1 *", "--session", "review", "--prompt", "Hi")
    site.live.cli("schedule", "add", "kept", *stored)
    signs = {
        "": ".strip",
        "timeline": ".lane .mark",
        f"schedule/{LONG}": ".history",
        f"run/{failed['ticket']}": ".output",
        f"pipeline/{LONG}": ".graph",
        "cost": "main .card",
        "new": "textarea",
        "edit/kept": "textarea",
    }
    main = (files("schedsup.dashboard") / "static/main.js").read_text()
    assert {route.partition("/")[0] for route in signs} == set(re.findall(r'\["(\w*)", \[', main))
    for route, sign in signs.items():
        visitor.open(route).locator(sign).first.wait_for()
        page.locator("main .loading").wait_for(state="detached")
        visitor.check_accessibility()
