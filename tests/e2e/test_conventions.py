"""What holds for every command: help, JSON, exit statuses, light imports."""

import re
import subprocess

import click
import pytest
from click.testing import CliRunner

from pilotage_cli.main import pilotage
from support import needs
from support.grid import PILOTAGE, cli, cli_json, environment, write_job


def every_command(command=pilotage, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from every_command(command.get_command(context, name), (*path, name))


@pytest.mark.parametrize("path", list(every_command()), ids=" ".join)
def test_help_has_an_example_and_json(path):
    shown = CliRunner().invoke(pilotage, [*path, "--help"]).output
    assert " ".join(["pilotage", *path]) in shown.partition("\nExample:\n")[2]
    assert "--json" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["stauts"], 2, "Try 'status'"),
        (["status"], 2, "Missing argument"),
        (["ps", "x"], 2, "not an id"),
        (["ps", "999999"], 1, "no submission 999999"),
        (["check", "absent.jdl"], 2, "absent.jdl"),
        (["pilot", "--memory", "lots"], 2, "not a size"),
        (["status", "1", "--profile", "absent.toml"], 2, "cannot read absent.toml"),
        (["admin", "user", "add", "a/b"], 2, "cannot name a user"),
    ],
)
def test_an_error_is_one_json_document(grid, arguments, status, cause):
    answer = grid.json(*arguments, status=status)
    assert cause in answer["error"]
    assert answer["exit_status"] == status


def test_the_profile_is_found_by_flag_then_variable_then_config_folder(grid, tmp_path):
    assert "no profile" in cli("pilots", status=2).stderr
    assert cli_json("pilots", "--profile", grid.admin, PILOTAGE_PROFILE="absent")
    assert cli_json("--profile", grid.admin, "pilots")
    (tmp_path / "pilotage").mkdir()
    (tmp_path / "pilotage/profile.toml").symlink_to(grid.admin)
    assert cli_json("pilots", XDG_CONFIG_HOME=tmp_path)
    cli("pilots", XDG_CONFIG_HOME=tmp_path, PILOTAGE_PROFILE="absent", status=2)


def test_check_needs_no_central_and_no_input(tmp_path):
    attributes = (
        'Count = 500; CPUCores = 2; Memory = "1 GB"; TTL = "2m"; InputSandbox = {"absent"};'
    )
    file = write_job(tmp_path, "echo _INDEX_", attributes + ' JobNmae = "x";')
    checked = cli_json("check", file)
    assert (checked["dialect"], checked["count"], len(checked["jobs"])) == ("pilotage", 500, 100)
    assert "JobName" in checked["warnings"][0]
    expected = {"executable": "/bin/sh", "cores": 2, "memory_bytes": 2**30, "ttl_seconds": 120}
    assert checked["jobs"][99].items() >= (expected | {"disk_bytes": 2**30}).items()
    assert "echo 9" in cli("check", file).stdout


def test_check_places_an_error_and_takes_a_dialect(tmp_path):
    assert "job.jdl:3:" in cli("check", write_job(tmp_path, "true", "Count = ;"), status=2).stderr
    assert cli_json("check", write_job(tmp_path, "true"), "--dialect=glite")["dialect"] == "glite"


def test_entities_reach_an_xml_job_file(tmp_path):
    file = tmp_path / "job.xml"
    file.write_text(
        '<job nProcesses="&N;"><command>echo</command><stdout URL="file:/tmp/out"/></job>'
    )
    assert cli_json("check", file, "--entities", "N=4")["count"] == 4
    assert "NAME=VALUE" in cli("check", file, "--entities", "N", status=2).stderr


def test_status_loads_nothing_heavy(grid):
    log = grid.cli("status", grid.submit("true"), PYTHONPROFILEIMPORTTIME=1).stderr
    loaded = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
    assert "ssl" in loaded
    heavy = {"aiohttp", "asyncio", "lark", "rich", "psutil", "fcntl", "resource"}
    assert not loaded & (heavy | {"pilotage_jdl", "pilotage_central", "pilotage_pilot"})


def test_a_closed_pipe_ends_a_listing_quietly(grid):
    id = grid.submit("true", 'Count = 1000000; Site = "nowhere";')
    command = ["sh", "-c", '"$@" | head -n 2', "sh", *PILOTAGE, "ps", id]
    done = subprocess.run(
        command, env=environment(PILOTAGE_PROFILE=grid.admin), capture_output=True
    )
    grid.client.kill(id)
    assert (done.stdout.count(b"\n"), done.stderr) == (2, b"")


def test_completion_offers_commands_and_ids(grid):
    script = cli("completion", "bash").stdout
    subprocess.run([needs.program("bash"), "-n"], input=script, text=True, check=True)

    def offered(words):
        position = len(words.split(" ")) - 1
        asking = {
            "_PILOTAGE_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": position,
        }
        return [line.partition(",")[2] for line in grid.cli(**asking).stdout.splitlines()]

    assert offered("pilotage resub") == ["resubmit"]
    assert grid.submit("true") == offered("pilotage status ")[0]


def test_doctor_names_the_source_of_each_figure(tmp_path):
    report = cli_json("doctor", "--memory=300M", "--workdir", tmp_path)
    assert report["figures"]["memory"].items() >= {"value": 300 * 2**20, "winner": "flags"}.items()
    shown = cli("doctor", "--memory=300M", "--workdir", tmp_path).stdout
    assert re.search(r"memory +300 MB +flags", shown)
    assert all(ability["name"] in shown for ability in report["abilities"])
