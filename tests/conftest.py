import os
from contextlib import closing

import pytest

pytest.register_assert_rewrite("live")

from live import Live  # noqa: E402


@pytest.fixture
def live(tmp_path):
    with closing(Live(tmp_path)) as project:
        yield project


def _forbid_skip(report):
    """In CI, all that a test needs is installed, but for the contract's published files."""
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not reason.startswith("Skipped: the contract's "):
            report.outcome, report.longrepr = "failed", f"CI allows no skips. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
