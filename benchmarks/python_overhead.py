#!/usr/bin/env python3
"""Times CuPy on its own pools and on Stowage, then Pool.empty. Needs a GPU, CuPy and PyTorch."""

import contextlib
import statistics
import timeit
from collections.abc import Callable

import cupy
import cupyx
import numpy
import stowage
import stowage.cupy
import torch

ROUNDS = 15


def nanoseconds(action: Callable[[], object], repeats: int) -> float:
    action()
    return timeit.timeit(action, number=repeats) / repeats * 1e9


def use_cupys_pools() -> None:
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)


def compare(name: str, action: Callable[[], object], repeats: int = 5000) -> None:
    """The two take turns, so that both meet the same noise."""
    times: dict[Callable[[], None], list[float]] = {use_cupys_pools: [], stowage.cupy.install: []}
    for _ in range(ROUNDS):
        for install, rounds in times.items():
            install()
            rounds.append(nanoseconds(action, repeats))
    theirs, ours = map(statistics.median, times.values())
    print(f"{name:44} CuPy {theirs:9.0f} ns   Stowage {ours:9.0f} ns   {ours / theirs:.2f}x")


def compare_empty() -> None:
    """Each library on its own allocator, in turns."""
    use_cupys_pools()
    pool, gpu, shape = stowage.device_pool(), torch.device("cuda", 0), (32, 32)
    actions: dict[str, Callable[[], object]] = {
        "Pool.empty": lambda: pool.empty(shape, "float32"),
        "torch.empty": lambda: torch.empty(shape, dtype=torch.float32, device=gpu),
        "cupy.empty": lambda: cupy.empty(shape, cupy.float32),
        "Pool.empty, cupy.from_dlpack": lambda: cupy.from_dlpack(pool.empty(shape, "float32")),
    }
    rounds = [[nanoseconds(action, 2000) for action in actions.values()] for _ in range(ROUNDS)]
    for name, times in zip(actions, zip(*rounds, strict=True), strict=True):
        print(f"{name + ' and free, 4 KiB':49} {statistics.median(times):9.0f} ns")


def main() -> None:
    sizes = numpy.random.default_rng(0).integers(1, 1 << 22, 100).tolist()
    streams = {"default stream": contextlib.nullcontext(), "own stream": cupy.cuda.Stream()}
    for place, stream in streams.items():
        with stream:
            compare(f"empty 4 KiB, {place}", lambda: cupy.empty(1 << 12, "uint8"))
            compare(f"empty 64 MiB, {place}", lambda: cupy.empty(1 << 26, "uint8"))
            compare(f"100 mixed, {place}", lambda: [cupy.empty(n, "uint8") for n in sizes], 50)
    host = numpy.zeros(1024)
    compare("empty_pinned 4 KiB", lambda: cupyx.empty_pinned(1 << 12, "uint8"), 1000)
    compare("asarray 8 KiB", lambda: cupy.asarray(host), 500)
    compare_empty()


if __name__ == "__main__":
    main()
