"""Shares input files out among jobs, in time linear in their number."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct, structs

from pilotage_common.data import CATALOGUE_SCHEME, Catalogue, CatalogueFile, DataInput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import Counter, Extra, Part, Values, Variable, used_variables
from pilotage_common.resources import MAX_SECONDS
from pilotage_jdl.file_sets import find_files
from pilotage_jdl.workflow import FileField, FileSet, Split

_BY_NAME = {"folder", "parent"}


class _Share(Struct, gc=False):
    """One job's files."""

    group: str
    files: list[CatalogueFile]


def needs_catalogue(split: Split) -> bool:
    by_name = set(split.by) <= _BY_NAME and not (split.max_bytes or split.order_by)
    return not by_name or any(each.kind != "file" for each in split.files)


def sample(pattern: Part, split: Split) -> Part:
    """Stands for the jobs when the files are not known. Its inputs name where they will be from."""
    data = tuple(DataInput(_origin(each), in_place=True, listed=True) for each in split.files)
    return structs.replace(
        pattern, spec=structs.replace(pattern.spec, data=pattern.spec.data + data)
    )


def _origin(files: FileSet) -> str:
    prefix = {"query": "catalog:", "glob": "glob:", "list": "filelist:"}.get(files.kind, "")
    return prefix + " ".join(files.text.split())


def split(patterns: Sequence[Part], how: Split, catalogue: Catalogue | None) -> list[Part]:
    """Returns one part for each pattern and place, since central matches parts, not jobs."""
    files: dict[str, CatalogueFile] = {}
    in_place: set[str] = set()
    for found, remote in find_files(how.files, catalogue):
        named = {file.address: file for file in found}
        files |= named
        in_place.update(named if remote else ())
    if not files:
        raise InvalidError(f"{how.files[0].text} gives no input files: check its name or query")
    by_place: dict[tuple[str, ...], list[_Share]] = {}
    for share in _shares(list(files.values()), how):
        by_place.setdefault(_common_locations(share.files), []).append(share)
    parts, first = [], 0
    for pattern in patterns:
        for near, shares in by_place.items():
            parts.append(_part(pattern, how, shares, near, first, in_place))
            first += len(shares)
    return parts


def _shares(files: list[CatalogueFile], how: Split) -> Iterator[_Share]:
    if how.order_by:
        field = _key(how.order_by)
        files.sort(key=lambda file: _natural(field(file)))
    keys = [_key(name) for name in how.by]
    groups: dict[tuple[str, ...], list[CatalogueFile]] = {}
    for file in files:
        groups.setdefault(tuple([key(file) for key in keys]), []).append(file)
    if how.min_files and "location" in how.by:
        groups = _merged(groups, how.min_files, how.by.index("location"))
    for key, group in groups.items():
        for chunk in _chunks(group, how):
            yield _Share(",".join(key), chunk)


def _key(name: str) -> Callable[[CatalogueFile], str]:
    if name in _BY_NAME:
        levels = 1 if name == "folder" else 2
        return lambda file: _path(file).rsplit("/", levels)[0]
    if name == "location":
        return lambda file: ",".join(sorted(file.locations))

    def field(file: CatalogueFile) -> str:
        if name not in file.metadata:
            raise InvalidError(
                f"{file.address} has no {name!r} in its metadata to split or sort by"
            )
        return file.metadata[name]

    return field


def _natural(text: str) -> tuple[int, str]:
    return len(text) if text.isdigit() else 0, text


def _merged(
    groups: dict[tuple[str, ...], list[CatalogueFile]], least: int, position: int
) -> dict[tuple[str, ...], list[CatalogueFile]]:
    """Joins groups of under `least` files that have a storage element in common."""
    merged: dict[tuple[str, ...], list[CatalogueFile]] = {}
    holders: dict[str, int] = {}
    for group in groups.values():
        for location in group[0].locations if len(group) < least else ():
            holders[location] = holders.get(location, 0) + len(group)
    for key, group in groups.items():
        if len(group) < least and group[0].locations:
            best = max(sorted(group[0].locations), key=holders.__getitem__)
            key = (*key[:position], best, *key[position + 1 :])
        merged.setdefault(key, []).extend(group)
    return merged


def _chunks(files: list[CatalogueFile], how: Split) -> list[list[CatalogueFile]]:
    most = how.max_files or len(files)
    if how.max_bytes:
        chunks: list[list[CatalogueFile]] = [[]]
        size = 0
        for file in files:
            if chunks[-1] and (len(chunks[-1]) == most or size + file.size > how.max_bytes):
                chunks.append([])
                size = 0
            chunks[-1].append(file)
            size += file.size
        return chunks
    count = -(-len(files) // most)
    if 0 < len(files) % most < (how.min_files or 0):  # even shares, rather than a short last one
        bounds = [len(files) * n // count for n in range(count + 1)]
        return [files[bounds[n] : bounds[n + 1]] for n in range(count)]
    return [files[start : start + most] for start in range(0, len(files), most)]


def _common_locations(files: list[CatalogueFile]) -> tuple[str, ...]:
    first, *others = {file.locations for file in files}
    return tuple(sorted(set(first).intersection(*others)))


def _part(
    pattern: Part,
    how: Split,
    shares: list[_Share],
    near: tuple[str, ...],
    first: int,
    in_place: set[str],
) -> Part:
    variables: dict[str, Variable] = {
        name: structs.replace(each, start=each.start + each.step * first)
        if isinstance(each, Counter)
        else each
        for name, each in pattern.variables.items()
    }
    for name in used_variables(pattern.spec, dict.fromkeys(how.fields, Counter())):
        variables[name] = Values(tuple([_field(how.fields[name], share) for share in shares]))
    extras = tuple(
        Extra(data=tuple([_input(file, file.address in in_place) for file in share.files]))
        for share in shares
    )
    seconds = min(how.seconds_per_file * max(len(share.files) for share in shares), MAX_SECONDS)
    needs = structs.replace(pattern.spec.needs, min_time=max(seconds, pattern.spec.needs.min_time))
    spec = structs.replace(pattern.spec, needs=needs, near=near)
    return Part(spec, len(shares), variables, extras)


def _input(file: CatalogueFile, in_place: bool) -> DataInput:
    return DataInput(file.address, in_place=in_place, listed=True)


def _path(file: CatalogueFile) -> str:
    return file.address.removeprefix(CATALOGUE_SCHEME).removeprefix("file://")


def _field(field: FileField, share: _Share) -> str:
    if field.take == "group":
        return share.group
    files = share.files if field.of == "all" else [share.files[-(field.of == "last")]]
    texts = []
    for path in map(_path, files):
        *folders, name = path.split("/")
        if field.take == "folder":
            text = folders[-1 - field.up] if field.up < len(folders) else ""
        else:
            text = {"path": path, "name": name, "stem": name.partition(".")[0]}[field.take]
        texts.append(text.replace(field.old, field.new, 1) if field.old else text)
    return ",".join(texts)
