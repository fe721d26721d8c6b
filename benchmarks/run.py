"""Runs the benchmarks that are named, or all, and prints one table."""

import sys

import node
import pages
import queueing
import throughput

BENCHMARKS = {
    each.__name__: each
    for module in (throughput, node, queueing, pages)
    for each in module.BENCHMARKS
}


def main(names):
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}")
    rows = [("work", "Pilotage", "compared with", "ratio")]
    for name in names or BENCHMARKS:
        print(name, flush=True)
        rows += BENCHMARKS[name]()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


if __name__ == "__main__":
    main(sys.argv[1:])
