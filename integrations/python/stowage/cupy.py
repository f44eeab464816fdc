"""CuPy on Stowage: call `install()` before the first array is made."""

import functools
import gc
import os
import warnings
from collections.abc import Callable

import cupy

from . import _native
from ._errors import OutOfMemoryError
from ._pool import Pool, device_pool, pinned_pool


def install() -> None:
    """Makes CuPy take device and pinned memory from Stowage's pools. Does not start CUDA.

    Arrays made earlier stay good, in CuPy's own pool.
    """
    cupy.cuda.set_allocator(allocate)
    cupy.cuda.set_pinned_memory_allocator(allocate_pinned)
    if os.environ.get("CUPY_GPU_MEMORY_LIMIT"):
        advice = "call stowage.device_pool().set_limit(size)"
        warnings.warn(f"Stowage does not use CUPY_GPU_MEMORY_LIMIT: {advice}.", stacklevel=2)


class _PinnedMemoryError(cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.memory.OutOfMemoryError):
    """Also the runtime's error, on which CuPy uploads without pinned memory."""

    status = 2  # cudaErrorMemoryAllocation
    __init__ = cupy.cuda.memory.OutOfMemoryError.__init__
    __reduce__ = cupy.cuda.memory.OutOfMemoryError.__reduce__


def _on_failure(
    get_pool: Callable[[int], Pool],
    error_type: Callable[[int, int, int], Exception],
    size: int,
    device: int,
    failures: int,
) -> None:
    error = _native.last_error()
    if not isinstance(error, OutOfMemoryError):
        raise error
    if failures > 1:
        pool = get_pool(device)
        raise error_type(size, pool.statistics().held_bytes, pool.limit() or 0) from error
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()


allocate = _native.cupy_allocator(
    cupy.cuda.runtime.getDevice,
    cupy.cuda.get_current_stream,
    cupy.cuda.Stream,
    cupy.cuda.UnownedMemory,
    cupy.cuda.MemoryPointer,
    functools.partial(_on_failure, device_pool, cupy.cuda.memory.OutOfMemoryError),
)
"""Memory for the current device and stream, also for `cupy.cuda.using_allocator`."""

allocate_pinned = _native.cupy_pinned_allocator(
    cupy.cuda.runtime.getDevice,
    cupy.cuda.PinnedMemoryPointer,
    functools.partial(_on_failure, pinned_pool, _PinnedMemoryError),
)
"""Pinned memory near the current device."""
