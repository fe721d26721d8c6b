"""Turns an attempt's inputs into places: from the catalogue, and from earlier nodes' results."""

import glob
from collections.abc import AsyncIterator, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from msgspec import structs

from pilotage_central.catalogue.elements import urls_in_order, usable_at
from pilotage_central.scheduler.records import JobRecord
from pilotage_central.scheduler.work import Job
from pilotage_central.service import Central
from pilotage_central.store import loading
from pilotage_central.views import latest_result
from pilotage_common.addresses import catalogue_path, is_name
from pilotage_common.api import User
from pilotage_common.catalogue import MAX_BATCH, Located
from pilotage_common.checks import check_relative_path
from pilotage_common.data import CATALOGUE_SCHEME, NodeOutputs
from pilotage_common.errors import NotFoundError
from pilotage_common.results import Result


def owner_of(central: Central, job: Job) -> User:
    """A job has its owner's rights in the catalogue, as they are now."""
    name = job.submission.record.owner
    return central.accounts.users.get(name) or User(name)


async def locate(central: Central, job: Job) -> list[Located]:
    spec, owner, token = job.run.spec(job.index), owner_of(central, job), job.attempt.token
    usable = usable_at(central.data.elements, job.attempt.site.lower())
    inputs = [
        Located(
            each.local_name,
            each.source,
            (each.source,),
            in_place=each.in_place,
            executable=each.executable,
            listed=each.listed,
        )
        for each in spec.data
    ]
    for wanted in spec.node_outputs:
        inputs += [each async for each in _node_outputs(central, job, wanted)]
    readable = {each.checksum: owner.name for each in inputs if each.urls == ("",)}
    named = [position for position, each in enumerate(inputs) if is_name(each.source)]
    for start in range(0, len(named), MAX_BATCH):
        batch = named[start : start + MAX_BATCH]
        entries = await central.data.entries.lookup(owner, [inputs[n].source for n in batch])
        for position, entry in zip(batch, entries, strict=True):
            if entry is None:
                path = catalogue_path(inputs[position].source, owner.name)
                raise NotFoundError(f"{path} is not in the catalogue")
            if inputs[position].checksum not in ("", entry.checksum):
                raise NotFoundError(f"{entry.name} has been replaced since its job stored it")
            urls = urls_in_order(entry.replicas, usable)
            readable |= {entry.checksum: entry.owner} if "" in urls else {}
            inputs[position] = structs.replace(
                inputs[position],
                source=CATALOGUE_SCHEME + entry.name,
                urls=urls,
                size=entry.size,
                checksum=entry.checksum,
            )
    central.data.readable[token] = {key.partition(":")[2]: name for key, name in readable.items()}
    return inputs


async def _node_outputs(central: Central, job: Job, wanted: NodeOutputs) -> AsyncIterator[Located]:
    submission, before = job.submission, 0
    await central.journal.settled()
    for run in (each for each in submission.runs if each.part.name == wanted.node):
        stop = run.first + run.part.count
        ended = loading.ended_jobs(central.engine, submission.record.id, run.first, stop)
        async for index, record in ended:
            folder = "" if wanted.flat else f"{wanted.node}/{before + index - run.first}/"
            for file in _chosen(f"{submission.record.id}.{index}", record, wanted.files):
                check_relative_path(file.name)  # a pilot reported it
                yield structs.replace(file, name=folder + file.name)
        before += run.part.count


def _chosen(job: str, record: JobRecord, patterns: Sequence[str]) -> list[Located]:
    files = {each.name: each for each in _left_by(job, latest_result(record) or Result())}
    chosen: dict[str, Located] = {}
    for pattern in patterns:
        found = {name: file for name, file in files.items() if _is_matched(name, pattern)}
        if not found and record.succeeded and not glob.has_magic(pattern):
            raise NotFoundError(f"job {job} neither returned nor stored {pattern}")
        chosen |= found
    return list(chosen.values())


def _is_matched(name: str, pattern: str) -> bool:
    wanted = str(PurePosixPath(pattern))
    return name == wanted or name.startswith(wanted + "/") or fnmatchcase(name, wanted)


def _left_by(job: str, result: Result) -> Iterator[Located]:
    """Of two files with one name, the later is the cheaper to get."""
    for stored in result.stored:
        for member in stored.members or ("",):
            name, urls = member or stored.name, (stored.address,)
            yield Located(
                name, stored.address, urls, stored.size, stored.checksum, b"", member, listed=True
            )
    for file in (each for each in result.files if not each.name.endswith("/")):
        yield Located(
            file.name,
            f"job:{job}/{file.name}",
            ("",) if file.digest else (),
            file.size,
            f"sha256:{file.digest}" if file.digest else "",
            file.content,
            executable=file.executable,
            listed=True,
        )
