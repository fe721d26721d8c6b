"""What a job file means."""

from msgspec import Struct

from pilotage_common.parts import Part


class Description(Struct, frozen=True):
    dialect: str
    name: str
    group: str | None
    parts: tuple[Part, ...]
    count: int | None  # None: it depends on data
    warnings: tuple[str, ...]
    # It was read without the catalogue that it needs: `parts` only shows what the jobs look like,
    # and must not be submitted.
    needs_catalogue: bool = False
    dry_run: bool = False  # the file itself asks that nothing be queued
