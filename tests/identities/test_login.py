"""Logging in, renewal, the audit log and a site's own certificate."""

import socket
import ssl
import stat
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import structs

from pilotage_central.auth import certificates
from pilotage_central.auth.authority import Authority
from pilotage_common.profiles import read_profile
from support.grid import cli, cli_json, until


def make_due(path):
    """Returns the profile as it was."""
    profile = read_profile(path)
    path.write_text(structs.replace(profile, renew_at=1.0).as_text())
    return profile


def test_an_invitation_works_once_and_its_login_renews_itself(trusting, tmp_path):
    url = trusting.json("admin", "user", "invite", "ivy", "--group=belle")["url"]
    laptop, path = {"XDG_CONFIG_HOME": tmp_path}, tmp_path / "pilotage/profile.toml"
    assert cli_json("login", url, **laptop)["user"]["groups"] == ["belle"]
    assert "has been used" in cli("login", url, "--output", tmp_path / "again", status=1).stderr
    old = make_due(path)
    assert cli_json("whoami", **laptop)["user"]["name"] == "ivy"
    assert read_profile(path).token != old.token
    assert not read_profile(path).is_due
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    [ivy] = [each for each in trusting.client.admin.users() if each.user.name == "ivy"]
    [credential] = ivy.credentials
    trusting.client.admin.revoke("ivy", credential)
    assert "revoked" in cli("whoami", status=1, **laptop).stderr


def test_the_device_flow_logs_in_and_refreshes(trusting, issuer, tmp_path):
    url, path = trusting.client.admin.login_url(), tmp_path / "profile.toml"
    issuer.verdict = "access_denied"
    assert "access_denied" in cli("login", url, "--output", path, status=1).stderr
    issuer.verdict = "authorization_pending"
    login = trusting.start("login", url, "--output", path)
    login.until(lambda: "WDJB-MJHT" in login.log, "the code")
    issuer.verdict = "approved"
    assert login.wait(60) == 0, login.log
    for _ in range(2):  # the second needs the refresh token that the first was given
        old = make_due(path)
        assert trusting.json("whoami", profile=path)["user"]["name"] == "ada@iam"
        assert read_profile(path).token != old.token
    make_due(path)
    issuer.refresh_token = None
    assert "cannot renew your login" in trusting.cli("whoami", profile=path).stderr


def test_a_bearer_profile_holds_no_secret(trusting, issuer, tmp_path):
    url, path = trusting.client.admin.login_url(), tmp_path / "profile.toml"
    cli("login", url, "--bearer", "--output", path, BEARER_TOKEN=issuer.token())
    assert read_profile(path).token == ""
    shown = trusting.json("whoami", profile=path, BEARER_TOKEN=issuer.token(sub="bob"))
    assert shown["user"]["name"] == "bob@iam"


def test_a_login_trusts_no_unknown_central_and_overwrites_no_credential(trusting, tmp_path):
    url, output = f"https://127.0.0.1:{trusting.port}", f"--output={tmp_path / 'profile'}"
    assert "nothing vouches" in cli("login", url, output, status=1).stderr
    assert "not your central" in cli("login", f"{url}#{'0' * 32}", output, status=1).stderr
    assert "would be lost" in cli("login", url, "--output", trusting.admin, status=2).stderr
    assert not (tmp_path / "profile").exists()


def test_the_audit_log_outlives_central_and_holds_no_secret(new_grid):
    grid = new_grid()
    profile = grid.add_user("al", "--role=admin")
    grid.cli("admin", "user", "remove", "nobody", profile=profile, status=1)
    grid.client.kill(grid.submit("true"))
    grid.central.stop()
    grid.start_central()
    grid.client.admin.revoke("al")
    entries = grid.json("admin", "audit")
    assert [(each["number"], each["user"], each["action"]) for each in entries[:3]] == [
        (5, "admin", "DELETE /api/v1/users/al/credentials"),
        (4, "admin", "POST /api/v1/submissions/1/kill"),
        (3, "al", "DELETE /api/v1/users/nobody"),
    ]
    assert entries[2]["status"] == 404
    assert "al role=admin" in grid.cli("admin", "audit", "--before=2").stdout
    assert read_profile(profile).token not in str(entries)


def write_site_certificate(folder):
    """Signed by a key that stays in the folder. Returns its serial number."""
    pem, path = serialization.Encoding.PEM, folder / "site.key"
    if not path.exists():
        layout = (pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path.write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*layout))
    key, now = serialization.load_pem_private_key(path.read_bytes(), None), datetime.now(UTC)
    name, serial = x509.Name.from_rfc4514_string("CN=site"), x509.random_serial_number()
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, now, now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    (folder / "site.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return serial


def shown_serial(port, name):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection(("127.0.0.1", port))
    with tls.wrap_socket(plain, server_hostname=name) as secure:
        return x509.load_der_x509_certificate(secure.getpeercert(True)).serial_number


def test_a_sites_certificate_is_replaced_while_central_serves(new_grid, tmp_path):
    serial, chain = write_site_certificate(tmp_path), tmp_path / "site.pem"
    files = {"chain": str(chain), "key": str(tmp_path / "site.key"), "authority": str(chain)}
    grid = new_grid(certificate=files, advertise=["localhost"])
    assert grid.client.submissions() == []
    assert shown_serial(grid.port, "localhost") == serial != shown_serial(grid.port, None)
    chain.write_text("half written")
    grid.central.until(lambda: "keeping the old certificate" in grid.central.log, "the warning")
    assert shown_serial(grid.port, "localhost") == serial
    renewed = write_site_certificate(tmp_path)
    until(lambda: shown_serial(grid.port, "localhost") == renewed, "the new certificate")
    assert grid.client.submissions() == []


@pytest.mark.parametrize(("days", "renewed"), [(29, False), (31, True)])
def test_centrals_own_certificate_is_renewed_after_a_month(tmp_path, days, renewed):
    shown = certificates.Certificates(Authority(tmp_path), [], None, tmp_path)
    shown._issued_at -= days * 86400
    shown.refresh()
    assert (shown._own is not shown.context) == renewed
