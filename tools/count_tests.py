"""Adds up the reports of one `./dev test` in a folder, and prints `N passed, N failed`."""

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


def main(folder: Path) -> int:
    counts: Counter[str] = Counter()
    for events in folder.glob("*.json"):
        counts.update(bazel_outcomes(events))
    for report in folder.glob("*.xml"):
        counts.update(junit_outcomes(report))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
