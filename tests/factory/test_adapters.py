"""The adapters against stand-ins that answer as their manuals say, and one from another package."""

import json
import sys
from pathlib import Path

import pytest

from pilotage_central.factory.adapters import BatchError, open_adapter
from pilotage_central.factory.config import Queue
from pilotage_common.toml_files import convert_settings

SLOT = {"cores": 4, "memory": "6 GB", "lifetime": "25h 30m", "options": ["-q", "a b"]}

QSTAT_FULL = """\
Job Id: 1.server
    Job_Name = queued
    job_state = Q
    Variable_List = PBS_O_HOME=/home/grid,
\tPBS_O_LANG=C
    comment = Not Running: Insufficient amount of resource: ncpus

Job Id: 2.server
    Job_Name = hel
\td
    job_state = H

Job Id: 3.server
    Job_Name = running
    job_state = E
"""
BJOBS = json.dumps(
    {
        "COMMAND": "bjobs",
        "JOBS": 3,
        "RECORDS": [
            {"JOBID": "1", "STAT": "PEND", "JOB_NAME": "queued"},
            {"JOBID": "2", "STAT": "PSUSP", "JOB_NAME": "held"},
            {"JOBID": "3", "STAT": "UNKWN", "JOB_NAME": "running"},
        ],
    }
)
QSTAT_XML = "<job_info><job_info>{}</job_info></job_info>".format(
    "".join(
        f"<job_list><JB_job_number>{id}</JB_job_number><JB_name>{name}</JB_name>"
        f"<state>{code}</state></job_list>"
        for id, name, code in ((1, "queued", "qw"), (2, "held", "Eqw"), (3, "running", "t"))
    )
)
SQUEUE = "1|PENDING|Priority|queued\n2|PENDING|JobHeldAdmin|held\n3|NEW_STATE|None|running\n"


class Tools:
    """Stand-ins on the PATH. Each keeps its last call."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, output="", status=0, first=""):
        (self.folder / f"{name}.answer").write_text(output)
        record = 'printf "%s\\n" "$@" >"$0.call"; env >"$0.env"; cat >"$0.stdin"'
        script = f'#!/bin/sh\n{first}\n{record}; cat "$0.answer"; exit {status}\n'
        (self.folder / name).write_text(script)
        (self.folder / name).chmod(0o755)

    def got(self, name, what="call"):
        return (self.folder / f"{name}.{what}").read_text().replace("\n", "|")

    def adapter(self, batch, **settings):
        return open_adapter(
            convert_settings({"batch": batch} | settings, Queue, ""), self.folder, ""
        )


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    return Tools(tmp_path)


@pytest.mark.parametrize(
    ("batch", "program", "fixed", "whole"),
    [
        ("pbs", "qsub", "-l|select=1:ncpus=4:mem=6144mb|-l|walltime=25:30:00|", "-l|place=excl|"),
        ("lsf", "bsub", "-n|4|-W|1530|-M|6144MB|-R|span[hosts=1] rusage[mem=6144MB]|", "|-x|"),
        (
            "gridengine",
            "qsub",
            "-l|h_rt=91800,h_rss=1536M|-pe|smp|4|",
            "exclusive=true|-pe|smp|4-|",
        ),
        ("slurm", "sbatch", "--time=1530|--cpus-per-task=4|--mem=6144M|", "--exclusive|--mem=0|"),
    ],
)
def test_a_slot_is_asked_for_in_the_systems_words(tools, monkeypatch, batch, program, fixed, whole):
    monkeypatch.setenv("BEARER_TOKEN", "secret")
    tools.add(program)
    for whole_node, expected in ((False, fixed), (True, whole)):
        adapter = tools.adapter(batch, whole_node=whole_node, **SLOT)
        adapter.submit("name", Path("/s/pilot.sh"), Path("/s/out"))
        call = tools.got(program)
        assert expected in call and "|-q|a b|" in call and call.endswith("|/s/pilot.sh|")
        assert "name|" in call and "/s/out|" in call
    assert "secret" not in tools.got(program, "env")


@pytest.mark.parametrize(
    ("batch", "program", "listing", "status", "canceller"),
    [
        ("pbs", "qstat", QSTAT_FULL, 35, "qdel"),
        ("lsf", "bjobs", BJOBS, 0, "bkill"),
        ("gridengine", "qstat", QSTAT_XML, 0, "qdel"),
        ("slurm", "squeue", SQUEUE, 0, "scancel"),
    ],
    ids=["pbs", "lsf", "gridengine", "slurm"],
)
def test_a_listing_is_read_and_a_failed_one_is_never_empty(
    tools, batch, program, listing, status, canceller
):
    tools.add("qselect", "1.server\n2.server\n3.server\n4.server\n")
    tools.add(program, listing, status)
    tools.add(canceller)
    adapter = tools.adapter(batch)
    jobs = adapter.status()
    assert [(job.name, job.state) for job in jobs] == [
        (s, s) for s in ("queued", "held", "running")
    ]
    adapter.cancel(jobs[1])
    assert tools.got(canceller) in ("2|", "2.server|")
    for output, failure in (("", 1), ("", 255), ("the server is down", 0)):
        tools.add(program, output, failure)
        with pytest.raises(BatchError, match=program):
            adapter.status()


def test_a_hung_or_absent_command_is_an_error(tools):
    with pytest.raises(BatchError, match="cannot run bjobs"):
        tools.adapter("lsf").status()
    tools.add("bjobs", first="sleep 1000")
    with pytest.raises(BatchError, match="no answer in 1 s"):
        tools.adapter("lsf", command_timeout=1).status()


def test_a_ce_is_called_with_the_token_of_the_moment(tools):
    token = tools.folder / "token"
    settings = {"schedd": "ce.invalid", "ce": True, "token_file": str(token)}
    adapter = tools.adapter("htcondor", adapter=settings, cores=8, options=["+Project = 1"])
    with pytest.raises(BatchError, match="no token"):
        adapter.status()
    tools.add("condor_submit", first='cp "$_condor_SCITOKENS_FILE" "$0.token"')
    for text in ("first", "second"):
        token.write_text(text)
        adapter.submit("name", Path("/s/pilot.sh"), Path("/s/out"))
        assert tools.got("condor_submit", "token") == text
    assert tools.got("condor_submit") == "-remote|ce.invalid|-pool|ce.invalid:9619|-|"
    wanted = {"+xcount = 8", "+maxMemory = 16384", "+maxWallTime = 1440", "+Project = 1"}
    assert wanted <= set(tools.got("condor_submit", "stdin").split("|"))


def test_another_package_adds_an_adapter(tools, monkeypatch):
    (about := tools.folder / "flux-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: flux\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[pilotage.batch]\nflux = flux_adapter:Flux\n")
    (tools.folder / "flux_adapter.py").write_text(
        "from pilotage_central.factory.adapters import Adapter\n"
        "class Flux(Adapter):\n"
        "    submit = cancel = None\n"
        "    def status(self): return self.run('echo', 'from flux')\n"
    )
    monkeypatch.setattr(sys, "path", [str(tools.folder), *sys.path])
    assert tools.adapter("flux").status() == "from flux\n"
