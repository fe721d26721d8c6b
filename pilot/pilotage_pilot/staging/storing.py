"""Puts a job's outputs on storage, and registers those that have catalogue names."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress

from pilotage_common.addresses import catalogue_path, is_name
from pilotage_common.catalogue import MAX_BATCH, Element, Entry, Layout, Registration, Replica
from pilotage_common.data import StoredOutput
from pilotage_common.storage.access import StorageError
from pilotage_common.storage.transfers import new_replica_url
from pilotage_pilot.link import Link, TransferError
from pilotage_pilot.staging.folders import open_inside
from pilotage_pilot.staging.inputs import side_by_side
from pilotage_pilot.staging.parcels import Parcel
from pilotage_pilot.staging.remote import Remote


class Storer:
    def __init__(self, token: int, link: Link, remote: Remote, layout: Layout) -> None:
        self._token, self._link, self._remote, self._layout = token, link, remote, layout
        self._replicas: dict[str, list[Replica]] = {}  # by catalogue name

    async def store(self, parcels: Sequence[Parcel]) -> None:
        """Names are registered last, so none appears before every output is safe."""
        named = [each for each in parcels if is_name(each.file.address)]
        await self._register(named, dry_run=True)
        try:
            await side_by_side(map(self._store, parcels))
        except StorageError:
            await self._take_back()
            raise
        await self._register(named, dry_run=False)

    async def _store(self, parcel: Parcel) -> None:
        address = parcel.file.address
        if not is_name(address):
            return await self._send(parcel, address)
        replicas, failures = self._replicas.setdefault(address, []), list[StorageError]()
        path = catalogue_path(address, self._layout.user)
        for element in _in_order(self._layout.elements, parcel.output):
            if len(replicas) < parcel.output.copies:
                url = element.url and new_replica_url(element, path)
                try:
                    await self._send(parcel, url)
                except StorageError as error:
                    failures.append(error)
                else:
                    replicas.append(Replica(url, managed=True))
        if not replicas:
            causes = "; ".join(map(str, failures)) or "every storage element is excluded"
            raise StorageError(f"{path}: {causes}", all(each.lasting for each in failures))
        return None

    async def _send(self, parcel: Parcel, url: str) -> None:
        checksum = parcel.file.checksum
        if url:
            with open_inside(parcel.folder, parcel.name) as file:
                return await self._remote.move("upload", url, file, checksum)
        try:
            digest = checksum.partition(":")[2]
            return await self._link.upload(self._token, digest, parcel.folder, parcel.name)
        except TransferError as error:
            raise StorageError(str(error), lasting=True) from None

    async def _register(self, parcels: Sequence[Parcel], dry_run: bool) -> None:
        entries = [
            Entry(file.address, file.size, file.checksum, tuple(replicas))
            for file, *_ in parcels
            for replicas in [[Replica("")] if dry_run else self._replicas[file.address]]
        ]
        for start in range(0, len(entries), MAX_BATCH):
            request = Registration(entries[start : start + MAX_BATCH], dry_run=dry_run)
            await self._link.ask_about(self._token, "register", list[Entry], request)

    async def _take_back(self) -> None:
        """No name leads to these copies, so nobody else could ever find them."""
        with io.FileIO(os.devnull) as nothing:
            for url in [each.url for held in self._replicas.values() for each in held if each.url]:
                with suppress(StorageError):
                    await self._remote.move("remove", url, nothing)


def _in_order(elements: Sequence[Element], output: StoredOutput) -> list[Element]:
    first, avoided = [name.lower() for name in output.storage], set(map(str.lower, output.avoid))
    allowed = [each for each in elements if each.name.lower() not in avoided]
    return sorted(allowed, key=lambda each: [*first, each.name.lower()].index(each.name.lower()))
