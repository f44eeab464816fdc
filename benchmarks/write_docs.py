#!/usr/bin/env python3
"""Puts a run's tables and chart into the docs.

A page marks each place, and names the file and the heading under which the run has its content:

    <!-- from compare.md: Targets -->
    <!-- end -->

In log.md the headings are gpu_run's steps. Of a step that printed a table, only the table is taken.
A place for which the folders have nothing, or only a step that failed, stays as it is. It is
listed, and the exit status is then 1.
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLACE = re.compile(r"(<!-- from (?P<file>[\w.]+): (?P<heading>.+?) -->\n)(?s:.*?)(<!-- end -->)")
PRINTED_ROW = re.compile(r"^    (\| .* \|)$", re.MULTILINE)


def sections(markdown: str) -> dict[str, str]:
    parts = re.split(r"^#+ (.*)$", markdown, flags=re.MULTILINE)
    return {
        heading: "\n".join(PRINTED_ROW.findall(body)) or body.strip("\n")
        for heading, body in zip(parts[1::2], parts[2::2], strict=True)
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
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        help="that gpu_run or compare.py wrote; where two have a table, the later one's is taken",
    )
    folders = parser.parse_args().folders
    reports: dict[str, dict[str, str]] = {}
    for folder in folders:
        if not (paths := list(folder.glob("*.md"))):
            parser.error(f"{folder} has no .md file")
        for path in paths:
            reports.setdefault(path.name, {}).update(sections(path.read_text("utf-8")))
    missing: list[str] = []
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        page = path.read_text("utf-8")
        if (filled := fill(page, reports, missing)) != page:
            path.write_text(filled, "utf-8")
            print(f"Wrote {path}.")
    if charts := [chart for folder in folders for chart in folder.glob("compare.svg")]:
        shutil.copyfile(charts[-1], ROOT / "docs/comparison.svg")
    else:
        missing.append("compare.svg")
    if missing:
        sys.exit("\n  ".join(["Not found, and so left as they were:", *missing]))


if __name__ == "__main__":
    main()
