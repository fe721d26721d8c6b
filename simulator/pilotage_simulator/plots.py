"""Cores in use over time, as SVG: a panel for each report, and a band for each group or user."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from html import escape

from pilotage_common.units import format_duration
from pilotage_simulator.report import Report

_WIDTH, _HEIGHT, _LEFT, _TOP, _PANEL, _LEGEND = 700, 200, 60, 36, 280, 200
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_OTHERS, _IDLE = "#777777", "#e4e4e4"


def plot(reports: Mapping[str, Report]) -> str:
    """`reports` is by title."""
    largest = dict.fromkeys(who for report in reports.values() for who in report.shares)
    colours = dict(zip(largest, _COLOURS, strict=False))
    panels = (
        f'<g transform="translate({_LEFT} {_TOP + _PANEL * position})">\n'
        + "\n".join(_panel(title, report, colours))
        + "\n</g>"
        for position, (title, report) in enumerate(reports.items())
    )
    size = f'width="{_LEFT + _WIDTH + _LEGEND}" height="{_PANEL * len(reports)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(panels) + "\n</svg>\n"
    )


def _panel(title: str, report: Report, colours: Mapping[str, str]) -> Iterator[str]:
    moments = report.timeline
    most = max((moment.allocated for moment in moments), default=0) or 1
    used = [sum(map(Counter, moment.cores.values()), Counter[str]()) for moment in moments]
    names = list(colours)
    # Each band is drawn from the floor, the tallest first, and the next covers its lower part.
    bands = [("idle", _IDLE, [moment.allocated for moment in moments])]
    if report.shares.keys() - colours.keys():
        bands.append(("others", _OTHERS, [each.total() for each in used]))
    for top in range(len(names), 0, -1):
        heights = [sum(each[name] for name in names[:top]) for each in used]
        bands.append((names[top - 1], colours[names[top - 1]], heights))
    yield _text(0, -14, f"{title}: cores in use (simulated), {report.idle:.1%} idle")
    for row, (name, colour, heights) in enumerate(bands):
        points = zip((moment.time / report.seconds for moment in moments), heights, strict=True)
        yield _area(((x * _WIDTH, _HEIGHT * (1 - y / most)) for x, y in points), colour)
        yield f'<rect x="{_WIDTH + 14}" y="{18 * row}" width="12" height="12" fill="{colour}"/>'
        yield _text(_WIDTH + 32, 18 * row + 11, name)
    for part in (0, 0.25, 0.5, 0.75, 1):
        yield _text(-6, _HEIGHT * (1 - part) + 4, f"{most * part:,.0f}", "end")
        yield _text(_WIDTH * part, _HEIGHT + 18, format_duration(report.seconds * part), "middle")


def _area(points: Iterable[tuple[float, float]], colour: str) -> str:
    edge = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polygon points="0,{_HEIGHT} {edge} {_WIDTH},{_HEIGHT}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'
