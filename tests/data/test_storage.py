"""Each kind of storage against a real server, from the command line and from jobs."""

import os
import time
from contextlib import contextmanager

import pytest

from pilotage import RefusedError
from pilotage_common.catalogue import Entry, Replica
from pilotage_common.credentials import Kind
from support import pilots, storage


@contextmanager
def _server(kind, shared, authority, dav):
    """Yields a folder's URL, where its files lie, and the credential that opens it."""
    if kind == "s3":
        with storage.s3(shared / kind, authority) as url:
            yield url, shared / "s3/bucket", (Kind.SECRET, storage.S3_SECRET)
    elif kind == "xrootd":
        with storage.xrootd(shared / kind, authority) as url:
            yield url, shared / "xrootd/files", (Kind.PROXY, authority.proxy())
    else:
        dav.tokens.add("opaque")
        yield f"{dav.url}/{kind}", dav.root / kind, (Kind.TOKEN, "opaque")


@pytest.mark.parametrize("kind", ["webdav", "s3", "xrootd"])
def test_an_element_takes_files_only_with_a_credential(
    kind, shared, authority, dav, new_grid, person, tmp_path
):
    with _server(kind, shared, authority, dav) as (url, folder, credential):
        grid = new_grid(storage=[{"name": "se", "url": url}])
        grid.start_pilot(**authority.variables)
        user, content = person(grid=grid), os.urandom(9 << 20)  # more than one part for S3
        (file := tmp_path / "a b.dat").write_bytes(content)
        refused = user.cli("data", "put", file, "in/", "--storage=se", status=1)
        assert url in refused.stderr and not list(user.data.ls())

        user.credentials.put(*credential)
        user.cli("data", "put", file, "in/", "--storage=se")
        [copy] = folder.glob(f"home/{user.name}/in/*-a b.dat")
        assert copy.read_bytes() == content
        job, _ = user.run(
            "cat 'a b.dat' > out; : > empty",
            f"""DataInputs = "lfn:in/a b.dat"; DataOutputs = {{
            [Files = {{"out", "empty"}}; To = "lfn:res/"; Storage = "SE"],
            [Files = "out"; To = "{url}/plain/named"]}};""",
        )
        assert job.state == "done", job.message
        assert (folder / "plain/named").read_bytes() == content
        assert [each.element for each in user.data.stat("res/out").replicas] == ["se"]
        user.cli("data", "get", "res", tmp_path)
        assert (tmp_path / "res/out").read_bytes() == content
        assert (tmp_path / "res/empty").read_bytes() == b""
        user.cli("data", "rm", "-r", "in")
        assert not copy.exists()

        job, _ = user.run("true", f'DataInputs = "{url}/absent";')
        assert (job.reason, job.fault, job.attempts) == ("input", "job", 1), job.message
        job, _ = person(grid=grid).run("true", f'DataInputs = "{url}/plain/named";')
        assert (job.reason, job.fault, job.attempts) == ("input", "job", 1), job.message


@pytest.fixture
def member(person, dav):
    """A user with a token that the WebDAV server accepts."""
    user = person()
    dav.tokens.add(token := storage.token(user.name, time.time() + 3600))
    user.credentials.put(Kind.TOKEN, token)
    return user


def test_a_damaged_replica_is_passed_over(member, shared):
    entry = member.put("f", "right", storage=["Disk", "Dav"])
    [copy] = (shared / "disk/home" / member.name).iterdir()
    copy.write_text("wrong")
    assert member.read("f") == "right"
    assert member.run("cat f", 'DataInputs = "lfn:f";')[1] == "right"
    member.data.register([Entry("only", entry.size, entry.checksum, (Replica(f"file://{copy}"),))])
    with pytest.raises(RefusedError, match="its checksum is"):
        member.read("only")


def test_a_busy_server_is_asked_again(member, dav):
    member.put("f", "text", storage=["Dav"])
    dav.outages = 2
    assert member.read("f") == "text" and not dav.outages


