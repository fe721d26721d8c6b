"""The API's document, and the API as that document describes it."""

import os
import subprocess
import sys
from pathlib import Path

import schemathesis

import pilotage
from pilotage_central.api.app import ROUTES
from pilotage_common.profiles import read_profile
from support.web import request


def test_the_document_is_valid_and_has_each_routes_types(grid):
    document = request(grid, "GET", "/openapi.json").json
    schemathesis.openapi.from_dict(document).validate()
    paths = document["paths"]
    assert sum(map(len, paths.values())) == len(ROUTES)
    submit = paths["/api/v1/submissions"]["post"]
    assert submit["requestBody"]["content"]["application/json"]["schema"] == {
        "$ref": "#/components/schemas/SubmitRequest"
    }
    log = paths["/api/v1/submissions/{id}/log"]["get"]
    assert [each["name"] for each in log["parameters"]] == ["id", "attempt", "stream", "offset"]
    assert "LogChunk" in str(log["responses"]["200"])


def test_schemathesis_finds_no_server_error(new_grid, tmp_path):
    """For a longer search, raise PILOTAGE_FUZZ_EXAMPLES."""
    grid = new_grid()
    pilot = grid.start_pilot()
    grid.wait(grid.submit("echo out; exit _INDEX_", "Count = 2;"))
    pilot.stop()  # made-up jobs must not run
    profile = read_profile(grid.add_user("fuzzer", "--role=admin"))
    (tmp_path / "ca.pem").write_text(profile.authority)
    (tmp_path / "schemathesis.toml").write_text("[parameters]\nwait = 0")
    examples = os.environ.get("PILOTAGE_FUZZ_EXAMPLES")
    flags = [
        f"--header=Authorization: Bearer {profile.token}",
        f"--tls-verify={tmp_path / 'ca.pem'}",
        "--checks=not_a_server_error,response_schema_conformance",
        f"--phases=examples,fuzzing{',coverage' if examples else ''}",
        f"--max-examples={examples or 3}",
        "--warnings=off",
        "--suppress-health-check=all",
        "--request-timeout=80",
        *([] if examples else ["--seed=1"]),
    ]
    command = [Path(sys.executable).with_name("schemathesis"), "run", *flags]
    url = f"https://127.0.0.1:{grid.port}/openapi.json"
    done = subprocess.run([*command, url], cwd=tmp_path, capture_output=True, text=True)
    # aiohttp logs one for the NUL in a header with which schemathesis probes, and answers 400.
    tracebacks = grid.central.log.split("Traceback")[1:]
    crashes = [each[:3000] for each in tracebacks if "BadHttpMessage" not in each[:1000]]
    assert not done.returncode and not crashes, "\n".join([done.stdout, done.stderr, *crashes])
    with pilotage.Client(profile) as still_admitted:
        assert still_admitted.submissions()
