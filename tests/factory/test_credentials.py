"""What a site's profile, a bootstrap secret and a pilot's token are good for, and for how long."""

import asyncio
import secrets

import pytest
from msgspec import structs

from pilotage import Client, ForbiddenError, NotFoundError, RefusedError, UnauthenticatedError
from pilotage.connection import Connection
from pilotage_central.supply.ledger import TOKEN_SECONDS, Ledger
from pilotage_common import supply
from pilotage_common.api import Role
from pilotage_common.messages import PilotInfo
from pilotage_common.profiles import read_profile
from pilotage_common.resources import Resources
from pilotage_pilot import credential
from pilotage_pilot.link import Link
from support.factories import Site
from support.scheduling import at_once
from support.supply import World


def new_pilot(site):
    """Returns the profile that the factory would put in a batch script."""
    profile, secret = read_profile(site.profile), supply.BOOTSTRAP_PREFIX + secrets.token_hex(20)
    with Client(profile) as client:
        client.sites.register("main", supply.NewPilots([secret]))
    return structs.replace(profile, token=secret)


def ask(profile, method, path, body=None):
    connection = Connection(profile, print)
    try:
        return connection.call(method, path, object, body)
    finally:
        connection.close()


def test_a_sites_profile_reaches_neither_jobs_nor_other_sites(grid):
    mine, theirs = Site(grid, "Mine", {}), Site(grid, "Theirs", {})
    pilot = supply.supplied_id(new_pilot(theirs).token)
    with Client(mine.profile) as client:
        assert client.sites.pilots("main") == []
        for call in (client.sites.withdraw, client.sites.pilot_log):
            with pytest.raises(NotFoundError):
                call(pilot)
        for call in (client.submissions, client.sites.listing):
            with pytest.raises(ForbiddenError):
                call()
    assert "ignore case" in grid.cli("admin", "site", "add", "mine", status=1).stderr


def test_a_secret_works_once_for_its_own_site_and_ends_with_the_site(new_grid):
    grid = new_grid()
    profile, path = new_pilot(Site(grid, "Real", {})), grid.folder / "once.toml"
    path.write_text(profile.as_text())
    with pytest.raises(ForbiddenError):
        ask(profile, "GET", "/pilot/link")
    flags = ["pilot", "--profile", path, "--workdir", grid.scratch, "--site=Claimed"]
    pilot = grid.start(*flags)
    [seen] = pilot.until(grid.client.pilots, "it to connect")
    assert (seen.id, seen.site) == (supply.supplied_id(profile.token), "Real")
    assert "has been used" in grid.cli(*flags, "--workdir", grid.folder, status=1).stderr
    grid.central.crash()
    grid.start_central()
    assert [job.pilot for job in grid.wait(grid.submit("true"))] == [seen.id]
    grid.cli("admin", "site", "remove", "Real")
    assert pilot.wait(60) == 1


def test_a_pilot_renews_its_token_on_a_timer_even_if_answers_are_lost(grid, monkeypatch):
    profile, tokens = new_pilot(Site(grid, "Lossy", {})), []
    monkeypatch.setattr(credential, "_RENEW_AFTER", 1e-6)

    class LossyLink(Link):
        calls = 0

        async def ask(self, *request):
            answer = await super().ask(*request)
            self.calls += 1
            if self.calls == 1:
                raise ConnectionError("the answer was lost")
            return answer

        def use_token(self, token):
            tokens.append(token)
            if len(tokens) == 5:
                raise asyncio.CancelledError

    async def live():
        link = LossyLink(profile)
        try:
            await (held := credential.Credential(link, profile.token)).trade(60)
            await held.renew_forever()
        finally:
            await link.close()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(live())
    log = supply.LogUpload(profile.token.encode(), b"text")
    ask(latest := structs.replace(profile, token=tokens[-1]), "PUT", "/pilot/log", log)
    with pytest.raises(NotFoundError):
        ask(latest, "PUT", "/pilot/log", supply.LogUpload(b"another", b"text"))
    with pytest.raises(UnauthenticatedError):
        ask(structs.replace(profile, token=tokens[0]), "PUT", "/pilot/log", log)


def test_a_token_expires_unless_central_was_away_and_names_one_pilot(tmp_path):
    world = World(tmp_path)
    queue, find = world.queue(), world.accounts.find
    world.submit(count=2)
    world.rounds()
    world.now += supply.SECRET_SECONDS - 1
    assert find(queue.secrets[1]).role is Role.BOOTSTRAP
    ticket = world.supply.ledger.holder(queue.secrets[0])
    world.supply.ledger.renew(ticket, supply.NewCredential("token"))
    assert not find(queue.secrets[0]) and find("token").role is Role.PILOT
    with pytest.raises(RefusedError, match="another pilot's"):
        world.supply.ledger.admit(find("token"), "0" * 16, PilotInfo("A", Resources()))
    world.now += TOKEN_SECONDS
    assert not find("token") and not find(queue.secrets[1])

    at_once(world.store.commit(world.journal._writes))
    for connected in ([], [ticket.id]):
        restarted = Ledger(world.journal, lambda: world.accounts.users, lambda: world.now)
        at_once(restarted.load(world.store, connected))
        assert bool(restarted.find("token")) == bool(connected)
