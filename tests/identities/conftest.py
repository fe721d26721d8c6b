"""A central that trusts an issuer on loopback."""

import pytest

from support.grid import Grid
from support.issuer import Issuer


@pytest.fixture(scope="session")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="module")
def trusting(issuer):
    with Grid(issuers=[issuer.settings | {"users": {"the-boss": "admin"}}]) as grid:
        yield grid
