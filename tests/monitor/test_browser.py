"""The dashboard in a real browser."""

import pytest
from playwright.sync_api import expect

import pilotage
from support.browser import chromium, new_page
from support.grid import Grid, until

MARKUP = "<img src=x id=planted onerror=alert(1)>"
SCRIPT = f"""#!/bin/sh
echo "started {MARKUP}"
until [ -e "$1" ]; do sleep 0.1; done
echo "result of $PILOTAGE_JOB_INDEX" > result.txt
[ "$PILOTAGE_JOB_INDEX" = 0 ] || {{ echo "no calibration" >&2; exit 3; }}
"""


@pytest.fixture(scope="module")
def site():
    with Grid() as grid:
        grid.pilot = grid.start_pilot("--site=home")
        yield grid


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, site):
    with new_page(browser) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(site.client.monitoring.login_link().url)
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page


def visit(page, path):
    page.goto(f"{page.url.partition('#')[0]}#/{path}")
    page.wait_for_selector(f'[id="page:{path}"]')


def state(page):
    return expect(page.locator("h1 .badge"))


def test_submit_watch_find_the_cause_and_download(site, page, tmp_path):
    (tmp_path / "work.sh").write_text(SCRIPT)
    job_file = (
        f'JobName = "{MARKUP}"; Executable = "work.sh"; Arguments = {{"{site.scratch}/go"}};\n'
        'OutputSandbox = {"result.txt"}; Count = 2;'
    )
    page.get_by_role("link", name="Submit", exact=True).click()
    page.get_by_label("Job file").fill("Executable = 'a';\nCount = ;")
    expect(page.locator(".notice.failed")).to_contain_text("job.jdl:")
    page.get_by_label("Job file").fill(job_file)
    page.get_by_label("Input files").set_input_files(tmp_path / "work.sh")
    expect(page.locator(".facts")).to_contain_text("Inputswork.sh")
    expect(page.locator(".notice.done")).to_contain_text("2 jobs, read as pilotage")
    page.get_by_role("button", name="Submit").click()

    state(page).to_have_text("running")
    expect(page.locator("h1")).to_contain_text(MARKUP)
    id = page.url.rpartition("/")[2]
    page.get_by_role("link", name=f"{id}.0").click()
    expect(page.locator(".log")).to_have_text(f"started {MARKUP}")
    expect(page.get_by_role("img", name="Memory over time")).to_be_visible()
    assert not page.locator("#planted").count()
    page.get_by_role("link", name=site.pilot.id[:8]).click()
    expect(page.locator("a.cpu", has_text=f"{id}.0")).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    (site.scratch / "go").touch()
    page.get_by_role("link", name="1 job failed").click()
    expect(page.locator(".causes")).to_contain_text("1 job: Exit code 3")
    page.get_by_role("link", name=f"See job {id}.1").click()
    expect(page.locator(".notice.failed")).to_contain_text("the job’s fault")  # noqa: RUF001
    expect(page.locator(".log")).to_have_text("no calibration")

    site.wait(id)
    visit(page, f"jobs/{id}.0")
    with page.expect_download() as started:
        page.get_by_role("link", name="result.txt").click()
    assert started.value.suggested_filename == "result.txt"
    assert started.value.path().read_text() == "result of 0\n"


def test_hold_release_kill_and_run_again_by_keyboard(site, page):
    id = site.submit("true", 'Site = "nowhere";')
    visit(page, f"jobs/{id}")
    expect(page.locator(".sentences")).to_contain_text("nowhere")
    for button, then in {
        "Hold": "held",
        "Release": "waiting",
        "Kill": "killed",
        "Run again": "waiting",
    }.items():
        page.get_by_role("button", name=button).press("Enter")
        state(page).to_have_text(then)
    assert site.client.kill(id).counts["killed"] == 1


def test_every_page_fits_a_phone(site, page):
    id = site.submit(f"echo {'x' * 300}; exit 1", f'JobName = "{"long" * 40}"; Profile = true;')
    site.wait(id)
    page.set_viewport_size({"width": 360, "height": 640})
    pages = ["sites", f"sites/{site.pilot.id}", "jobs", f"jobs/{id}", f"jobs/{id}.0"]
    for path in (*pages, "shares", "cpus", "accounting", "submit", ""):
        visit(page, path)
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, path


def test_a_session_has_its_users_rights_and_ends_with_their_credential(site, browser):
    theirs = site.submit("true")
    with pilotage.Client(site.add_user("alice")) as alice, new_page(browser) as page:
        page.goto(url := alice.monitoring.login_link().url)
        expect(page.locator(".account")).to_contain_text("alice")
        until(lambda: "login" not in page.url)
        visit(page, "jobs")
        expect(page.locator(".empty")).to_contain_text("No submissions yet")
        visit(page, f"jobs/{theirs}")
        expect(page.locator(".empty")).to_contain_text("You have no submission")
        site.client.admin.revoke("alice")
        expect(page.locator(".empty")).to_contain_text("Log in from your terminal")
        page.goto(url)
        expect(page.locator(".empty")).to_contain_text("has been used")
