"""Counts the tests of one `./dev test`.

list EVENTS    prints the outcome of each test in a file of Bazel's build events, one a line
total FOLDER   adds up such lists (*.txt) and pytest's reports (*.xml), as `N passed, N failed`
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def junit_outcomes(report: Path) -> Iterator[str]:
    for case in ElementTree.parse(report).iter("testcase"):
        children = {child.tag for child in case}
        if children & {"failure", "error"}:
            yield "failed"
        else:
            yield "skipped" if "skipped" in children else "passed"


def bazel_outcomes(events: Path) -> Iterator[str]:
    """A test program that did not build, or that died without a report, is one failure."""
    for line in events.read_text().splitlines():
        event = json.loads(line)
        if "targetCompleted" in event["id"] and not event.get("completed", {}).get("success"):
            yield "failed"
        if result := event.get("testResult"):
            outcomes = [
                outcome
                for output in result.get("testActionOutput", [])
                if output["name"] == "test.xml"
                for outcome in junit_outcomes(Path(unquote(urlparse(output["uri"]).path)))
            ]
            yield from outcomes
            if result["status"] != "PASSED" and "failed" not in outcomes:
                yield "failed"


def total(folder: Path) -> int:
    counts: Counter[str] = Counter()
    for outcomes in folder.glob("*.txt"):
        counts.update(outcomes.read_text().split())
    for report in folder.glob("*.xml"):
        counts.update(junit_outcomes(report))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["list", events]:
            print(*bazel_outcomes(Path(events)), sep="\n")
        case ["total", folder]:
            sys.exit(total(Path(folder)))
        case _:
            sys.exit(__doc__)
