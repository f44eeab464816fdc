#!/usr/bin/env python3
"""Runs PyTorch jobs on the stock allocator, on expandable segments and on Stowage.

Needs a GPU with 64 GiB, the stowage package, transformers, peft and torch-geometric. Each allocator
has a process of its own, in deterministic mode. They take turns round by round, so that a drift in
the machine's speed reaches all alike. Fails if a job does, or if any result differs from stock's.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path

# The jobs' libraries ask for a GPU as they are imported, which must not start CUDA before a fork.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
from pytorch_jobs import EMPTIES_PER_ROUND, JOBS

ALLOCATORS = ("stock", "expandable", "stowage")
WARM_UP_ROUNDS = 3
# This job is also run on Stowage under a limit, as a multiple of its peak live bytes.
LIMITED_JOB, LIMIT = "serve_four_streams", 1.05


@dataclass
class Result:
    job: str
    allocator: str
    round_seconds: list[float]
    peak_live_bytes: int
    peak_held_bytes: int
    digest: str


def work(job: str, allocator: str, limit: float | None, rounds: int, turns: Connection) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if allocator == "stowage":
        import stowage.torch

        stowage.torch.install()
    else:
        torch._C._accelerator_setAllocatorSettings(
            f"expandable_segments:{allocator == 'expandable'}"
        )
    if limit is not None:
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    random.seed(0)
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    # cuDNN compiles an attention kernel for each new shape, which would be all that is timed.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.set_default_device("cuda")

    results, digest, seconds = JOBS[job](), hashlib.sha256(), []
    for index in range(-WARM_UP_ROUNDS, rounds):
        if index >= 0:
            turns.send(None)
            turns.recv()
        start = time.perf_counter()
        digest.update(next(results).cpu().numpy().tobytes())
        seconds.append(time.perf_counter() - start)
    turns.send(None)
    turns.recv()
    stats = torch.cuda.memory_stats()
    live, held = stats["requested_bytes.all.peak"], stats["reserved_bytes.all.peak"]
    name = allocator if limit is None else f"{allocator}, limited"
    turns.send(Result(job, name, seconds[WARM_UP_ROUNDS:], live, held, digest.hexdigest()))


def measure(
    job: str, allocators: tuple[str, ...], rounds: int, limit: float | None = None
) -> list[Result]:
    """Raises EOFError if a process fails, which has then printed why."""
    # Forking saves importing again, and is safe because CUDA has not been started.
    context = multiprocessing.get_context("fork")
    pipes, processes = [], []
    for allocator in allocators:
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=work, args=(job, allocator, limit, rounds, theirs)))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    try:
        for pipe in pipes:
            pipe.recv()
        for index in range(rounds):
            first = index % len(pipes)
            for pipe in pipes[first:] + pipes[:first]:
                pipe.send(None)
                pipe.recv()
        for pipe in pipes:
            pipe.send(None)
        return [pipe.recv() for pipe in pipes]
    finally:
        for process in processes:
            process.kill()
            process.join()


def describe(result: Result, stock: Result) -> str:
    ratios = [s / r for s, r in zip(stock.round_seconds, result.round_seconds, strict=True)]
    line = (
        f"{result.job:24} {result.allocator:17}"
        f" speed {sum(stock.round_seconds) / sum(result.round_seconds):6.1%}"
        f" (median round {statistics.median(ratios):6.1%})"
    )
    if result.job.startswith("empty"):
        call = statistics.median(result.round_seconds) / EMPTIES_PER_ROUND
        return f"{line}  {call * 1e9:.0f} ns a tensor"
    return (
        f"{line}  live {result.peak_live_bytes >> 20:5} MiB"
        f"  held {result.peak_held_bytes / result.peak_live_bytes:.3f}x"
        f"  {'identical' if result.digest == stock.digest else 'DIFFERENT'}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=12, help="how many to time")
    parser.add_argument("--json", type=Path, help="where to write every round's time too")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    everything, failed = [], False
    for job in options.jobs:
        results = []
        try:
            results += measure(job, ALLOCATORS, options.rounds)
            if job == LIMITED_JOB:
                limit = LIMIT * results[0].peak_live_bytes
                results += measure(job, ("stowage",), options.rounds, limit)
        except EOFError:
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
