"""`fetch` stays inside DIR/N, whatever central lists and whatever is there already."""

import os
from hashlib import sha256

import pytest

from pilotage import RefusedError
from pilotage.fetching import fetch
from pilotage_common.api import Bundle, FilesPage, JobFiles
from pilotage_common.ids import Target
from pilotage_common.results import OutputFile

STORED = b"stored apart"
DIGEST = sha256(STORED).hexdigest()
EVERY_ROUTE = pytest.mark.parametrize(
    "content",
    [{"content": STORED}, {"digest": DIGEST}, {"digest": DIGEST, "size": 10**6}],
    ids=["listed", "bundled", "streamed"],
)


class Listing:
    """A connection to a central whose job 1.0 returned `files`."""

    def __init__(self, files):
        self._page = FilesPage([JobFiles(0, files)], None)

    def call(self, method, path, kind, wanted=None):
        return self._page if kind is FilesPage else Bundle([STORED] * len(wanted.digests))

    def exchange(self, method, path, consume):
        return consume(iter([STORED[:3], STORED[3:]]))


def fetch_files(tmp_path, *files):
    return fetch(Listing(files), Target(1), str(tmp_path / "out"))


@EVERY_ROUTE
def test_files_folders_and_modes_arrive(tmp_path, content):
    fetch_files(tmp_path, OutputFile("a/b/run", executable=True, **content), OutputFile("empty/"))
    assert (tmp_path / "out/0/a/b/run").read_bytes() == STORED
    assert os.access(tmp_path / "out/0/a/b/run", os.X_OK)
    assert (tmp_path / "out/0/empty").is_dir()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{tmp}/x", "", ".", "a\0b"])
def test_a_name_that_leaves_the_folder_is_refused(tmp_path, name):
    with pytest.raises(RefusedError, match="not in its folder"):
        fetch_files(tmp_path, OutputFile(name.format(tmp=tmp_path), content=b"x"))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("link", ["out/0", "out/0/a"])
def test_a_link_to_a_folder_is_not_entered(tmp_path, link):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / link).parent.mkdir(parents=True)
    (tmp_path / link).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(RefusedError, match="is a link"):
        fetch_files(tmp_path, OutputFile("a/x", content=b"x"))
    assert list((tmp_path / "elsewhere").iterdir()) == []


@EVERY_ROUTE
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_a_file_is_replaced_not_written_through(tmp_path, content, link):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "out/0").mkdir(parents=True)
    link(tmp_path / "precious", tmp_path / "out/0/x")
    fetch_files(tmp_path, OutputFile("x", **content))
    assert (tmp_path / "precious").read_text() == "mine"
    assert (tmp_path / "out/0/x").read_bytes() == STORED


def test_a_damaged_download_is_not_kept(tmp_path):
    with pytest.raises(RefusedError, match="does not match its hash"):
        fetch_files(tmp_path, OutputFile("x", digest="0" * 64))
    assert list((tmp_path / "out/0").iterdir()) == []
