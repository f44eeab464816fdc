"""Counts the test cases of one `bazel test`, from its --build_event_json_file."""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname
from xml.etree import ElementTree


def count_cases(report: Path) -> Counter[str]:
    """Counts the outcomes in a JUnit XML file."""
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
        elif case.find("skipped") is not None or case.get("status") == "notrun":
            counts["skipped"] += 1
        else:
            counts["passed"] += 1
    return counts


def count_targets(events: Path) -> dict[str, Counter[str]]:
    """Counts outcomes by target. A target that fails outside its cases counts as one failure."""
    targets: dict[str, Counter[str]] = {}
    for line in events.read_text().splitlines():
        event = json.loads(line)
        if "testResult" in event:
            result = event["testResult"]
            counts = targets.setdefault(event["id"]["testResult"]["label"], Counter())
            for output in result.get("testActionOutput", []):
                if output["name"] == "test.xml":
                    counts.update(count_cases(Path(url2pathname(urlparse(output["uri"]).path))))
            if result["status"] != "PASSED":  # Such as a leak that is reported at exit.
                counts["failed"] = max(counts["failed"], 1)
        elif "completed" in event and not event["completed"].get("success"):
            targets[event["id"]["targetCompleted"]["label"]] = Counter(failed=1)
    return targets


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def main() -> None:
    targets = count_targets(Path(sys.argv[1]))
    for label, counts in sorted(targets.items()):
        print(f"{label:<56} {describe(counts)}")
    print(describe(sum(targets.values(), Counter())))


if __name__ == "__main__":
    main()
