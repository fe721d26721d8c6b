"""Trivial jobs, from submit to finished, beside HyperQueue."""

from harness import hyperqueue, medians, pilotage, time_ours

COUNT = 10_000


def _compare(name, command, keep_output):
    with pilotage() as grid, hyperqueue() as time_theirs:
        ours, theirs = medians(
            3,
            lambda: COUNT / time_ours(grid, COUNT, command),
            lambda: COUNT / time_theirs(COUNT, command, keep_output),
        )
    yield name, f"{ours:,.0f} jobs/s", f"HyperQueue {theirs:,.0f} jobs/s", f"{ours / theirs:.2f}x"


def true():
    return _compare(f"{COUNT:,} x /bin/true", ["/bin/true"], keep_output=False)


def echo():
    return _compare(f"{COUNT:,} x one line of output", ["/bin/echo", "a line"], keep_output=True)


BENCHMARKS = [true, echo]