def test_a_pilot_fetches_a_shared_input_once(member, site, dav):
    (dav.root / "common.txt").write_text("shared")
    id = member.submit("cat common.txt", f'Count = 5; DataInputs = "{dav.url}/common.txt";')
    assert [site.output(job.id) for job in site.wait(id)] == [b"shared"] * 5
    assert [path for _, path, _ in dav.requests].count("/common.txt") == 1


def test_copies_go_where_they_are_asked_to(member):
    outputs = """DataOutputs = {[Files = "a"; To = "lfn:a"],
        [Files = "a"; To = "lfn:b"; Copies = 9],
        [Files = "a"; To = "lfn:c"; Copies = 2; Storage = "dav"; Avoid = "disk"]};"""
    assert member.run("echo x > a", outputs)[0].state == "done"
    places = {f.name[-1]: [each.element for each in f.replicas] for f in member.data.find("")}
    assert places == {"a": ["Disk"], "b": ["Disk", "central", "Dav"], "c": ["Dav", "central"]}


def test_a_copy_that_fails_goes_elsewhere_and_no_copy_is_a_failure(person):
    user, output = person(), 'DataOutputs = [Files = "a"; To = "lfn:{}"; Storage = "Dav"; {}];'
    assert user.run("echo x > a", output.format("kept", ""))[0].state == "done"
    job, _ = user.run("echo x > a", output.format("lost", 'Avoid = {"Disk", "central"}'))
    assert (job.state, job.reason, job.exit_code) == ("failed", "output", 0)
    assert "401" in job.message
    assert [each.name.rpartition("/")[2] for each in user.data.find("")] == ["kept"]


def test_inputs_in_place_are_listed_and_not_fetched(member, dav, shared):
    member.put("here", "on disk", storage=["Disk"])
    member.put("there", "at central")
    inputs = ", ".join(
        f'[Source = "{each}"; InPlace = true]' for each in ("lfn:here", "lfn:there", f"{dav.url}/x")
    )
    _, output = member.run("ls; cat list", f'DataInputs = {{{inputs}}}; DataList = "list";')
    *files, here, there, url = output.split()
    assert files == ["list", "stderr", "stdout", "there"]
    assert here.startswith(f"{shared}/disk/") and there.endswith("/there") and url == f"{dav.url}/x"


def test_a_pilot_without_root_hides_its_own_files_from_addresses_too(
    new_grid, person, dav, authority
):
    if not pilots.has_user_namespaces():
        pytest.skip("this kernel allows no user namespaces")
    grid = new_grid()
    pilots.start_pilot(grid, env=authority.variables)
    user = person(grid=grid)
    job, _ = user.run("true", f'DataInputs = "file://{grid.admin}";')
    assert (job.reason, job.fault) == ("input", "job")
    user.credentials.put(Kind.PROXY, authority.proxy())
    job, _ = user.run("echo x > a", f'DataOutputs = [Files = "a"; To = "{dav.url}/by-proxy/"];')
    assert (dav.root / "by-proxy/a").read_text() == "x\n", job.message


def test_an_address_reaches_only_what_the_job_itself_can(person, site, shared):
    """The pilot can read its profile and, as root, write anywhere. Its jobs cannot."""
    user = person()
    script = f"cat {site.pilot_profile} 2>/dev/null; true"
    own = user.run(script)[1]
    job, staged = user.run("cat pilot.toml", f'DataInputs = "file://{site.pilot_profile}";')
    assert staged == own == "" and (job.reason, job.fault) == ("input", "job")
    (closed := shared / "closed").mkdir(0o555)
    job, _ = user.run("echo x > a", f'DataOutputs = [Files = "a"; To = "file://{closed}/"];')
    assert (job.reason, job.fault) == ("output", "job") and not list(closed.iterdir())
    linked = f"ln -s {site.pilot_profile} a"
    job, _ = user.run(linked, 'DataOutputs = [Files = "a"; To = "lfn:a"];')
    assert "leads out of the job's folder" in job.message and not list(user.data.find(""))
