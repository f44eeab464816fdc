#!/usr/bin/env python3
"""Puts a run's tables and chart into the docs.

A page marks each place, and names the file and the heading under which the run has its content:

    <!-- from compare.md: Targets -->
    <!-- end -->

Nothing is written if one of those files lacks a heading. A file that the run lacks is reported,
and its places are left as they are.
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
    return {heading: body.strip() for heading, body in zip(parts[1::2], parts[2::2], strict=True)}


def fill(page: str, reports: dict[str, dict[str, str]]) -> str:
    def replace(place: re.Match[str]) -> str:
        if place["file"] not in reports:
            return place[0]
        if place["heading"] not in reports[place["file"]]:
            raise LookupError(f"{place['file']} has no heading {place['heading']!r}")
        return f"{place[1]}\n{reports[place['file']][place['heading']]}\n\n{place[4]}"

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
    pages = {
        path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    }
    try:
        filled = {path: fill(page, reports) for path, page in pages.items()}
    except LookupError as error:
        sys.exit(f"Nothing was written: {error}.")
    for path, page in filled.items():
        if page != pages[path]:
            path.write_text(page, "utf-8")
            print(f"Wrote {path}.")
    wanted = {place["file"] for page in pages.values() for place in PLACE.finditer(page)}
    for name in sorted(wanted | {"compare.svg"}):
        if not (folder / name).exists():
            print(f"{folder} has no {name}: what comes from it is unchanged.")
    if (folder / "compare.svg").exists():
        shutil.copyfile(folder / "compare.svg", ROOT / "docs/comparison.svg")


if __name__ == "__main__":
    main()
