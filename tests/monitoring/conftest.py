import re
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from live import PATIENCE_S

DOCS = Path(__file__).parents[2] / "docs"


class Port:
    """A supervisor's TCP port, as a prober or a scraper sees it."""

    def __init__(self, address):
        self.url = f"http://{address}"

    def ask(self, path, method="GET", token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        options = {"timeout": PATIENCE_S, "trust_env": False, "verify": False}
        return httpx.request(method, self.url + path, headers=headers, **options)

    def checks(self):
        """The state, and the statuses of /healthz and /readyz."""
        health = self.ask("/healthz")
        return health.json()["state"], health.status_code, self.ask("/readyz").status_code

    def families(self, token=None):
        return list(text_string_to_metric_families(self.ask("/metrics", token=token).text))

    def figures(self, token=None):
        """By name without its prefix, then the labels' values: `runs_total failed`."""
        return {
            " ".join([s.name.removeprefix("schedsup_"), *s.labels.values()]).strip(): s.value
            for family in self.families(token)
            for s in family.samples
        }


@pytest.fixture
def port_at():
    return Port


@pytest.fixture
def listening(live):
    """Starts a supervisor on a free port, and gives it and the port."""

    def start(*entries, **tables):
        live.configure(*entries, **tables)
        supervisor = live.start("--listen", "127.0.0.1:0", env={"SCHEDSUP_TOKEN": "t"})
        return supervisor, Port(supervisor.expect("ready")["listen"])

    return start


@pytest.fixture
def documented():
    """The rows of the first table under a heading, as lists of cells."""

    def rows(page, heading):
        section = (DOCS / page).read_text().partition(f"\n## {heading}\n")[2]
        lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
        return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]

    return rows
