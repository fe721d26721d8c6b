"""The file that names a job's input data."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from pilotage_common.addresses import local_path, scheme
from pilotage_common.catalogue import Located
from pilotage_common.data import CATALOGUE_SCHEME, ListFormat


def list_content(files: Sequence[Located], format: ListFormat, folder: Path) -> bytes:
    """`folder` is where the job will find the files that were downloaded."""
    places = [_place(file, folder) for file in files]
    if format is ListFormat.TEXT:
        return "".join(f"{place}\n" for place in places).encode()
    rows = [
        {"lfn": file.source.removeprefix(CATALOGUE_SCHEME), "turl": "file://" * (at[0] == "/") + at}
        for file, at in zip(files, places, strict=True)
    ]
    if format is ListFormat.JSON:
        return msgspec.json.encode(rows)
    collection = SubElement(root := Element("alien"), "collection", name="input")
    for number, row in enumerate(rows, 1):
        event = SubElement(collection, "event", name=str(number))
        SubElement(event, "file", {"name": row["lfn"].rpartition("/")[2], **row})
    indent(root)
    content: bytes = tostring(root, "utf-8", xml_declaration=True)
    return content


def _place(file: Located, folder: Path) -> str:
    if not file.in_place:
        return str(folder / file.name)
    return local_path(file.urls[0]) if scheme(file.urls[0]) == "file" else file.urls[0]
