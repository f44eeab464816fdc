#!/usr/bin/env python3
"""Runs PyTorch jobs on the stock allocator, on expandable segments and on Stowage.

Needs a GPU with 64 GiB, the stowage package, transformers, peft and torch-geometric. Each allocator
has a process of its own, in deterministic mode and with the same hash seed. They take turns round
by round, each round on one core, so that a drift in the machine's speed reaches all alike. Speed is
stock's total time over the allocator's, followed by that ratio's median and range over the rounds.
Fails if a job does, or if any result differs from stock's.
"""

import argparse
import gc
import hashlib
import json
import multiprocessing
import os
import random
import statistics
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from compare_turns import Cores

ALLOCATORS = ("stock", "expandable", "stowage")
# Functions of pytorch_jobs.py, which only the workers import.
JOBS = (
    "gpt2_train_varlen",
    "llama_lora_checkpointed",
    "llama_generate",
    "gat_sampled",
    "serve_four_streams",
    "empty_on_default_stream",
    "empty_on_side_stream",
)
WARM_UP_ROUNDS = 3
# This job is also run on Stowage under a limit, as a multiple of its peak live bytes.
LIMITED_JOB, LIMIT = "serve_four_streams", 1.05


@dataclass
class Result:
    job: str
    allocator: str
    round_seconds: list[float]
    allocations_a_round: float
    peak_live_bytes: int
    peak_held_bytes: int
    digest: str


def choose_allocator(allocator: str) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    os.environ.pop("PYTORCH_CUDA_ALLOC_CONF", None)
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True" * (allocator == "expandable")
    if allocator == "stowage":
        import stowage.torch

        stowage.torch.install()


def run_job(job: str, name: str, rounds: int, limit: float | None) -> Iterator[Result | None]:
    """Pauses after the warm-up and after each timed round, and then yields the result."""
    import pytorch_jobs
    import torch

    torch.cuda.set_stream(torch.cuda.default_stream())
    torch._C._cuda_clearCublasWorkspaces()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(
        1.0 if limit is None else limit / torch.cuda.mem_get_info()[1]
    )
    random.seed(0)
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    # cuDNN compiles an attention kernel for each new shape, which would be all that is timed.
    torch.backends.cuda.enable_cudnn_sdp(False)

    results, digest = getattr(pytorch_jobs, job)(), hashlib.sha256()

    def time_round() -> float:
        start = time.perf_counter()
        digest.update(next(results).cpu().numpy().tobytes())
        return time.perf_counter() - start

    for _ in range(WARM_UP_ROUNDS):
        time_round()
    torch.cuda.reset_accumulated_memory_stats()
    yield None
    seconds = []
    for _ in range(rounds):
        seconds.append(time_round())
        yield None
    stats = torch.cuda.memory_stats()
    yield Result(
        job,
        name,
        seconds,
        stats["allocation.all.allocated"] / rounds,
        stats["requested_bytes.all.peak"],
        stats["reserved_bytes.all.peak"],
        digest.hexdigest(),
    )


# In a worker, the job at hand.
running: Iterator[Result | None]


def begin(job: str, name: str, rounds: int, limit: float | None) -> None:
    global running
    running = run_job(job, name, rounds, limit)
    next(running)


def resume(cores: list[int]) -> Any:
    """Only this thread is pinned, so that PyTorch's and the driver's others do not crowd it."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        return next(running)
    finally:
        os.sched_setaffinity(0, allowed)


def measure(
    job: str, workers: dict[str, Executor], rounds: int, limit: float | None = None
) -> list[Result]:
    for begun in [
        worker.submit(begin, job, name, rounds, limit) for name, worker in workers.items()
    ]:
        begun.result()
    order, cores = list(workers.values()), Cores()
    for index in range(rounds):
        first, core = index % len(order), cores.quiet_one()
        for worker in order[first:] + order[:first]:
            worker.submit(resume, [core]).result()
    return [worker.submit(resume, cores.all).result() for worker in order]


def describe(result: Result, stock: Result) -> str:
    ratios = [s / r for s, r in zip(stock.round_seconds, result.round_seconds, strict=True)]
    line = (
        f"{result.job:24} {result.allocator:17}"
        f" speed {sum(stock.round_seconds) / sum(result.round_seconds):6.1%}"
        f" (median {statistics.median(ratios):6.1%}, {min(ratios):4.0%} to {max(ratios):4.0%})"
    )
    if result.job.startswith("empty"):
        call = statistics.median(result.round_seconds) / result.allocations_a_round
        return f"{line}  {call * 1e9:.0f} ns a tensor"
    return (
        f"{line}  live {result.peak_live_bytes >> 20:5} MiB"
        f"  held {result.peak_held_bytes / result.peak_live_bytes:.3f}x"
        f"  {'identical' if result.digest == stock.digest else 'DIFFERENT'}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--rounds", type=int, default=24, help="how many to time")
    parser.add_argument("--json", type=Path, help="where to write every round's time too")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    os.environ["PYTHONHASHSEED"] = "0"
    spawn = multiprocessing.get_context("spawn")
    workers: dict[str, Executor] = {
        name: ProcessPoolExecutor(1, spawn, choose_allocator, (name,)) for name in ALLOCATORS
    }
    everything, failed = [], False
    for job in options.jobs:
        results = []
        try:
            results += measure(job, workers, options.rounds)
            if job == LIMITED_JOB:
                limited = {"stowage, limited": workers["stowage"]}
                limit = LIMIT * results[0].peak_live_bytes
                results += measure(job, limited, options.rounds, limit)
        except RuntimeError:
            traceback.print_exc()
            print(f"{job} FAILED", flush=True)
            failed = True
        for result in results:
            print(describe(result, results[0]), flush=True)
            failed |= result.digest != results[0].digest
        everything += results
        if options.json is not None:
            options.json.write_text(json.dumps([asdict(result) for result in everything]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
