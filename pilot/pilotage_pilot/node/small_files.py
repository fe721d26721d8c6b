"""Reads the small text files of sysfs, procfs and batch systems, any of which may be absent."""

from pathlib import Path


def read_text(path: Path | str) -> str:
    """Returns the content without surrounding blanks, or "" if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip("\0 \t\n")
    except OSError:
        return ""


def whole_number(text: str | None) -> int | None:
    """Returns None for anything but digits, and so for "max" and -1, which mean "no limit"."""
    digits = (text or "").strip()
    return int(digits) if digits.isdecimal() and len(digits) <= 20 else None


def read_number(path: Path | str) -> int | None:
    return whole_number(read_text(path))


def split_fields(text: str, separator: str) -> dict[str, str]:
    """Returns the "name SEPARATOR value" lines by lower-case name. The first of a name wins."""
    lines = (line.partition(separator) for line in reversed(text.splitlines()))
    return {name.strip().lower(): value.strip() for name, found, value in lines if found}
