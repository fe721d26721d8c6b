"""Sessions, pasted job files, and the answers behind the pages."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import pilotage
from pilotage_common.profiles import read_profile
from support.grid import until
from support.web import api, request

FROM_PAGE = {"X-Pilotage-Page": "1", "Sec-Fetch-Site": "same-origin"}


def log_in(grid):
    code = grid.json("dashboard")["url"].rpartition("/")[2]
    assert request(grid, "POST", "/session", code).status == 403
    cookie = request(grid, "POST", "/session", code, FROM_PAGE).headers["Set-Cookie"]
    assert request(grid, "POST", "/session", code, FROM_PAGE).status == 401
    assert all(word in cookie for word in ("HttpOnly", "Secure", "SameSite=Strict"))
    return {"Cookie": cookie.partition(";")[0]}


def test_only_the_dashboards_own_pages_change_things(grid):
    cookie, id = log_in(grid), grid.submit("true", 'Site = "nowhere";')
    kill = f"/api/v1/submissions/{id}/kill"
    for headers in ({}, FROM_PAGE | {"Sec-Fetch-Site": "same-site"}):
        assert request(grid, "POST", kill, None, cookie | headers).status == 403
    assert not grid.client.status(id).finished
    assert request(grid, "POST", kill, None, cookie | FROM_PAGE).json["counts"]["killed"] == 1
    request(grid, "DELETE", "/session", None, cookie | FROM_PAGE)
    assert request(grid, "GET", "/api/v1/overview", None, cookie).status == 401


def paste(grid, text, status=200, **fields):
    file = {"key": "a-key-for-checks", "text": text, "check_only": True, **fields}
    return api(grid, "/pages/job-files", file, status=status)


@pytest.mark.parametrize(
    "text",
    [
        "executable = /bin/echo\narguments = $(x)\nqueue x from {file}",
        "executable = /bin/echo\narguments = $(x)\nqueue x matching {file.parent}/*",
        'Executable = "/bin/cat"; InputSandbox = {{"{file}"}};',
    ],
)
def test_a_pasted_file_cannot_read_centrals_files(grid, tmp_path, text):
    (file := tmp_path / "items").write_text("private\n")
    assert "it needs" in paste(grid, text.format(file=file), status=400)["error"]


def test_a_pasted_file_cannot_read_centrals_environment(grid):
    checked = paste(grid, "executable = /bin/echo\narguments = x$ENV(XDG_CONFIG_HOME)\nqueue 4")
    assert (checked["dialect"], checked["submitted"]["count"]) == ("htcondor", 4)
    assert checked["parts"][0]["command"]["arguments"] == ["x"]


def test_failures_are_grouped_and_found_until_they_are_resubmitted(grid, tmp_path):
    mended = grid.scratch / tmp_path.name
    id = grid.submit(f"[ -e {mended} ] || exit $((_INDEX_ % 3))", "Count = 120;")
    grid.wait(id)
    causes = api(grid, f"/pages/submissions/{id}")["causes"]
    assert [(c["ending"]["exit_code"], c["jobs"], c["sites"]) for c in causes] == [
        (1, 40, {"home": 40}),
        (2, 40, {"home": 40}),
    ]
    first = api(grid, f"/pages/submissions/{id}/jobs?state=failed")
    rest = api(grid, f"/pages/submissions/{id}/jobs?state=failed&start={first['next']}")
    listed = [job["id"] for job in first["jobs"] + rest["jobs"]]
    assert (listed, rest["next"]) == ([f"{id}.{n}" for n in range(120) if n % 3], None)
    assert len(api(grid, f"/pages/submissions/{id}/jobs?state=done")["jobs"]) == 40
    assert api(grid, "/pages/submissions?show=failed")["rows"][0]["status"]["id"] == id
    mended.touch()
    grid.client.resubmit(f"{id}.1")
    grid.wait(id)
    assert sorted(c["jobs"] for c in api(grid, f"/pages/submissions/{id}")["causes"]) == [39, 40]
    assert any("79 jobs failed" in each["text"] for each in grid.json("top")["notices"])


def test_waiting_jobs_are_listed_without_a_record_for_each(grid):
    id = grid.submit("true", 'Count = 1000000; Site = "nowhere";')
    grid.client.kill(f"{id}.999998")
    page = api(grid, f"/pages/submissions/{id}/jobs?state=waiting&start=999997")
    grid.client.kill(id)
    assert [job["id"] for job in page["jobs"]] == [f"{id}.999997", f"{id}.999999"]


def test_a_node_shows_where_jobs_run_but_not_whose_they_are(grid):
    id, path = grid.submit("while :; do :; done"), f"/pages/pilots/{grid.pilot.id}"
    until(lambda: api(grid, path)["pilot"]["used"], "the pilot's news")
    node, stranger = api(grid, path), api(grid, path, profile=grid.add_user("onlooker"))
    grid.client.kill(id)
    [job] = node["occupants"]
    assert job["job"]["id"] == f"{id}.0"
    assert set(job["cpus"]) <= {cpu[0] for cpu in node["cpus"]} and node["cpus"]
    assert [each["job"] for each in stranger["occupants"]] == [None]


def test_a_large_output_downloads_under_its_name(grid):
    id = grid.submit("head -c 99999 /dev/zero > 'a\";b.html'", 'OutputSandbox = {"*.html"};')
    grid.wait(id)
    path = f"/api/v1/pages/jobs/{id}/output?name=a%22%3Bb.html"
    answer = request(grid, "GET", path, None, log_in(grid))
    assert answer.body == bytes(99999)
    assert answer.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%22%3Bb.html"
    assert answer.headers["Content-Type"] == "application/octet-stream"


def test_top_tells_what_needs_attention(new_grid):
    grid = new_grid()
    grid.submit("true", "Count = 1200;")
    until(lambda: grid.json("top")["jobs"]["waiting"] == 1200)
    assert "!! No pilot is connected for 1,200 waiting jobs." in grid.cli("top").stdout


def test_the_demo_runs_jobs_and_leaves_nothing(grid, tmp_path):
    demo = grid.start("demo", "--json", TMPDIR=tmp_path)
    demo.until(lambda: demo.output.endswith("\n"), "the demo's link")
    told = json.loads(demo.output)
    assert urlsplit(told["url"]).netloc in read_profile(Path(told["profile"])).urls[0]
    with pilotage.Client(told["profile"]) as client:
        demo.until(lambda: len(client.pilots()) == 3, "its pilots")
        demo.until(lambda: client.monitoring.overview().total.used, "its jobs to run")
        assert "memory-hog" in [each.name for each in client.submissions()]
    assert demo.stop() == 0
    until(lambda: not list(tmp_path.iterdir()), "its folder to go")
