"""Skips, with a reason, for what a machine may lack."""

import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
CORPUS = CHECKOUT.parent / "shared" / "corpus"


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


def corpus(relative):
    """The corpus is other people's data, so CI cannot install it and its absence stays a skip."""
    path = CORPUS / relative
    return path if path.exists() else pytest.skip(f"no corpus at {CORPUS}")
