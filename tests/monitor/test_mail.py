"""Mail, through a real SMTP server on loopback."""

import socket
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from support.grid import until


class Inbox(list):
    is_open = True
    refusals = 0

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if not self.is_open:
            self.refusals += 1
            return "451 Try again later"
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def inbox():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    letters = Inbox()
    letters.settings = {"host": "127.0.0.1", "port": port, "sender": "grid@example.org"}
    server = Controller(letters, "127.0.0.1", port, ready_timeout=60)
    server.start()
    yield letters
    server.stop()


def test_a_pause_and_the_end_are_told_despite_a_crash_and_a_busy_server(new_grid, inbox):
    grid = new_grid(mail=inbox.settings | {"security": "none", "domains": ["example.org"]})
    id = grid.submit("exit 1", 'Count = 100000; JobName = "fit\\nBcc: eve@example.org";')
    assert "only to example.org" in grid.cli("mail", id, "ada@example.com", status=1).stderr
    grid.cli("mail", id, "ada@example.org")
    grid.central.crash()
    grid.start_central()
    grid.start_pilot()
    [paused] = until(lambda: inbox[:], "the mail about the pause")
    assert (paused["To"], paused["Bcc"]) == ("ada@example.org", None)
    assert paused["Subject"].startswith(f"Submission {id} is paused")
    assert f"pilotage release {id}" in paused.get_content()
    inbox.is_open = False
    grid.client.kill(id)
    until(lambda: inbox.refusals, "the first try")
    inbox.is_open = True
    [ended] = until(lambda: inbox[1:], "the mail about the end")
    assert ended["Subject"].startswith(f"Submission {id} has ended")


def test_nothing_is_sent_in_the_clear_by_default(new_grid, inbox):
    grid = new_grid(mail=inbox.settings)
    grid.client.kill(grid.json("submit", grid.job_file("true"), "--mail=ada@example.org")["id"])
    until(lambda: "STARTTLS" in grid.central.log, "central to complain")
    assert not inbox


def test_a_wish_that_cannot_be_met_is_refused(grid):
    id = grid.submit("true")
    assert "sends no mail" in grid.cli("mail", id, "ada@example.org", status=1).stderr
    assert "not a mail address" in grid.cli("mail", id, "ada@example.org\n", status=2).stderr
    file = grid.job_file("true")
    assert "no mail will come" in grid.cli("submit", file, "--mail=ada@example.org").stderr
    assert "not a mail address" in grid.cli("submit", file, "--mail=ada", status=2).stderr
