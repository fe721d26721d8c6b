"""What job files of other systems rely on, through a real central and pilot."""

from support.grid import cli, cli_json


def submit(grid, folder, text, name="job.jdl"):
    (folder / name).write_text(text)
    return grid.client.submit(folder / name)


def test_a_pilot_answers_glue_attributes(grid, tmp_path):
    job = 'Executable = "/bin/true"; Requirements = other.GlueCEStateFreeCPUs >= 1 && {};'
    met = submit(grid, tmp_path, job.format('other.GlueSiteName == "home"'))
    assert [each.state for each in grid.wait(met.id)] == ["done"]
    unmet = submit(grid, tmp_path, job.format('other.GlueSiteName == "away"'))
    assert "gluesitename = home" in " ".join(grid.client.why(unmet.id).lines)
    grid.client.kill(unmet.id)


def test_a_container_waits_for_a_pilot_with_apptainer(new_grid, tmp_path):
    grid = new_grid()
    (tmp_path / "site.toml").write_text('apptainer = "/nowhere/apptainer"')
    grid.start_pilot("--config", tmp_path / "site.toml")
    id = grid.submit("true", 'Container = "image.sif";')
    assert "its Tags is apptainer" in " ".join(grid.client.why(id).lines)


def test_convert_writes_a_file_that_means_the_same_and_lists_losses(tmp_path):
    original, converted = tmp_path / "job.sub", tmp_path / "job.jdl"
    original.write_text("executable = /bin/echo\nrequest_cpus = 3\nmax_retries = 2\nqueue 4\n")
    converted.write_text(cli("convert", original).stdout)
    checked = cli_json("check", converted)
    assert (checked["dialect"], checked["count"], checked["jobs"][3]["cores"]) == ("pilotage", 4, 3)
    lossy = cli("convert", converted, "--to", "jsdl", "-o", tmp_path / "job.xml")
    assert "not expressed" in lossy.stderr and "retries" in lossy.stderr
    assert cli_json("check", tmp_path / "job.xml")["dialect"] == "jsdl"
