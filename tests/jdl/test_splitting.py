import gc
import time

from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage_common.data import CatalogueFile
from pilotage_common.parts import Part
from pilotage_common.spec import Command, JobSpec
from pilotage_jdl.splitting import split
from pilotage_jdl.workflow import FileSet, Split

SPLIT = 'Executable = "run"; Arguments = {"_INDEX_", "_FILE_"}; SplitInputs = [Collection = "/d"];'


class Listing(list):
    def search(self, _):
        return self


@settings(max_examples=100)
@given(
    files=st.lists(st.tuples(st.integers(0, 9), st.sets(st.sampled_from("ABC"))), min_size=1),
    most=st.integers(1, 6),
    least=st.integers(1, 6),
    size=st.none() | st.integers(9, 30),
)
def test_every_file_goes_to_one_job_within_the_limits(files, most, least, size):
    known = {
        f"lfn:/{n}": CatalogueFile(f"lfn:/{n}", s, tuple(at)) for n, (s, at) in enumerate(files)
    }
    how = Split((FileSet("query", "x"),), ("location",), most, min(least, most), size)
    parts = split([Part(JobSpec(Command("run")))], how, Listing(known.values()))
    specs = [part.job(index) for part in parts for index in range(part.count)]
    assert sorted(each.source for spec in specs for each in spec.data) == sorted(known)
    for spec in specs:
        share = [known[each.source] for each in spec.data]
        assert len(share) <= most
        assert size is None or sum(file.size for file in share) <= size
        assert all(set(spec.near) <= set(file.locations) for file in share)
        assert spec.near or not any(file.locations for file in share)


def test_offline_the_jobs_cannot_be_mistaken_for_real_ones(read):
    description = read(SPLIT + "FilesPerJob = 2")
    assert (description.count, description.needs_catalogue) == (None, True)
    assert description.parts[0].spec.data


def test_a_merge_waits_for_every_place(read, jobs, catalogue):
    for name, place in ("aA", "bB", "cA"):
        catalogue.add(f"/d/{name}", locations=(place,))
    text = (
        f'Nodes = {{[Name = "s"; {SPLIT} FilesPerJob = 1], [Executable = "m"; InputsFrom = "s"]}}'
    )
    description = read(text, catalogue=catalogue)
    words = [job.command.arguments for job in jobs(description)]
    assert words == [("0", "/d/a"), ("1", "/d/c"), ("2", "/d/b"), ()]
    assert [each.part for each in description.parts[2].after] == [0, 1]


def test_missing_files_are_named(refusal, catalogue):
    assert "lfn:/d gives no input files" in refusal(SPLIT, catalogue=catalogue)
    text = 'Executable = "run"; SplitInputs = {"/a", "/b"}'
    assert "lfn:/a and 1 more are not in the catalogue" in refusal(text, catalogue=catalogue)


def test_a_hundred_thousand_files_take_linear_time(read, catalogue):
    seconds = []
    for count in (10_000, 100_000):
        for n in range(count):
            catalogue.add(f"/d/{n}", locations=(f"SE{n % 20}",))
        gc.collect()
        start = time.process_time()
        description = read(SPLIT + 'FilesPerJob = 10; SplitBy = "location"', catalogue=catalogue)
        seconds.append(time.process_time() - start)
        assert description.count == count // 10
    assert seconds[1] < min(5, 30 * seconds[0])
