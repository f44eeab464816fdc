#!/usr/bin/env python3
"""Records the allocations of the jobs in trace_jobs.py as RMM-layout logs. Needs PyTorch and a GPU.

The jobs run side by side, each in its own process; one that fails does not stop the others.
"""

import argparse
import lzma
import multiprocessing
import random
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from trace_jobs import JOBS

# A job stops after the step that passes either bound.
ALLOCATIONS = 30_000
SECONDS = 25
# After this long a job is taken to hang.
DEADLINE_SECONDS = 40

ACTIONS = {"alloc": "allocate", "free_requested": "free"}


def write_trace(history: Iterable[dict[str, Any]], path: Path) -> str:
    """Writes the requests in PyTorch's memory history, and returns a summary of them."""
    allocations = live = peak = 0
    labels: dict[int, int] = {}
    rows = ["Thread,Time,Action,Pointer,Size,Stream\n"]
    for event in history:
        action = ACTIONS.get(event["action"])
        if action is None:
            continue
        size, stream = event["size"], labels.setdefault(event["stream"], len(labels))
        rows.append(f"1,00:00:00.000000,{action},{event['addr']:#x},{size},{stream:#x}\n")
        allocations += action == "allocate"
        live += size if action == "allocate" else -size
        peak = max(peak, live)
    path.write_bytes(lzma.compress("".join(rows).encode()))
    return f"{allocations} allocations, peak {peak >> 20} MiB live, {len(labels)} stream(s)"


def record(name: str, folder: Path) -> None:
    stop = time.monotonic() + SECONDS
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(2)
    # cuDNN compiles an attention kernel for each new shape, which would use up the time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.cuda.init()
    torch.cuda.memory._record_memory_history("all", context=None, max_entries=100 * ALLOCATIONS)
    for _ in JOBS[name]("cuda"):
        allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
        if allocations >= ALLOCATIONS or time.monotonic() > stop:
            break
    history = torch.cuda.memory._snapshot()["device_traces"][0]
    print(f"{name}: {write_trace(history, folder / f'{name}.csv.xz')}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write JOB.csv.xz")
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    # Forking saves importing PyTorch again, and is safe because CUDA has not been started.
    context = multiprocessing.get_context("fork")
    processes = [
        context.Process(target=record, name=name, args=(name, options.folder))
        for name in options.jobs
    ]
    for process in processes:
        process.start()
    deadline = time.monotonic() + DEADLINE_SECONDS
    for process in processes:
        process.join(max(0.0, deadline - time.monotonic()))
        process.kill()
        process.join()
    failed = [process.name for process in processes if process.exitcode != 0]
    if failed:
        print(f"not recorded: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
