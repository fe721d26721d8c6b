"""Settings shared by every test."""

import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["support.grid"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Under PILOTAGE_TESTS_STRICT, a test that lacks a program fails instead of skipping."""
    report = yield
    if (
        report.skipped
        and os.environ.get("PILOTAGE_TESTS_STRICT")
        and "needs " in str(report.longrepr)
    ):
        report.outcome = "failed"
    return report
