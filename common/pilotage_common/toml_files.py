"""Typed settings from TOML, with sizes and times that take units."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pilotage_common.errors import InvalidError
from pilotage_common.units import parse_duration, parse_size

_T = TypeVar("_T")


class Duration(float):
    """Seconds, written as 90 or "1m 30s"."""


class ByteCount(int):
    """Bytes, written as 512 (MB) or "0.5 GB"."""


def _with_units(kind: type, value: Any) -> Any:
    try:
        return kind((parse_duration if kind is Duration else parse_size)(str(value)))
    except InvalidError as error:
        raise ValueError(str(error)) from None  # msgspec adds the key's path to a ValueError


def read_toml(path: Path, kind: type[_T]) -> _T:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.toml.decode(text, type=kind, dec_hook=_with_units)
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeError, msgspec.DecodeError) as error:
        raise InvalidError(f"{path}: {error}") from None


def convert_settings(table: dict[str, Any], kind: type[_T], place: str) -> _T:
    """For a table of a file that has been read. `place` names it in errors."""
    try:
        return msgspec.convert(table, kind, dec_hook=_with_units)
    except msgspec.ValidationError as error:
        raise InvalidError(f"{place}: {error}") from None
