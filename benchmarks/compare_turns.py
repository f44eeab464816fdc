"""Runs the allocators' workers (compare_worker.cc), one case at a time."""

import contextlib
import itertools
import json
import math
import os
import signal
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

from compare_results import Results

MOST_CRASHES = 3


class Worker:
    """One allocator's process. A crash costs only its own case: the next starts another."""

    def __init__(self, allocator: str, command: list[str], cases: list[str]) -> None:
        self.allocator = allocator
        self.cases = list(cases)
        self._command = command
        self._crashes = 0
        self._start()

    def _start(self) -> None:
        environment = {key: value for key, value in os.environ.items() if "ALLOC_CONF" not in key}
        if self.allocator == "torch_expandable":
            environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        self._complaints = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*self._command, self.allocator, *self.cases],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            env=environment,
            bufsize=0,
        )

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            if line.startswith(b'{"'):  # A peer's library may print too.
                return dict(json.loads(line))
        status = self._process.wait()
        if status == -signal.SIGALRM:
            return {"error": "took too long"}
        self._complaints.seek(0)
        cause = signal.strsignal(-status) if status < 0 else "stopped"
        return {"error": f"{cause} {self._complaints.read()[-300:]}".strip()}

    def wait_until_ready(self, results: Results) -> None:
        if error := self._answer().get("error"):
            results.failures.append(f"{self.allocator} does not start: {error}")
            self.cases = []

    def measure(self, case: str, cores: list[int], results: Results) -> None:
        """A case that fails is dropped from `cases`."""
        assert self._process.stdin is not None
        # If the process has died, the lack of an answer says so.
        with contextlib.suppress(ProcessLookupError, BrokenPipeError):
            os.sched_setaffinity(self._process.pid, cores)
            self._process.stdin.write(f"{case}\n".encode())
        answer = self._answer()
        if "figures" in answer:
            results.add_round(self.allocator, case, answer["figures"])
            return
        results.failures.append(f"{self.allocator}, {case}: {answer['error']}")
        self.cases.remove(case)
        # What the failed case left allocated would count against the others.
        self.close()
        self._crashes += self._process.returncode != 0
        if self._crashes == MOST_CRASHES:
            results.failures.append(f"{self.allocator}: gave up after {case}")
            self.cases = []
        elif self.cases:
            self._start()
            self.wait_until_ready(results)

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()
        self._complaints.close()


class Cores:
    """On a shared host a core is slow whenever its hardware sibling is busy, which soon changes."""

    QUIET = 1.15  # Times the quickest probe so far.

    def __init__(self) -> None:
        self.all = sorted(os.sched_getaffinity(0))
        self._next = itertools.cycle(self.all)
        self._quickest = min(map(self._probe, self.all))

    def _probe(self, core: int) -> float:
        os.sched_setaffinity(0, [core])
        seconds = min(timeit.repeat(lambda: sum(range(200)), number=50, repeat=2))
        os.sched_setaffinity(0, self.all)
        return seconds

    def quiet_one(self) -> int:
        """Returns the next core that is quiet now, or else the least slow."""
        best = (math.inf, 0)
        for core in itertools.islice(self._next, len(self.all)):
            best = min(best, (self._probe(core), core))
            if best[0] <= self.QUIET * self._quickest:
                break
        self._quickest = min(self._quickest, best[0])
        return best[1]


def measure_once(worker: Worker, results: Results) -> None:
    """For figures that repeat, on a card that the worker has to itself."""
    with contextlib.closing(worker):
        worker.wait_until_ready(results)
        for case in list(worker.cases):
            if case in worker.cases:
                worker.measure(case, sorted(os.sched_getaffinity(0)), results)


def measure_in_rounds(
    workers: list[Worker],
    seconds: float,
    results: Results,
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Goes round the cases until `seconds` have passed, and at least once.

    All allocators run a case back to back, so that they meet the same host, and each on a core
    that was quiet just before. The order changes each time, so that it favours none of them.
    """
    start = clock()
    for worker in workers:
        worker.wait_until_ready(results)
    cores = Cores()
    cases = list(dict.fromkeys(case for worker in workers for case in worker.cases))
    for turn, case in enumerate(itertools.cycle(cases)):
        round_number, position = divmod(turn, len(cases))
        if round_number > 0 and (clock() - start >= seconds or not any(w.cases for w in workers)):
            break
        first = (round_number + position) % len(workers)
        order = workers[first:] + workers[:first]
        for worker in order[:: -1 if round_number % 2 else 1]:
            if case in worker.cases:
                allowed = cores.all if case == "threads_8" else [cores.quiet_one()]
                worker.measure(case, allowed, results)
    for worker in workers:
        worker.close()
