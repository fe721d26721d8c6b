"""WLCG and OIDC bearer tokens, from an issuer on loopback."""

import os
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import structs

from pilotage import Client, ForbiddenError, InvalidError, NotFoundError, UnauthenticatedError
from pilotage import bearer as discovery
from pilotage_common.profiles import read_profile
from support.grid import cli


def as_bearer(grid, token):
    return Client(structs.replace(read_profile(grid.admin), token=token))


@pytest.mark.parametrize("algorithm", ["ES256", "RS256"])
def test_groups_are_mapped_and_the_first_is_charged(trusting, issuer, algorithm):
    token = issuer.token(algorithm, groups=["/cms", "/atlas/production", "/atlas"])
    with as_bearer(trusting, token) as client:
        status = client.status(client.submit(trusting.job_file("true")).id)
        assert (status.owner, status.group) == ("ada@iam", "production")
        with pytest.raises(ForbiddenError, match="not in the group 'cms'"):
            client.submit(trusting.job_file("true", 'Group = "cms";'))
    with as_bearer(trusting, issuer.token(sub="bob")) as other, pytest.raises(NotFoundError):
        other.kill(status.id)


def test_a_scope_allows_just_its_own_action(trusting, issuer):
    file = trusting.job_file("true", 'InputSandbox = {"in"};', **{"in": "x"})
    with as_bearer(trusting, issuer.token(scope="compute.create", groups=None)) as client:
        id = client.submit(file).id
        with pytest.raises(ForbiddenError, match=r"compute\.cancel"):
            client.kill(id)
    with as_bearer(trusting, issuer.token(scope="compute.cancel compute.read")) as client:
        assert client.kill(id).finished
        with pytest.raises(ForbiddenError, match=r"compute\.create"):
            client.submit(file)


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"aud": "https://other.test"}, "audience is not https://127.0.0.1"),
        ({"aud": None}, "aud"),
        ({"exp": None}, "exp"),
        ({"sub": None}, "sub"),
        ({"nbf": 2**33}, "not yet valid"),
        ({"iss": "https://other.test"}, "does not trust the issuer"),
        ({"wlcg.ver": "2.0"}, "wlcg.ver"),
        ({"key": ec.generate_private_key(ec.SECP256R1())}, "Signature verification failed"),
        ({"algorithm": "HS256", "key": "k" * 32, "kid": "RS256"}, "RS256 or ES256"),
        ({"algorithm": "RS256", "kid": "ES256"}, "not valid"),
        ({"groups": "/atlas"}, "not valid"),
        ({"groups": ["/cms"]}, "no group that central admits"),
        ({"scope": "storage.read:/"}, "scope compute.read"),
    ],
)
def test_a_wrong_token_is_refused_with_its_cause(trusting, issuer, claims, cause):
    refused = pytest.raises((UnauthenticatedError, ForbiddenError), match=cause)
    with as_bearer(trusting, issuer.token(**claims)) as client, refused:
        client.identity()


def test_an_audience_list_a_fast_clock_and_any_subject_are_accepted(trusting, issuer):
    audiences = ["other", f"https://127.0.0.1:{trusting.port}"]
    token = issuer.token(aud=audiences, nbf=int(time.time()) + 50, sub="/DC=ch/../CN=Zoë")
    with as_bearer(trusting, token) as client:
        assert client.identity().user.name.removesuffix("@iam").isalnum()


def test_unknown_keys_do_not_flood_the_issuer(trusting, issuer):
    before = issuer.key_requests
    for number in range(30):
        with (
            as_bearer(trusting, issuer.token(kid=f"key{number}")) as client,
            pytest.raises(UnauthenticatedError, match="does not publish"),
        ):
            client.identity()
    assert issuer.key_requests - before < 15


def test_a_revoked_bearer_is_refused_until_added_again(trusting, issuer):
    with as_bearer(trusting, issuer.token(sub="eve")) as client:
        trusting.cli("admin", "user", "revoke", "eve@iam")
        with pytest.raises(UnauthenticatedError, match="revoked"):
            client.identity()
        trusting.add_user("eve@iam", "--manages=atlas")
        assert client.identity().user.manages == ("atlas",)


def test_tokens_are_discovered_in_the_standards_order(tmp_path, monkeypatch):
    name = f"bt_u{os.geteuid()}"
    places = [tmp_path / "named", tmp_path / "run" / name, tmp_path / "tmp" / name]
    for number, path in enumerate(places):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f" token{number}\n")
    monkeypatch.setattr(discovery, "_SHARED_FOLDER", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("BEARER_TOKEN_FILE", str(places[0]))
    monkeypatch.setenv("BEARER_TOKEN", "two words")
    with pytest.raises(InvalidError, match=r"\$BEARER_TOKEN does not hold"):
        discovery.discover_token()
    monkeypatch.setenv("BEARER_TOKEN", "variable")
    assert discovery.discover_token() == "variable"
    monkeypatch.setenv("BEARER_TOKEN", " ")
    for number, path in enumerate(places):
        assert discovery.discover_token() == f"token{number}"
        path.write_text("\n")
    with pytest.raises(InvalidError, match="no bearer token"):
        discovery.discover_token()


def test_an_issuer_without_tls_is_refused(tmp_path):
    (tmp_path / "config.toml").write_text('[[issuers]]\nname = "iam"\nurl = "http://iam.test"')
    assert "must be https" in cli("central", "--home", tmp_path, status=2).stderr
