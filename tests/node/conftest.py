import shutil
import subprocess

import pytest

from support.grid import Grid
from support.needs import program
from support.pilots import has_user_namespaces, start_pilot


@pytest.fixture(scope="package", autouse=True)
def _programs():
    program("perl")
    program("unshare")
    if not has_user_namespaces():
        pytest.skip("needs user namespaces")


@pytest.fixture(scope="package", params=["namespaces", "subreaper"])
def node(request):
    """A shared grid with one unprivileged pilot, in each of the two ways to hold a job."""
    with Grid() as grid:
        isolated = request.param == "namespaces"
        settings = {"namespaces": isolated, "grace": 1, "max_stream": 1}
        grid.pilot = start_pilot(grid, env={"SITE_SECRET": "s3cret"}, **settings)
        yield grid


@pytest.fixture
def compile_c(tmp_path):
    def compile_(source, folder):
        (tmp_path / "main.c").write_text(source)
        subprocess.run(
            [program("cc"), "-O1", "-o", tmp_path / "a", tmp_path / "main.c"], check=True
        )
        return shutil.move(tmp_path / "a", folder / tmp_path.name)

    return compile_
