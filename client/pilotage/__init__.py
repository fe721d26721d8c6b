"""The Python API of Pilotage. Start with `Client`."""

from pilotage.checking import Checked, CheckedJob, check
from pilotage.client import Client, LogPiece
from pilotage.fetching import Fetched
from pilotage.preparing import Prepared, prepare_file, prepare_jobs, prepare_text
from pilotage_common.api import (
    Event,
    Explanation,
    JobInfo,
    JobProfile,
    PilotStatus,
    Role,
    Status,
    Submitted,
    User,
)
from pilotage_common.control import Edit, Extent, Forecast
from pilotage_common.errors import (
    ForbiddenError,
    InvalidError,
    NotFoundError,
    PilotageError,
    RefusedError,
    UnauthenticatedError,
    UnreachableError,
)
from pilotage_common.parts import Counter, Dependency, Part, Values, When
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, InputFile, JobSpec
from pilotage_common.states import Fault, Reason, State

__all__ = [
    "Checked",
    "CheckedJob",
    "Client",
    "Command",
    "Counter",
    "Dependency",
    "Edit",
    "Event",
    "Explanation",
    "Extent",
    "Fault",
    "Fetched",
    "ForbiddenError",
    "Forecast",
    "InputFile",
    "InvalidError",
    "JobInfo",
    "JobProfile",
    "JobSpec",
    "LogPiece",
    "Needs",
    "NotFoundError",
    "Part",
    "PilotStatus",
    "PilotageError",
    "Prepared",
    "Reason",
    "RefusedError",
    "Role",
    "State",
    "Status",
    "Submitted",
    "UnauthenticatedError",
    "UnreachableError",
    "User",
    "Values",
    "When",
    "check",
    "prepare_file",
    "prepare_jobs",
    "prepare_text",
]
