import os
import subprocess

import pytest

from pilotage_common.data import Condition, Query
from pilotage_common.units import HOUR, MB
from pilotage_jdl.reading import read_job_file
from support.needs import corpus, program


def document(inner="", attributes="", command="echo"):
    return f"<job {attributes}><command>{command}</command>{inner}</job>"


def test_jobs_without_input(real):
    jobs = real("sums/btof-sim-gun.xml")
    assert (len(jobs), jobs[999].environment["JOBID"]) == (1000, "7_999")
    assert jobs[3].stored[0].to.endswith("/log_7_3.log")
    assert jobs[3].stored[-1].files == ("*FemtoDst.root",)
    assert jobs[3].sandbox[:2] == ("StRoot", ".sl73_gcc485")


def test_a_catalogue_query(real, catalogue):
    for n in range(57):
        catalogue.add(f"/d/{n}.root", locations=("A",))
    jobs = real("sums/centrality-picodst.xml", catalogue=catalogue)
    assert [len(job.data) for job in jobs] == [19, 19, 19]
    assert (jobs[0].needs.min_time, jobs[0].near) == (19 * HOUR, ("A",))
    assert catalogue.queries[0].conditions[-1] == Condition("storage", "!=", ("HPSS",))


def test_split_by_a_field(real, catalogue):
    for run in ("10", "9"):
        catalogue.add(f"/d/{run}.root", runnumber=run)
    jobs = real("sums/fms-pau-splitby.xml", catalogue=catalogue)
    assert [job.environment["FILEBASENAME"] for job in jobs] == ["9", "10"]
    assert len(catalogue.queries[0].conditions[-1].values) == 2


def test_a_template():
    entities = {"filelist": "a.list", "trigger": "JP1", "type": "data"}
    description = read_job_file(corpus("sums/jets-template-resources.xml"), entities=entities)
    needs = description.parts[0].spec.needs
    assert (description.name, description.count) == ("jets_data_JP1_", None)
    assert (needs.ttl, needs.memory) == (3 * HOUR, 4500 * MB)


def test_declared_entities(real):
    (job,) = real("sums/pythia-hf-doctype.xml")
    assert (job.name, job.needs.priority) == ("pythia8.200GeV.pp.HFjets", 100)
    assert job.data[0].source.endswith("/simulation.y2014x.pythia8.HFjets.input.list")


def test_the_script_runs_with_its_variables(read, jobs, catalogue, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.MuDst.root").touch()
    command = "echo $JOBID <!-- x --> $INPUTFILECOUNT $INPUTFILE1:t &gt; $SCRATCH/out"
    inner = '<input URL="file:./*.root"/><stdout URL="file:log/$JOBID_$FILEBASENAME.out"/>'
    job, _ = jobs(read(document(inner, 'maxFilesPerProcess="2"', command), catalogue=catalogue))
    assert job.stored[0].to == f"file://{tmp_path}/log/7_0_a.out"
    (tmp_path / job.inputs[0].name).write_text(job.inputs[0].text)
    (tmp_path / job.data_list.name).write_text("".join(f"{e.source[7:]}\n" for e in job.data))
    words = [program(job.command.executable), *job.command.arguments]
    subprocess.run(words, cwd=tmp_path, env=job.environment_over(os.environ), check=True)
    assert (tmp_path / "out").read_text() == "7_0 2 b.MuDst.root\n"


def test_limits(read, jobs, catalogue, tmp_path):
    (tmp_path / "list").write_text("/d/a 100\n\n# none\nroot://h//b\n/d/c\n")
    (job,) = jobs(read(document('<input URL="filelist:list" nFiles="2"/>'), catalogue=catalogue))
    assert [each.source for each in job.data] == ["file:///d/a", "root://h//b"]
    catalogue.add("/a")
    read(document('<input URL="catalog:star?a~b"/>'), catalogue=catalogue)
    assert catalogue.queries == [Query("star", (Condition("a", "~", ("b",)),), 100)]


def test_simulation(read):
    assert read(document(attributes='simulateSubmission="true"')).dry_run
    (warning,) = read(document(attributes='simulateSumission="true"')).warnings
    assert warning.endswith("did you mean simulateSubmission?")


def test_an_entitys_value_stays_text(job):
    value = """<a> &b; "c" 'd'"""
    spec = job(document(attributes='name="&x;"', command="&x;"), entities={"x": value})
    assert spec.name == spec.inputs[0].text.splitlines()[-1] == value


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("declarations", "words"),
    [
        ("", "add --entities e9=..."),
        ('<!ENTITY e9 SYSTEM "job">', "external entities"),
        ('<!ENTITY % e9 "x">', "parameter entities"),
        ('<!ENTITY e9 "&e9;">', "refers to itself"),
        ('<!ENTITY e0 "">' + BOMB, "entity bomb"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal(refusal, declarations, words):
    assert words in refusal(f"<!DOCTYPE job [{declarations}]>" + document(command="&e9;"))
