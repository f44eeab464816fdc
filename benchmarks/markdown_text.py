"""The pieces of the benchmarks' reports. write_docs.py finds each by its title."""

import re


def plain(text: str) -> str:
    """Keeps file names and error messages from being read as markup."""
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", " ".join(text.split()))


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"


def bullets(title: str, items: list[str]) -> str:
    if not items:
        return ""
    return f"### {title}\n\n" + "".join(f"- {plain(item)}\n" for item in items) + "\n"
