"""Reads the HEPScore tables that the HEPiX benchmarking group publishes as CSV."""

import csv
from pathlib import Path
from typing import NamedTuple

from pilotage_common.errors import InvalidError

_COLUMNS = ("CPU", "SMT enabled", "Score/Ncores")


class Score(NamedTuple):
    model: str
    smt: bool
    score: float  # for each logical CPU


def read_scores(path: Path) -> list[Score]:
    """A model may have many rows. Those that lack a value are left out."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            table = csv.DictReader(file)
            if missing := [name for name in _COLUMNS if name not in (table.fieldnames or ())]:
                raise InvalidError(f"{path} is no HEPScore table: it has no column {missing[0]!r}")
            rows = [[row[name] for name in _COLUMNS] for row in table]
        scores = [
            Score(model, float(smt) > 0, float(score))
            for model, smt, score in rows
            if not {model, smt, score} & {None, "", "-"}
        ]
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise InvalidError(f"{path}: {error}") from None
    if not scores or not all(0.01 <= each.score <= 10_000 for each in scores):
        raise InvalidError(f"{path} must hold scores, each between 0.01 and 10,000")
    return scores
