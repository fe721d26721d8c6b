"""Roles, ownership, managers, revocation and user lists."""

import stat
from contextlib import closing
from hashlib import sha256

import pytest

from pilotage import Client, Command, ForbiddenError, InputFile, JobSpec, Prepared, RefusedError
from pilotage.connection import Connection
from pilotage_common.api import Bundle, Digests
from pilotage_common.parts import Part
from pilotage_common.profiles import read_profile

WAITING = 'Site = "nowhere";'


def test_each_role_keeps_to_its_own_commands(grid):
    user = grid.add_user("ursula")
    assert "role admin" in grid.cli("admin", "user", "list", profile=user, status=1).stderr
    assert "role" in grid.cli("ps", profile=grid.pilot_profile, status=1).stderr
    refused = grid.cli("pilot", "--workdir", grid.folder / "refused", profile=user, status=1)
    assert "profile" in refused.stderr.partition("error: ")[2]


def test_only_the_owner_a_manager_or_an_admin_reaches_a_job(grid, tmp_path):
    owner = grid.add_user("olga", "--group=atlas")
    colleague = grid.add_user("carl", "--group=atlas")
    manager = grid.add_user("mina", "--manages=atlas")
    id = grid.json("submit", grid.job_file("true", WAITING), profile=owner)["id"]
    with Client(colleague) as other:
        calls = [other.status, other.wait, other.kill, other.resubmit, other.trace, other.why]
        calls += [other.profile, lambda id: other.fetch(id, tmp_path)]
        calls += [lambda id: list(other.ps(id)), lambda id: list(other.logs(id))]
        for call in calls:
            with pytest.raises(RefusedError, match="you have no submission"):
                call(id)
        with pytest.raises(ForbiddenError, match="not in the group 'cms'"):
            other.submit(grid.job_file("true", 'Group = "cms";'))
    assert grid.json("ps", profile=colleague) == []
    assert [job["id"] for job in grid.json("ps", profile=manager)] == [f"{id}.0"]
    assert grid.json("kill", id, profile=manager)["counts"]["killed"] == 1
    assert "mina" in grid.cli("trace", id, profile=owner).stdout


def test_knowing_a_hash_gives_nobody_the_file(grid):
    grid.submit("true", 'InputSandbox = {"in"};', **{"in": "the admin's own"})
    wanted = InputFile("in", sha256(b"the admin's own").hexdigest())
    prepared = Prepared((Part(JobSpec(Command("/bin/true"), inputs=(wanted,))),), {})
    with Client(grid.add_user("hank")) as other, pytest.raises(RefusedError, match="uploaded"):
        other.submit_prepared(prepared)


def test_a_download_needs_a_submission_of_the_callers_that_uses_the_file(grid):
    owners = grid.submit("true", 'InputSandbox = {"in"};', **{"in": "only mine"})
    digest = sha256(b"only mine").hexdigest()
    profile = grid.add_user("dora")
    own = grid.json("submit", grid.job_file("true"), profile=profile)["id"]
    with closing(Connection(read_profile(profile), print)) as connection:
        for id in (owners, own):
            with pytest.raises(RefusedError, match="no such file"):
                connection.exchange("GET", f"/submissions/{id}/files/{digest}", b"".join)
            with pytest.raises(RefusedError, match="no such file"):
                connection.call("POST", f"/submissions/{id}/files", Bundle, Digests([digest]))


def test_credentials_are_revoked_one_at_a_time_or_with_their_user(grid):
    first, second = grid.add_user("rita", "--group=lhcb"), grid.add_user("rita")
    [rita] = [user for user in grid.json("admin", "user", "list") if user["name"] == "rita"]
    assert rita["groups"] == ["lhcb"]
    grid.cli("admin", "user", "revoke", "rita", "--credential", rita["credentials"][0])
    assert "revoked" in grid.cli("ps", profile=first, status=1).stderr
    grid.cli("ps", profile=second)
    grid.cli("admin", "user", "remove", "rita")
    grid.cli("ps", profile=second, status=1)


def test_a_revoked_pilot_is_cut_off(new_grid):
    grid = new_grid()
    pilot = grid.start_pilot()
    grid.cli("admin", "user", "revoke", "pilot")
    assert pilot.wait(60) == 1
    assert not any(each.connected for each in grid.client.pilots())


def test_a_spreadsheet_is_imported_again_and_again(grid, tmp_path):
    sheet, profiles = tmp_path / "users.csv", tmp_path / "profiles"
    rows = 'Name;Email;Groups;Manages\r\nana;a@b;"belle, dune";belle\r\n;;;\r\nben ;;belle;\r\n'
    sheet.write_bytes(rows.encode("utf-8-sig"))
    importing = ("admin", "user", "import", sheet, "--profiles", profiles)
    assert grid.json(*importing)["added"] == ["ana", "ben"]
    assert stat.S_IMODE((profiles / "ana.toml").stat().st_mode) == 0o600
    sheet.write_text("name,groups\nana,belle dune\nben,dune\n")
    again = grid.json(*importing)
    assert again == {"added": [], "changed": ["ben"], "unchanged": ["ana"], "profiles": []}
    grid.cli("ps", profile=profiles / "ben.toml")
    belle = {"name": "belle", "members": ["ana"], "managers": ["ana"]}
    assert belle in grid.json("admin", "group", "list")
    grid.cli("admin", "group", "remove", "belle")
    assert "belle" not in grid.cli("admin", "group", "list").stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"zoe,user\n", "users.csv:1: the first row must hold headings"),
        (b"name,role\nzoe,user\nyan,boss\n", "users.csv:3: 'boss' is not a role"),
        (b"name\nzoe\nzoe\n", "users.csv:3: zoe is listed twice"),
        (b"name,groups\nzoe,a,b\n", "users.csv:2: there are more cells"),
        (b"name\nzo\xe9\n", "not UTF-8"),
    ],
)
def test_a_bad_row_imports_nobody(grid, tmp_path, content, cause):
    (tmp_path / "users.csv").write_bytes(content)
    assert cause in grid.cli("admin", "user", "import", tmp_path / "users.csv", status=2).stderr
    assert "zoe" not in [each.user.name for each in grid.client.admin.users()]
