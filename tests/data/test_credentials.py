"""Storage credentials: who gets them, and what happens when they change or expire."""

import time

import pytest

from pilotage import InvalidError
from pilotage_common.credentials import Kind
from support import storage
from support.grid import until


def test_only_the_owners_jobs_get_them_and_the_store_holds_no_plain_text(new_grid, person):
    grid = new_grid()
    grid.start_pilot()
    owner, other = person(grid=grid), person(grid=grid)
    (file := grid.folder / "token").write_text("very-private\n")
    [listed] = owner.json("credential", "put", "token", file)
    assert (listed["kind"], listed["value"]) == ("token", "")
    grid.central.crash()
    assert not any(b"very-private" in f.read_bytes() for f in grid.home.rglob("*") if f.is_file())
    grid.start_central()
    script = 'stat -c %a "$BEARER_TOKEN_FILE" && cat "$BEARER_TOKEN_FILE"; true'
    job, output = owner.run(script, 'OutputSandbox = {".*"};')
    assert output == "600\nvery-private"
    assert owner.client.fetch(job.id, grid.folder / "fetched").files == 2
    assert other.run(script)[1] == "" and not other.credentials.ls()


def test_a_fresh_deposit_reaches_a_running_job(person, site):
    user = person()
    user.credentials.put(Kind.SECRET, "old")
    script = """f=$PILOTAGE_SECRET_FILE; cat $f; until grep new $f; do sleep 0.05; done
        while [ -e $f ]; do sleep 0.05; done"""
    id = user.submit(script)
    until(lambda: site.output(id) == b"old")
    user.credentials.put(Kind.SECRET, "new")
    until(lambda: site.output(id) == b"oldnew\n")
    user.credentials.rm(Kind.SECRET)
    assert site.wait(id)[0].state == "done"


def test_an_expired_one_holds_jobs_until_it_is_renewed(person, site, authority):
    user = person()
    user.credentials.put(Kind.PROXY, authority.proxy(hours=-1))
    id = user.submit('head -1 "$X509_USER_PROXY"')
    assert person().run("true")[0].state == "done"
    [job] = user.client.ps(id)
    assert (job.state, job.attempts) == ("held", 0)
    assert "proxy expired" in user.client.status(id).notes[0]
    assert "credential put proxy" in user.client.why(id).lines[0]
    user.credentials.put(Kind.PROXY, authority.proxy())
    assert site.wait(id)[0].state == "done" and b"BEGIN CERTIFICATE" in site.output(id)


def test_outputs_wait_for_a_token_that_expired_during_the_run(person, site, dav):
    user, go = person(), site.scratch / "expired"
    user.credentials.put(Kind.TOKEN, storage.token("first", time.time() + 3600))
    output = f'DataOutputs = [Files = "f"; To = "{dav.url}/late"];'
    id = user.submit(f"echo on; until [ -e {go} ]; do sleep 0.05; done; echo x > f", output)
    until(lambda: site.output(id))
    user.credentials.put(Kind.TOKEN, storage.token("second", time.time() - 1))
    go.touch()
    until(lambda: any(each.event == "held" for each in user.client.trace(f"{id}.0")))
    dav.tokens.add(fresh := storage.token("third", time.time() + 3600))
    user.credentials.put(Kind.TOKEN, fresh)
    [job] = site.wait(id)
    assert (job.state, job.attempts, (dav.root / "late").read_text()) == ("done", 1, "x\n")


def test_a_token_goes_only_to_the_hosts_that_it_is_for(new_grid, person, dav):
    user, url = person(grid=new_grid()), f"{dav.url}/scoped"
    (dav.root / "scoped").write_text("text")
    dav.tokens.add("scoped")
    user.credentials.put(Kind.TOKEN, "scoped")
    assert "no token was sent" in user.cli("data", "register", "f", url, status=1).stderr
    assert ("GET", "/scoped", "scoped") not in dav.requests
    user.credentials.put(Kind.TOKEN, "scoped", hosts=["localhost"])
    assert user.data.measure(url).size == 4


@pytest.mark.parametrize(
    ("kind", "value"), [(Kind.PROXY, "text"), (Kind.TOKEN, "a\r\nb"), (Kind.SECRET, " ")]
)
def test_what_is_no_credential_is_refused(person, kind, value):
    with pytest.raises(InvalidError, match=kind):
        person().credentials.put(kind, value)
