"""Stowage: the storage layer of tensor runtimes.

    pool = stowage.device_pool(0)
    tensor = torch.from_dlpack(pool.empty((1024, 1024), "float32"))

stowage.torch and stowage.cupy put those libraries on the same pools.
"""

from ._buffer import Buffer, from_dlpack, open_file
from ._errors import Error, InvalidArgumentError, OutOfMemoryError, UnavailableError
from ._library import include_dir, library_path
from ._pool import Pool, Statistics, device_count, device_pool, disk_pool, pinned_pool, system_pool
from ._scope import Prometheus, Scope, ScopeMetrics
from ._snapshot import Snapshot

__all__ = [
    "Buffer",
    "Error",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Pool",
    "Prometheus",
    "Scope",
    "ScopeMetrics",
    "Snapshot",
    "Statistics",
    "UnavailableError",
    "device_count",
    "device_pool",
    "disk_pool",
    "from_dlpack",
    "include_dir",
    "library_path",
    "open_file",
    "pinned_pool",
    "system_pool",
]
