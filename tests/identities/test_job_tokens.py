"""A job's token opens its own inputs while it runs, and nothing else."""

import json
from contextlib import closing
from hashlib import sha256

import pytest

from pilotage import ForbiddenError, NotFoundError, UnauthenticatedError
from pilotage.connection import Connection
from pilotage_common.profiles import Profile
from support.grid import until


def test_a_job_reads_its_own_inputs_until_it_ends(grid):
    other = grid.submit("true", 'InputSandbox = {"in"};', **{"in": "another job's"})
    script = (
        'echo "$PILOTAGE_CENTRAL|$PILOTAGE_JOB_TOKEN|$(echo $PILOTAGE_CENTRAL_CA | base64 -d)|"'
    )
    script += "; sleep 600"
    id = grid.submit(script, 'InputSandbox = {"in"};', **{"in": "its own"})
    until(lambda: grid.output(id).endswith(b"|\n"), "the job to show its token")
    url, token, authority, _ = grid.output(id).decode().split("|")

    def get(path, token=token):
        profile = Profile(name="job", urls=(url,), token=token, authority=authority)
        with closing(Connection(profile, print)) as connection:
            return connection.exchange("GET", path, b"".join)

    own, foreign = (sha256(each).hexdigest() for each in (b"its own", b"another job's"))
    assert get(f"/job/inputs/{own}") == b"its own"
    assert json.loads(get("/job/inputs")) == []
    with pytest.raises(NotFoundError):
        get(f"/job/inputs/{foreign}")
    with pytest.raises(ForbiddenError):
        get(f"/submissions/{other}")
    with pytest.raises(UnauthenticatedError):
        get("/job/inputs", token[:-4] + "zzzz")
    assert grid.client.kill(id, 60).finished
    with pytest.raises(UnauthenticatedError, match="not the token of an attempt that is running"):
        get(f"/job/inputs/{own}")
