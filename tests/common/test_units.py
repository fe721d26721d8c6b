import pytest

from pilotage_common.errors import InvalidError
from pilotage_common.units import (
    GB,
    KB,
    MB,
    counted,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)


def test_sizes():
    texts = ("2000", " 4 GB", "1.5g", "512KiB", "7 b")
    assert list(map(parse_size, texts)) == [2000 * MB, 4 * GB, 1.5 * GB, 512 * KB, 7]
    assert parse_size("3", bare_unit=KB) == 3 * KB
    assert list(map(format_size, (0, KB, 1.5 * GB))) == ["0 B", "1 KB", "1.5 GB"]


def test_times():
    texts = ("5400", "90m", "1h 30m", "01:30:00", "1.5 Hours")
    assert set(map(parse_duration, texts)) == {5400}
    assert list(map(format_duration, (0.25, 59, 5400, 86400))) == ["0.25s", "59s", "1h 30m", "1d"]


@pytest.mark.parametrize("text", ["", "-1", "1,5", "1e3", "nan", "4 parsecs", "1:30"])
@pytest.mark.parametrize("parse", [parse_size, parse_duration])
def test_what_is_unclear_is_refused(parse, text):
    with pytest.raises(InvalidError, match="write it like"):
        parse(text)


def test_counted():
    assert (counted(1, "core"), counted(2000, "core")) == ("1 core", "2,000 cores")
