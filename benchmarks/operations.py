#!/usr/bin/env python3
"""Times the public operations of C++, C, Python and the command, at three scales.

Writes a Markdown table, which marks each operation whose time grows faster than its job. Needs a
GPU and the stowage package, and exits with 1 if an operation fails.
"""

import argparse
import json
import math
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy
import stowage
from markdown_text import plain, table

ROOT = Path(__file__).resolve().parent.parent
# As in operations.h: the live buffers, and the bytes of an operation.
SCALES = {"small": (10, 4 << 10), "usual": (10_000, 16 << 20), "tenfold": (100_000, 160 << 20)}
SAMPLE_SECONDS = 0.01
# From usual to tenfold. The slack is for caches, which a tenfold job outgrows.
MOST_FIXED_GROWTH, MOST_LINEAR_GROWTH = 3, 25

# A name, what its time may grow with, and the operation.
Operations = Iterator[tuple[str, str, Callable[[], object]]]


@dataclass
class Timings:
    # By interface, operation and what it may grow with, and then by scale.
    nanoseconds: dict[tuple[str, str, str], dict[str, float]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add_native(self, program: Path) -> None:
        flags = ["--benchmark_format=json", "--benchmark_repetitions=3"]
        flags.append(f"--benchmark_min_time={SAMPLE_SECONDS / 2}s")
        for interface in ("C\\+\\+", "C"):
            command = [str(program), *flags, f"--benchmark_filter=^{interface}/"]
            run = subprocess.run(command, capture_output=True, text=True, check=False)
            if run.returncode != 0:
                self.failures.append(f"{program.name}: exit {run.returncode}: {run.stderr[-300:]}")
                continue
            for case in json.loads(run.stdout)["benchmarks"]:
                language, name, grows_with, scale, _ = case["name"].split("/")
                times = self.nanoseconds.setdefault((language, name, grows_with), {})
                if case.get("error_occurred"):
                    self.failures.append(f"{language}, {name}, {scale}: {case['error_message']}")
                elif case["run_type"] == "iteration":
                    times[scale] = min(case["real_time"], times.get(scale, math.inf))

    def add(self, interface: str, scale: str, operations: Operations) -> None:
        for name, grows_with, run in operations:
            times = self.nanoseconds.setdefault((interface, name, grows_with), {})
            try:
                times[scale] = time_operation(run)
            except (stowage.Error, subprocess.CalledProcessError) as error:
                self.failures.append(f"{interface}, {name}, {scale}: {error}")

    def report(self) -> str:
        rows: dict[str, list[list[str]]] = {}
        for (interface, name, grows_with), times in self.nanoseconds.items():
            cells = [duration(times[scale]) if scale in times else "" for scale in SCALES]
            growth = ""
            if "usual" in times and "tenfold" in times:
                ratio = times["tenfold"] / times["usual"]
                most = MOST_FIXED_GROWTH if grows_with == "nothing" else MOST_LINEAR_GROWTH
                growth = f"{ratio:.1f}x" + (" **steep**" if ratio > most else "")
            rows.setdefault(interface, []).append([plain(name), *cells, grows_with, growth])
        header = ["", *SCALES, "may grow with", "tenfold / usual"]
        return "".join(table(interface, header, rows[interface]) for interface in rows)


def time_operation(run: Callable[[], object]) -> float:
    """Warms up, then returns the median of at least three runs, or of fewer if they are slow."""
    run()
    seconds: list[float] = []
    start = time.perf_counter()
    while time.perf_counter() - start < SAMPLE_SECONDS * (1 if len(seconds) > 2 else 10):
        before = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - before)
    return statistics.median_low(seconds) * 1e9


