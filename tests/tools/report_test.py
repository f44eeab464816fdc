"""`stowage report`, run as a user runs it."""

import csv
import json
import os
import pty
import random
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

MIB = 1 << 20
STOWAGE = Path("tools/stowage").absolute()
TRACE = Path("benchmarks/traces/serve_four_streams.csv.xz").absolute()
MARKUP = '</title><script>alert("x")</script>&amp;'
ROWS = [
    ["Action", "Pointer", "Size", "Stream", "Label"],
    ["allocate", "0x1", 64 * MIB, "0x0", "step/weights"],
    ["allocate", "0x2", 96 * MIB, "0x5", MARKUP],
    ["allocate", "0x3", 100, "0x0", ""],
    ["free", "0x2", 96 * MIB, "0x5", ""],
    ["allocate", "0x2", 8 * MIB, "0x0", "'=late"],
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        assert not {"src", "href"} & dict(attrs).keys()

    def handle_data(self, data):
        self.texts += filter(None, [data.strip()])

    def after(self, text, count=1):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]


def write(path, rows, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def stowage(folder, *arguments, stderr=subprocess.PIPE):
    command = [STOWAGE, *arguments]
    return subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=stderr, text=True, check=False
    )


def report(log, *flags):
    result = stowage(log.parent, "report", log, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return log.with_suffix(".html")


def test_the_page_has_the_jobs_figures(tmp_path):
    page = Page(report(write(tmp_path / "job.csv", ROWS)))
    assert page.after("Peak live") == ["160.00 MiB"]
    assert page.after("Live at the end") == ["72.00 MiB"]
    assert page.after("Address map at the peak")[0].startswith("After request 3: 160.00 MiB live")
    assert page.after("Largest buffers", 18)[6:] == [
        *["96.00 MiB", "2", "4", "live", "1", MARKUP],
        *["64.00 MiB", "1", "never", "live", "0", "step/weights"],
    ]
    assert page.after("Live at the end, by label", 9)[6:] == ["8.00 MiB", "1", "=late"]


def test_labels_and_the_files_name_stay_text(tmp_path):
    page = Page(report(write(tmp_path / "<img>.csv", ROWS)))
    assert not page.tags & {"script", "img"}
    assert {"<img>.csv", MARKUP} <= set(page.texts)


def test_a_resaved_log_gives_the_same_page(tmp_path):
    log = tmp_path / "job.csv"
    clean = report(write(log, ROWS)).read_text()
    rows = [["Label run"], [], [name.upper() for name in ROWS[0]], *ROWS[1:], [""] * 5]
    assert report(write(log, rows, delimiter=";", quoting=csv.QUOTE_ALL)).read_text() == clean


def test_a_log_of_empty_buffers(tmp_path):
    page = Page(report(write(tmp_path / "job.csv", [ROWS[0], ["allocate", "(nil)", 0, 0, ""]])))
    assert page.after("Peak held") == ["0 B"]


def test_the_page_is_small_however_many_buffers_and_labels(tmp_path):
    size = random.Random(1).randrange
    rows = [["allocate", hex(i + 1), size(1, 9999), 0, f"{i:<300}."] for i in range(50_000)]
    assert report(write(tmp_path / "job.csv", [ROWS[0], *rows])).stat().st_size < 1 * MIB


def test_the_snapshot_of_a_real_job_agrees_with_replay(tmp_path):
    assert stowage(tmp_path, "report", TRACE, "--snapshot", "peak.json").returncode == 0
    replay = json.loads(stowage(tmp_path, "replay", TRACE, "--json", "--backend=host").stdout)
    page = Page(tmp_path / "serve_four_streams.html")
    assert page.after("Peak held") == [f"{replay['peak_held_bytes'] / (1 << 30):.2f} GiB"]

    snapshot = json.loads((tmp_path / "peak.json").read_text())
    live = {}
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            address += block["size"]
            if block["state"] == "active_allocated":
                live[block["address"]] = block["requested_size"]
        assert address == segment["address"] + segment["total_size"]
    assert sum(live.values()) == replay["peak_live_bytes"]
    [trace] = snapshot["device_traces"]
    assert {e["addr"]: e["size"] for e in trace if e["action"] == "alloc"} == live


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "./job.csv"], "different files"),
        (["--snapshot", "job.html"], "different files"),
        (["--snapshot", "here/job.html"], "different files"),
        (["--snapshot", "{folder}/job.html"], "different files"),
        (["--snapshot", "link.json"], "different files"),
        (["--snapshot", "other.csv"], "other.csv has the name of a log"),
        (["-o", "other.csv"], "other.csv has the name of a log"),
        (["--snapshot", "missing/job.json"], "missing/job.json: write failed: No such"),
        (["--snapshot", "job.csv/job.json"], "Not a directory"),
        (["--snapshot", "here"], "Is a directory"),
        (["-o", "missing/job.html"], "missing/job.html"),
        (["-o", "/dev/full"], "No space left"),
    ],
)
def test_a_bad_output_is_named_and_nothing_is_written(tmp_path, flags, cause):
    logs = [write(tmp_path / name, ROWS) for name in ("job.csv", "other.csv")]
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "link.json").symlink_to("job.html")
    before = [log.read_bytes() for log in logs]
    result = stowage(tmp_path, "report", logs[0], *(flag.format(folder=tmp_path) for flag in flags))
    assert (result.returncode, [log.read_bytes() for log in logs]) == (2, before)
    assert cause in result.stderr
    assert not (tmp_path / "job.html").exists()


def test_a_snapshot_on_standard_output_is_json_with_labels_as_stacks(tmp_path):
    labels = [MARKUP.replace("/", ""), "back\\slash \u00e9\t[", "step/forward"]
    rows = [["allocate", hex(i + 1), i + 1, 0, label] for i, label in enumerate(labels * 2)]
    log = write(tmp_path / "job.csv", [ROWS[0], ["allocate", "0x99", 0, 0, "empty"], *rows])
    snapshot = json.loads(stowage(tmp_path, "report", log, "--snapshot", "/dev/stdout").stdout)
    stacks = {
        block["requested_size"]: "/".join(frame["name"] for frame in reversed(block["frames"]))
        for segment in snapshot["segments"]
        for block in segment["blocks"]
    }
    assert stacks == dict(enumerate(["", *labels, *labels]))


def test_a_long_label_is_cut_between_characters(tmp_path):
    page = Page(report(write(tmp_path / "job.csv", [ROWS[0], [*ROWS[1][:4], "\u5c42" * 99]])))
    assert "\u5c42" * 53 + "\u2026" in page.texts


def test_a_bad_log_leaves_the_old_page(tmp_path):
    log = write(tmp_path / "job.csv", ROWS)
    before = report(log).read_text()
    result = stowage(tmp_path, "report", write(log, [*ROWS, ["free", "0x9", 1, 0, ""]]))
    assert (result.returncode, (tmp_path / "job.html").read_text()) == (2, before)
    assert "line 7" in result.stderr


def test_progress_shows_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    stowage(tmp_path, "report", write(tmp_path / "job.csv", ROWS), stderr=terminal)
    os.close(terminal)
    assert b"replaying 100%" in os.read(screen, 4096)
