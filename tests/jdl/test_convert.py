import subprocess

import pytest
from lxml import etree

from pilotage_jdl.convert import convert_job_file
from support.needs import corpus

ARRAY = """JobName = "n_INDEX_"; Group = "g"; Executable = "run"; Arguments = {"a b", "_X_"};
Variables = [Name = "_X_"; Values = {"<&>", ""}]; Environment = "V_INDEX_=1"; StdInput = "in";
InputSandbox = {"bin/run", "in"}; OutputSandbox = "out_INDEX_"; CPUCores = {2, 4};
Memory = "1G"; MemoryLimit = "2G"; Disk = "3G"; TTL = "1h"; MinTime = 60;"""


@pytest.fixture
def convert(tmp_path):
    def run(text, target):
        (tmp_path / "job").write_text(text)
        return convert_job_file(tmp_path / "job", target)

    return run


@pytest.mark.parametrize("text", [ARRAY, 'Executable = "run"; Count = 3'], ids=["sweep", "copies"])
def test_to_jsdl_and_back(convert, read, jobs, text):
    there = convert(text, "jsdl")
    back = convert(there.text, "jdl")
    assert (there.lost, back.dialect, back.lost, back.warnings) == ((), "jsdl", (), ())
    assert jobs(read(back.text)) == jobs(read(text))


def test_the_jsdl_is_valid(convert):
    document = etree.fromstring(convert(ARRAY, "jsdl").text.encode())
    for name, element in (
        ("jsdl", document),
        ("jsdl-posix", document.find(".//{*}POSIXApplication")),
    ):
        schema = etree.XMLSchema(file=str(corpus(f"jsdl/xsd/{name}.xsd")))
        assert schema.validate(element), schema.error_log


def test_shell_text_keeps_its_meaning(convert, job, tmp_path):
    assert job(
        convert('Executable = "a"; Arguments = "b \'c d\'"', "jsdl").text
    ).command.arguments == ("b", "c d")
    command = job(convert('Executable = "echo"; Arguments = "$((1+2)) > x"', "jsdl").text).command
    subprocess.run([command.executable, *command.arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "x").read_text() == "3\n"


def test_what_jsdl_cannot_say_is_listed(convert):
    text = """Executable = "a"; GPUs = 1; RetryCount = 2;
        Nodes = {[Name = "a"], [Name = "b"; After = "a"]}"""
    assert convert(text, "jsdl").lost == (
        "the node b, and what it follows",
        "retries: 2",
        "gpus: 1",
    )
    assert convert(text, "jdl").lost == ()


def test_text_that_our_jdl_would_replace_is_listed(convert):
    lost = convert("executable = a\narguments = _INDEX_\nqueue", "jdl").lost
    assert lost == ("command: a",)
