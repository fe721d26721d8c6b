"""`report` on a real grid."""

import csv
from datetime import UTC, datetime, timedelta

import pytest

import pilotage
from support.grid import STORES, until


@pytest.mark.parametrize("store", STORES)
def test_totals_equal_the_jobs_and_outlive_a_crash_and_the_jobs(new_grid, store):
    grid = new_grid(store)
    grid.start_pilot("--site==cmd")
    profile = grid.add_user("alice", "--group=atlas")
    with pilotage.Client(profile) as alice:
        hers = grid.wait(alice.submit(grid.job_file("seq 99999", "Count = 7;")).id)
    grid.central.crash()
    grid.start_central()
    jobs = hers + grid.wait(grid.submit("exit 1", "Count = 2;"))
    report = grid.json("report", "--by=user,group", "--period=year")
    total = report["total"]
    assert (total["jobs"], total["attempts"], total["failed_attempts"]) == (9, 9, 2)
    assert total["cpu_seconds"] == pytest.approx(sum(job.cpu_seconds for job in jobs))
    assert total["core_seconds"] == pytest.approx(sum(job.wall_seconds for job in jobs))
    assert total["normalised_seconds"] == pytest.approx(10 * total["core_seconds"])
    assert {(row["user"], row["group"]) for row in report["rows"]} == {
        ("alice", "atlas"),
        ("admin", "default"),
    }
    assert report["dialects"] == [{"name": "pilotage", "submissions": 2, "jobs": 9}]
    assert {"name": "array", "submissions": 2, "jobs": 9} in report["features"]
    assert grid.json("report", profile=profile)["total"]["jobs"] == 7
    [row] = csv.DictReader(grid.cli("report", "--by=site", "--csv").stdout.splitlines())
    assert (row["site"], row["jobs"]) == ("'=cmd", "9")
    later = datetime.now(UTC).date() + timedelta(2)
    assert not grid.client.monitoring.report(since=later).rows

    grid.central.stop()
    with (grid.home / "config.toml").open("a") as settings:
        settings.write("retention = 1\n")
    grid.start_central()
    until(lambda: not grid.client.submissions(), "the jobs to be deleted")
    assert grid.client.monitoring.report().total.cpu_seconds == pytest.approx(total["cpu_seconds"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--by=colour"], "not one of user, group, site"),
        (["--since=2026-02-02", "--until=2026-02-01"], "runs backwards"),
        (["--since=yesterday"], "--since"),
    ],
)
def test_a_wrong_question_is_refused(grid, flags, cause):
    assert cause in grid.cli("report", *flags, status=2).stderr
