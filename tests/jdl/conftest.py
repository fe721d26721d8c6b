"""Ways to read a job file in one line."""

import pytest

from pilotage_common.data import CatalogueFile
from pilotage_common.errors import InvalidError
from pilotage_jdl.reading import read_job_file, read_job_text
from support.needs import corpus


class MemoryCatalogue:
    def __init__(self):
        self.files, self.texts, self.queries = {}, {}, []

    def add(self, path, locations=(), size=1, text=None, **metadata):
        self.files[f"lfn:{path}"] = CatalogueFile(f"lfn:{path}", size, locations, metadata)
        self.texts[f"lfn:{path}"] = text

    def lookup(self, addresses):
        return {each: self.files[each] for each in addresses if each in self.files}

    def search(self, query):
        self.queries.append(query)
        folder = query.scope if query.scope.startswith("lfn:") else ""
        return [file for address, file in self.files.items() if address.startswith(folder)]

    def read_text(self, address):
        return self.texts[address]


@pytest.fixture
def catalogue():
    return MemoryCatalogue()


@pytest.fixture
def read(tmp_path):
    return lambda text, *args, **options: read_job_text(text, f"{tmp_path}/job", args, **options)


@pytest.fixture
def jobs():
    """Every job's own spec, as submission 7."""

    def specs(description):
        found = []
        for part in description.parts:
            first = len(found)
            found += [part.job(index, 7, first) for index in range(part.count)]
        return found

    return specs


@pytest.fixture
def job(read, jobs):
    def only(text, *args, **options):
        (spec,) = jobs(read(text, *args, **options))
        return spec

    return only


@pytest.fixture
def refusal(read):
    """The error's text from the line number on."""

    def message(text, *args, **options):
        with pytest.raises(InvalidError) as caught:
            read(text, *args, **options)
        return str(caught.value).partition("/job:")[2]

    return message


@pytest.fixture
def real(jobs):
    """The jobs of a file in the corpus."""
    return lambda name, *args, **options: jobs(read_job_file(corpus(name), args, **options))
