"""Text to typed values, within the spec's limits. The errors are given a place by the caller."""

import re
from collections.abc import Mapping
from typing import TypeVar

from pilotage_common.checks import check_relative_path
from pilotage_common.data import CATALOGUE_SCHEME
from pilotage_common.errors import InvalidError
from pilotage_common.resources import MAX_AMOUNT, MAX_CORES, MAX_LABEL_LENGTH, MAX_SECONDS, MAX_SIZE
from pilotage_common.spec import MAX_RETRIES
from pilotage_common.units import MB, format_duration, format_size, parse_duration, parse_size
from pilotage_jdl.source import shortened

_T = TypeVar("_T")


def integer(text: str, least: int = 0, most: int = 10**9) -> int:
    match = re.fullmatch(r"([-+]?[0-9]{1,18})(?:\.0*)?", text.strip())
    if not match or not least <= int(match[1]) <= most:
        raise InvalidError(f"{shortened(text)!r} is not a whole number from {least:,} to {most:,}")
    return int(match[1])


def real(text: str) -> float:
    if not re.fullmatch(r"\s*[-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?\s*", text):
        raise InvalidError(f"{shortened(text)!r} is not a number: write it like 12 or 0.5")
    return float(text)


def cores(text: str) -> int:
    return integer(text, 1, MAX_CORES)


def gpus(text: str) -> int:
    return integer(text, 0, 1024)


def priority(text: str) -> int:
    return integer(text, -(10**9), 10**9)


def retries(text: str) -> int:
    """gLite writes -1 for none."""
    return max(0, integer(text, -1, MAX_RETRIES))


def size(text: str, bare_unit: int = MB) -> int:
    if (result := parse_size(shortened(text.strip()), bare_unit)) > MAX_SIZE:
        raise InvalidError(f"{text!r} is over {format_size(MAX_SIZE)}: check the unit")
    return result


def duration(text: str) -> float:
    return seconds(parse_duration(shortened(text.strip())))


def seconds(number: float) -> float:
    if not 0 < number <= MAX_SECONDS:
        limit = format_duration(MAX_SECONDS)
        raise InvalidError(f"a time is above 0 and at most {limit}, not {number:g} seconds")
    return number


def choice(text: str, choices: Mapping[str, _T]) -> _T:
    if (key := text.strip().lower()) not in choices:
        raise InvalidError(f"{shortened(text)!r} is not one of {', '.join(choices)}")
    return choices[key]


def flag(text: str) -> bool:
    return choice(
        text, {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
    )


def relative_path(text: str) -> str:
    """Parses the name of a file in the job's folder."""
    check_relative_path(text := text.strip().removeprefix("./"))
    return text


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or len(name.split()) != 1:
        raise InvalidError(f'{shortened(text)!r} sets no variable: write it like "NAME=value"')
    return name.strip(), value


def label(text: str) -> str:
    if len(text := text.strip()) > MAX_LABEL_LENGTH:
        raise InvalidError(f"{shortened(text)!r} is longer than {MAX_LABEL_LENGTH} characters")
    return text


def counted_resource(text: str) -> tuple[str, float]:
    name, equals, amount = text.partition("=")
    number = real(amount) if equals else 1.0
    if len(name.split()) != 1 or not 0 < number <= MAX_AMOUNT:
        raise InvalidError(f'{shortened(text)!r} is no resource: write it like "db" or "wan=20"')
    return label(name), number


def is_address(text: str) -> bool:
    return re.match(r"(?i)lfn?:|[a-z][a-z0-9+.-]+://", text) is not None


def address(text: str) -> str:
    """Parses a URL, or a catalogue name with or without LF: or LFN:."""
    text = text.strip()
    name = re.sub(r"(?i)^(?:lfn?:|alien://)", "", text)
    if name == text and re.match(r"(?i)[a-z][a-z0-9+.-]+:", text):
        return text
    if not name:
        raise InvalidError("a catalogue name is empty")
    return CATALOGUE_SCHEME + re.sub(r"^(?:\$HOME|~)/+", "", name)


def as_folder(place: str) -> str:
    return place if place.endswith(("/", ":")) else place + "/"


def base_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def is_system_path(path: str) -> bool:
    """Whether it is a program that every worker has, rather than one of the user's files."""
    return path.startswith(("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/cvmfs/"))
