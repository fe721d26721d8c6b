"""What one source says about the size of the slot."""

from msgspec import Struct


class Limits(Struct, frozen=True):
    """None means that the source sets no limit."""

    cores: int | None = None
    memory: int | None = None  # bytes
    disk: int | None = None  # bytes
    gpus: int | None = None
    lifetime: float | None = None  # wall seconds left


# The source's name, as `pilotage doctor` shows it, and what it allows.
Grant = tuple[str, Limits]
