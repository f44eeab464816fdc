"""Stowage: the storage layer of tensor runtimes.

    pool = stowage.device_pool(0)
    tensor = torch.from_dlpack(pool.empty((1024, 1024), "float32"))

stowage.torch and stowage.cupy put those libraries on the same pools.
"""

from ._buffer import Buffer, from_dlpack, open_file
from ._errors import (
    AsleepError,
    Error,
    InvalidArgumentError,
    OutOfMemoryError,
    PeerGoneError,
    StrayWriteError,
    TimedOutError,
    UnavailableError,
)
from ._exchange import Link, receive, send
from ._growable import GrowableBuffer
from ._library import include_dir, library_path
from ._pool import (
    Pool,
    Statistics,
    check_writes,
    device_count,
    device_pool,
    disk_pool,
    pinned_pool,
    system_pool,
)
from ._scope import Prometheus, Scope, ScopeMetrics
from ._sleep import SleepGroup
from ._snapshot import Snapshot

__all__ = [
    "AsleepError",
    "Buffer",
    "Error",
    "GrowableBuffer",
    "InvalidArgumentError",
    "Link",
    "OutOfMemoryError",
    "PeerGoneError",
    "Pool",
    "Prometheus",
    "Scope",
    "ScopeMetrics",
    "SleepGroup",
    "Snapshot",
    "Statistics",
    "StrayWriteError",
    "TimedOutError",
    "UnavailableError",
    "check_writes",
    "device_count",
    "device_pool",
    "disk_pool",
    "from_dlpack",
    "include_dir",
    "library_path",
    "open_file",
    "pinned_pool",
    "receive",
    "send",
    "system_pool",
]
