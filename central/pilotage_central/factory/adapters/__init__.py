"""One small adapter for each batch system. Other packages add theirs as entry points."""

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from pilotage_central.factory.adapters.base import Adapter, BatchError, BatchJob, BatchState
from pilotage_central.factory.config import Queue
from pilotage_common.errors import InvalidError
from pilotage_common.toml_files import convert_settings

__all__ = ["Adapter", "BatchError", "BatchJob", "BatchState", "open_adapter"]

GROUP = "pilotage.batch"
_OURS = ("Slurm", "HTCondor", "GridEngine", "PBS", "LSF", "Local")


def open_adapter(queue: Queue, folder: Path, place: str) -> Adapter:
    """`place` names the queue in errors."""
    ours = (EntryPoint(name.lower(), f"{__name__}.{name.lower()}:{name}", GROUP) for name in _OURS)
    known = {each.name: each for each in (*entry_points(group=GROUP), *ours)}
    if queue.batch not in known:
        names = ", ".join(sorted(known))
        raise InvalidError(f"{place}: `batch` is {queue.batch!r}, which is none of {names}")
    kind: type[Adapter] = known[queue.batch].load()
    return kind(queue, convert_settings(queue.adapter, kind.Settings, f"{place}: adapter"), folder)