def duration(nanoseconds: float) -> str:
    for unit, size in {"s": 1e9, "ms": 1e6, "µs": 1e3}.items():
        if nanoseconds >= 0.9995 * size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def python_operations(live: int, size: int, folder: Path) -> Operations:
    pool = stowage.device_pool()
    _kept = [pool.empty(4096) for _ in range(live)]
    device, pinned = pool.empty(size), stowage.pinned_pool().empty(size)
    array = numpy.ones(size, "uint8")
    data, snapshot = array.tobytes(), pool.snapshot()

    def scope() -> None:
        with pool.scope("step") as step:
            step.metrics()

    def record() -> None:
        with pool.record("/dev/null"):
            pass

    yield "Pool.empty and its free", "nothing", lambda: pool.empty(size)
    yield "Pool.statistics", "nothing", pool.statistics
    yield "Pool.trim with nothing to give", "nothing", pool.trim
    yield "Pool.scope and its metrics", "nothing", scope
    yield "Pool.record", "buffers", record
    yield "Pool.snapshot", "buffers", pool.snapshot
    yield "Snapshot.report", "buffers", snapshot.report
    yield "Snapshot.json", "buffers", snapshot.json
    yield "Pool.copy_of: NumPy", "bytes", lambda: pool.copy_of(array)
    yield "Buffer.view", "nothing", lambda: device.view(256)
    yield "Buffer.fill", "bytes", lambda: device.fill(1)
    yield "Buffer.copy_from: pinned", "bytes", lambda: device.copy_from(pinned)
    yield "Buffer.copy_from: NumPy", "bytes", lambda: device.copy_from(array)
    yield "Buffer.copy_from: bytes", "bytes", lambda: device.copy_from(data)
    yield "Buffer.tobytes", "bytes", device.tobytes
    yield "stowage.from_dlpack", "nothing", lambda: stowage.from_dlpack(array)
    yield "numpy.from_dlpack", "nothing", lambda: numpy.from_dlpack(pinned)
    yield "open_file", "bytes", lambda: stowage.open_file(folder / "file", size)
    yield from python_reshaping_operations(size)


def python_reshaping_operations(size: int) -> Operations:
    pool, group = stowage.device_pool(), stowage.SleepGroup("group")
    _member = pool.empty(size, group=group)
    growable, shareable = pool.growable(2 * size), pool.empty(size, shareable=True)
    sender, receiver = socket.socketpair()

    def resize() -> None:
        growable.resize(2 * size)
        growable.resize(size)

    def sleep() -> None:
        group.sleep()
        group.wake()

    def share() -> None:
        stowage.send(sender, shareable)
        stowage.receive(receiver, timeout=1)

    with sender, receiver:
        yield "GrowableBuffer.resize to double and back", "bytes", resize
        yield "SleepGroup.sleep and wake", "bytes", sleep
        yield "send, receive and the free", "bytes", share


def command_operations(program: Path, live: int, folder: Path) -> Operations:
    """On a log of ten rows for each live buffer."""
    log = folder / "log.csv"
    with log.open("w") as rows:
        rows.write("Action,Pointer,Size\n")
        for index in range(live * 11 // 2):
            pointer = f"{(index % live + 1) << 16:#x}"
            if index >= live:
                rows.write(f"free,{pointer},0\n")
            rows.write(f"allocate,{pointer},{256 << index % 7}\n")

    def run(*command: str | Path) -> Callable[[], object]:
        return lambda: subprocess.run(command, capture_output=True, check=True)

    yield "replay --backend host", "rows", run(program, "replay", "--backend=host", log)
    yield "replay --backend cuda", "rows", run(program, "replay", "--backend=cuda", log)
    yield "report", "rows", run(program, "report", log, "-o", folder / "page.html")
    yield "run -c pass", "nothing", run(sys.executable, "-m", "stowage", "run", "-c", "pass")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("operations.md"))
    parser.add_argument("--native", type=Path, default=ROOT / "bin/operations_benchmark")
    parser.add_argument("--command", type=Path, default=ROOT / "bin/stowage")
    options = parser.parse_args()
    timings = Timings()
    timings.add_native(options.native.absolute())
    for scale, (live, size) in SCALES.items():
        # In case the run is cut short.
        options.out.write_text(timings.report(), encoding="utf-8")
        with tempfile.TemporaryDirectory() as folder:
            timings.add("Python", scale, python_operations(live, size, Path(folder)))
            commands = command_operations(options.command.absolute(), live, Path(folder))
            timings.add("The command", scale, commands)
    options.out.write_text(timings.report(), encoding="utf-8")
    print(timings.report(), *dict.fromkeys(timings.failures), sep="\n")
    return 1 if timings.failures else 0


if __name__ == "__main__":
    sys.exit(main())
