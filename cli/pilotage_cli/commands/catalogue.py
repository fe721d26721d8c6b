"""`data`: the file catalogue."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import click

from pilotage import InvalidError, NotFoundError
from pilotage.data import Data
from pilotage_cli.byte_bar import byte_bar
from pilotage_cli.options import Group, command, common_options, pairs_option
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, date, size, table
from pilotage_common.addresses import shown
from pilotage_common.catalogue import Element, Entry, Replica
from pilotage_common.data import Query
from pilotage_common.units import counted

_Row = Entry | dict[str, str]  # a folder has only a name

_COLUMNS: Columns[Entry] = {
    "SIZE": lambda entry: size(entry.size),
    "OWNER": lambda entry: entry.owner,
    "CREATED": lambda entry: date(entry.created_at),
    "STORAGE": lambda entry: " ".join(each.element or shown(each.url) for each in entry.replicas),
    "METADATA": lambda entry: " ".join(f"{key}={value}" for key, value in entry.metadata.items()),
}
_ELEMENTS: Columns[Element] = {
    "NAME": lambda element: element.name,
    "URL": lambda element: element.url,
    "CLOSE TO": lambda element: " ".join(element.sites),
}
_meta_option = pairs_option("--meta", "A metadata field, for queries. May be repeated.")
_force_option = click.option("--force", is_flag=True, help="Replace your file of that name.")


def _table(rows: Iterable[_Row]) -> Iterator[str]:
    columns: Columns[_Row] = {
        "NAME": lambda row: row["name"] if isinstance(row, dict) else row.name,
        **{
            heading: lambda row, cell=cell: None if isinstance(row, dict) else cell(row)
            for heading, cell in _COLUMNS.items()
        },
    }
    return table(rows, columns, "No files.")


def _summary(verb: str, entries: list[Entry]) -> list[str]:
    what = entries[0].name if len(entries) == 1 else counted(len(entries), "file")
    return [f"{verb} {what}: {size(sum(each.size for each in entries))}."]


def _files_under(catalogue: Data, name: str) -> list[Entry]:
    entries = list(filter(None, catalogue.lookup([name]))) or list(catalogue.find(name))
    if not entries:
        raise NotFoundError(f"there is no file or folder {catalogue.path(name)} in the catalogue")
    return entries


@command("pilotage data put run7/*.root /atlas/raw/run7/ --meta run=7", "put")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.argument("name")
@click.option("--storage", multiple=True, metavar="ELEMENT", help="Repeat it for more copies.")
@_meta_option
@_force_option
def _put(
    session: Session,
    paths: tuple[Path, ...],
    name: str,
    storage: tuple[str, ...],
    meta: dict[str, str],
    force: bool,
) -> None:
    """Store files or folders as NAME, or in it if it ends in "/"."""
    into = name.endswith(("/", ":")) or len(paths) > 1
    files: dict[Path, str] = {}
    for path in paths:
        own = f"{name.rstrip('/')}/{path.resolve().name if path.is_dir() else path.name}"
        own = own.replace("lfn:/", "lfn:", name == "lfn:") if into else name
        inside = sorted(each for each in path.rglob("*") if each.is_file())
        files |= {each: f"{own}/{each.relative_to(path).as_posix()}" for each in inside}
        files |= {} if path.is_dir() else {path: own}
    with byte_bar(sum(file.stat().st_size for file in files)) as begin:
        entries = [
            session.client.data.put(
                file, to, storage=storage, metadata=meta, replace=force, progress=begin(file.name)
            )
            for file, to in files.items()
        ]
    session.answer(entries, lambda entries: _summary("Stored", entries))


@command("pilotage data get /atlas/raw/run7 ./run7", "get")
@click.argument("name")
@click.argument("path", default=".", type=click.Path())
def _get(session: Session, name: str, path: str) -> None:
    """Download a file or a folder to PATH, or into it if it is a folder already."""
    catalogue = session.client.data
    entries, root = _files_under(catalogue, name), catalogue.path(name)
    into = Path(path).is_dir() or path.endswith("/")
    target = Path(path, root.rpartition("/")[2] if into else "")
    with byte_bar(sum(each.size for each in entries)) as begin:
        for entry in entries:
            file = target / entry.name.removeprefix(root).lstrip("/")
            catalogue.get(entry, file, progress=begin(file.name))
    session.answer(entries, lambda entries: _summary("Got", entries))


@command("pilotage data ls /atlas/raw", "ls")
@click.argument("name", default="")
def _ls(session: Session, name: str) -> None:
    """List a file or a folder: by default your home folder."""
    catalogue = session.client.data
    listed = chain(filter(None, catalogue.lookup([name])), catalogue.ls(name))
    rows: list[_Row] = [{"name": each} if isinstance(each, str) else each for each in listed]
    if not rows and catalogue.path(name) not in ("/", catalogue.path("")):
        _files_under(catalogue, name)
    session.answer_many(rows, _table)


@command("pilotage data find /atlas/raw 'run>=7' 'filename~.root'", "find")
@click.argument("folder")
@click.argument("conditions", nargs=-1)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after N files.")
def _find(session: Session, folder: str, conditions: tuple[str, ...], limit: int | None) -> None:
    """List the files at any depth whose metadata meets every condition.

    The signs are =, !=, ~ (contains), !~, <, <=, > and >=. Write a||b for either value. Every file
    has the fields filename, path, size, owner and storage.
    """
    from pilotage_jdl.file_sets import parse_query

    folder, _, own = folder.partition("?")
    query = Query(folder, parse_query("?" + ",".join([own, *conditions])).conditions, limit)
    session.answer_many(session.client.data.find(query), _table)


@command("pilotage data rm --recursive /atlas/raw/run7", "rm")
@click.argument("names", nargs=-1, required=True)
@click.option("--recursive", "-r", is_flag=True, help="Remove folders, with all that they hold.")
def _rm(session: Session, names: tuple[str, ...], recursive: bool) -> None:
    """Remove files, with the copies that Pilotage made. A registered file stays on its storage."""
    catalogue = session.client.data
    found = {name: _files_under(catalogue, name) for name in names}
    for name, entries in found.items():
        if entries[0].name != catalogue.path(name) and not recursive:
            raise InvalidError(f"{catalogue.path(name)} is a folder: add --recursive")
    catalogue.rm(entries := list(chain(*found.values())))
    session.answer(entries, lambda entries: _summary("Removed", entries))


@command("pilotage data register /atlas/raw/a.root root://se.example.org//raw/a.root", "register")
@click.argument("name")
@click.argument("urls", nargs=-1, required=True)
@click.option("--size", "bytes_", type=click.IntRange(0), metavar="BYTES", help="With --checksum.")
@click.option("--checksum", help="sha256:HEX, md5:HEX or adler32:HEX. Default: read the file.")
@_meta_option
@_force_option
def _register(
    session: Session,
    name: str,
    urls: tuple[str, ...],
    bytes_: int | None,
    checksum: str | None,
    meta: dict[str, str],
    force: bool,
) -> None:
    """Give a catalogue name to a file that is already on storage, at one URL or several."""
    if (bytes_ is None) != (checksum is None):
        raise InvalidError("give both --size and --checksum, or neither")
    if bytes_ is None or checksum is None:
        with byte_bar(None) as begin:
            tally = session.client.data.measure(urls[0], begin(shown(urls[0])))
        bytes_, checksum = tally.size, tally.checksum
    entry = Entry(name, bytes_, checksum.lower(), tuple(map(Replica, urls)), meta)
    entries = session.client.data.register([entry], replace=force)
    session.answer(entries, lambda entries: _summary("Registered", entries))


@command("pilotage data storage", "storage")
def _storage(session: Session) -> None:
    """List the storage elements. The first is the default."""
    session.answer(session.client.data.layout.elements, lambda rows: table(rows, _ELEMENTS))


data = common_options(
    Group(
        "data",
        [_put, _get, _ls, _find, _rm, _register, _storage],
        help="Store and find files. A name that does not start with / is in your home folder.",
        epilog="pilotage data put results.root analysis/",
    )
)
