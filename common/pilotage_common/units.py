"""Sizes and times as people write and read them. K, M, G and T are powers of 1024."""

import re

from pilotage_common.errors import InvalidError

KB, MB, GB, TB = 1024, 1024**2, 1024**3, 1024**4
MINUTE, HOUR, DAY = 60, 3600, 86400

_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_SIZE_UNITS = {"b": 1, "k": KB, "m": MB, "g": GB, "t": TB}
_TIME_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
    }.items()
    for name in names.split()
}


def parse_size(text: str, bare_unit: int = MB) -> int:
    """Returns the bytes in a size such as "4 GB", "512M" or "2000"."""
    match = re.fullmatch(rf"{_NUMBER} *(b|[kmgt](?:i?b)?)?", text.strip().lower())
    if not match:
        raise InvalidError(f'{text!r} is not a size: write it like "500 MB" or "4 GB"')
    number, unit = match.groups()
    return round(float(number) * (_SIZE_UNITS[unit[0]] if unit else bare_unit))


def parse_duration(text: str) -> float:
    """Returns the seconds in a time such as "90m", "1h 30m", "01:30:00" or "5400"."""
    plain = text.strip().lower()
    if re.fullmatch(_NUMBER, plain):
        return float(plain)
    if clock := re.fullmatch(r"(\d{1,9}):([0-5]\d):([0-5]\d)", plain):
        hours, minutes, seconds = map(float, clock.groups())
        return hours * HOUR + minutes * MINUTE + seconds
    term = rf"{_NUMBER} *([a-z]+) *"
    terms = re.findall(term, plain) if re.fullmatch(f"(?:{term})+", plain) else []
    if not terms or any(unit not in _TIME_UNITS for _, unit in terms):
        raise InvalidError(f'{text!r} is not a time: write it like "45s", "90m" or "2d 12h"')
    return sum(float(number) * _TIME_UNITS[unit] for number, unit in terms)


def format_size(size: float) -> str:
    for unit, name in ((TB, "TB"), (GB, "GB"), (MB, "MB"), (KB, "KB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    if seconds < MINUTE:
        return f"{round(seconds, 3 if seconds < 1 else 1):g}s"
    whole = round(seconds)
    large, large_name, small, small_name = next(
        units
        for units in ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "m"), (MINUTE, "m", 1, "s"))
        if whole >= units[0]
    )
    rest = whole % large // small
    return f"{whole // large}{large_name}" + (f" {rest}{small_name}" if rest else "")


def counted(number: int, noun: str) -> str:
    """Returns "1 core" or "2,000 cores"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
