"""The command line of a benchmark whose parts each add rows to one table."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from bench.compare import print_table, use_two_cores

Rows = Iterator[list[str]]


def run_parts(
    name: str,
    description: str | None,
    parts: Mapping[str, Callable[[Path], Rows]],
    heading: list[str],
) -> None:
    """Each part gets an empty folder."""
    parser = argparse.ArgumentParser(prog=f"./dev bench {name}", description=description)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts or list(parts)
    if not set(chosen) <= parts.keys():
        parser.error(f"choose from {', '.join(parts)}")
    machine = use_two_cores(parser)

    rows = []
    for part in chosen:
        print(f"measuring: {part}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            rows += list(parts[part](Path(scratch)))
    print(f"\n{machine}\n")
    print_table(heading, rows)
