"""CuPy on Stowage: call `install()` before the first array is made."""

import gc
import os
import warnings

import cupy

from . import _native
from ._errors import OutOfMemoryError
from ._library import last_error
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


def _before_another_try(error: Exception, pool: Pool, size: int, failures: int) -> None:
    if not isinstance(error, OutOfMemoryError):
        raise error
    if failures > 1:
        held = pool.statistics().held_bytes
        raise cupy.cuda.memory.OutOfMemoryError(size, held, pool.limit() or 0) from error
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def _on_device_failure(size: int, device: int, failures: int) -> None:
    _before_another_try(last_error(), device_pool(device), size, failures)


allocate = _native.cupy_allocator(
    cupy.cuda.runtime.getDevice,
    cupy.cuda.get_current_stream,
    cupy.cuda.Stream,
    cupy.cuda.UnownedMemory,
    cupy.cuda.MemoryPointer,
    _on_device_failure,
)
"""Memory for the current device and stream, also for `cupy.cuda.using_allocator`."""


def allocate_pinned(size: int) -> "cupy.cuda.PinnedMemoryPointer":
    """Pinned memory near the current device."""
    device, failures = cupy.cuda.runtime.getDevice(), 0
    while (memory := _native.pinned_memory(device, size)) is None:
        failures += 1
        _before_another_try(last_error(), pinned_pool(device), size, failures)
    return cupy.cuda.PinnedMemoryPointer(memory, 0)
