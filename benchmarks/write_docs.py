#!/usr/bin/env python3
"""Puts a run's tables and chart into the docs.

A page marks each place, and names the file and the heading under which the run has its content:

    <!-- from compare.md: Targets -->
    <!-- end -->

A place for which the run has nothing stays as it is. It is listed, and the exit status is then 1.
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLACE = re.compile(r"(<!-- from (?P<file>[\w.]+): (?P<heading>.+?) -->\n)(?s:.*?)(<!-- end -->)")


def sections(markdown: str) -> dict[str, str]:
    parts = re.split(r"^#+ (.*)$", markdown, flags=re.MULTILINE)
    return {
        heading: body.strip("\n") for heading, body in zip(parts[1::2], parts[2::2], strict=True)
    }


def fill(page: str, reports: dict[str, dict[str, str]], missing: list[str]) -> str:
    def replace(place: re.Match[str]) -> str:
        content = reports.get(place["file"], {}).get(place["heading"])
        if content is None:
            missing.append(f"{place['file']}: {place['heading']}")
            return place[0]
        return f"{place[1]}\n{content}\n\n{place[4]}"

    return PLACE.sub(replace, page)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, help="the folder that gpu_run or compare.py wrote")
    folder = parser.parse_args().results
    reports = {path.name: sections(path.read_text("utf-8")) for path in folder.glob("*.md")}
    if not reports:
        parser.error(f"{folder} has no .md file")
    missing: list[str] = []
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        page = path.read_text("utf-8")
        if (filled := fill(page, reports, missing)) != page:
            path.write_text(filled, "utf-8")
            print(f"Wrote {path}.")
    if (folder / "compare.svg").exists():
        shutil.copyfile(folder / "compare.svg", ROOT / "docs/comparison.svg")
    else:
        missing.append("compare.svg")
    if missing:
        sys.exit("\n  ".join([f"Left as they were, since {folder} lacks them:", *missing]))


if __name__ == "__main__":
    main()
