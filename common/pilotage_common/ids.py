"""The ids that users type: `17` is a submission and `17.3` one of its jobs."""

import re
from typing import NamedTuple, Self

from pilotage_common.errors import InvalidError


class Target(NamedTuple):
    submission: int
    job: int | None = None

    @classmethod
    def parse(cls, text: str | int) -> Self:
        match = re.fullmatch(r"([0-9]{1,12})(?:\.([0-9]{1,9}))?", str(text))
        if not match:
            raise InvalidError(f"{text!r} is not an id: a submission is like 17, a job like 17.3")
        return cls(int(match[1]), None if match[2] is None else int(match[2]))

    def __str__(self) -> str:
        return str(self.submission) if self.job is None else f"{self.submission}.{self.job}"
