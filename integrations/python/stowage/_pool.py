"""Pools: their buffers, figures, limits, scopes and recordings."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from typing import TYPE_CHECKING, NoReturn

from . import _native, _share
from ._buffer import Buffer, Shape, as_buffer
from ._errors import InvalidArgumentError
from ._growable import GrowableBuffer
from ._library import bind, bind_result
from ._scope import MetricsSink, Scope
from ._snapshot import Snapshot

if TYPE_CHECKING:
    from ._sleep import SleepGroup


@dataclasses.dataclass(frozen=True)
class Statistics:
    """A pool's figures at one moment."""

    live_bytes: int
    """Requested, and not freed."""
    pending_bytes: int
    """Freed, but waiting for a stream or a graph."""
    padding_bytes: int
    """What rounding adds to those two."""
    held_bytes: int
    """Taken from the driver or the operating system."""
    peak_live_bytes: int
    peak_held_bytes: int
    allocations: int
    remaps: int
    driver_calls: int


# In the order of stowage_statistics.
_FIGURES = tuple(field.name for field in dataclasses.fields(Statistics))
_NO_LIMIT = 2**64 - 1

_device_count = bind_result("device_count", result=c_int)
_check_writes = bind("check_writes", c_int)
_reset_peaks = bind("pool_reset_peaks", c_void_p)
_limit = bind_result("pool_limit", c_void_p, result=c_uint64)
_set_limit = bind("pool_set_limit", c_void_p, c_uint64)
_preallocate = bind("pool_preallocate", c_void_p, c_uint64)
_trim = bind("pool_trim", c_void_p)
_start_recording = bind("pool_start_recording", c_void_p, c_char_p)
_stop_recording = bind("pool_stop_recording", c_void_p)


@dataclasses.dataclass(frozen=True)
class Pool:
    """The memory of one kind that the whole process shares. Thread-safe."""

    _handle: int

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pool belongs to its process, and cannot be pickled or copied")

    def empty(
        self,
        shape: Shape,
        dtype: object = "uint8",
        *,
        group: "SleepGroup | None" = None,
        shareable: bool = False,
    ) -> Buffer:
        """A buffer with undefined contents. `dtype` is a name, or NumPy's or PyTorch's type.

        A device's buffer may sleep with a `group`, or else be `shareable`, for `stowage.send`.
        """
        if group is None and not shareable:
            return _native.create(Buffer, self._handle, shape, dtype)
        shape, dtype, nbytes = _native.measure(shape, dtype)
        placed = _share.place(self._handle, nbytes, group, shareable=shareable)
        return _native.own(Buffer, placed).view(shape, dtype)

    def growable(
        self, max_shape: Shape, dtype: object = "uint8", *, group: "SleepGroup | None" = None
    ) -> GrowableBuffer:
        """A device buffer with no rows yet, whose first axis can grow to that of `max_shape`."""
        sizes, name, nbytes = _native.measure(max_shape, dtype)
        if not sizes or 0 in sizes:
            raise InvalidArgumentError(f"the max_shape {sizes} leaves no room for a row")
        whole = _native.own(Buffer, _share.place(self._handle, 0, group, nbytes))
        return GrowableBuffer(whole, sizes, name, nbytes // sizes[0])

    def copy_of(self, source: object) -> Buffer:
        """A buffer with the shape, type and contents of a contiguous tensor, or of bytes."""
        source = as_buffer(source)._contiguous()
        buffer = self.empty(source.shape, source.dtype)
        buffer.copy_from(source)
        return buffer

    def statistics(self) -> Statistics:
        figures = object.__new__(Statistics)  # A frozen class's __init__ is slow.
        _native.read_statistics(self._handle, figures, _FIGURES)
        return figures

    def reset_peaks(self) -> None:
        """Sets the peaks to the current figures."""
        _reset_peaks(self._handle)

    def limit(self) -> int | None:
        size = _limit(self._handle)
        return None if size == _NO_LIMIT else size

    def set_limit(self, size: int | None) -> None:
        """Caps the held bytes, or lifts the cap. Fails if more than `size` bytes are in use."""
        _set_limit(self._handle, _NO_LIMIT if size is None else size)

    def preallocate(self, size: int) -> None:
        """Grows the pool until it holds at least `size` bytes."""
        _preallocate(self._handle, size)

    def trim(self) -> None:
        """Waits for the device, then gives back every page that no buffer uses."""
        _trim(self._handle)

    def scope(self, name: str, sink: MetricsSink | None = None) -> Scope:
        """For `with`: measures the pool, and labels the buffers that this thread takes from it."""
        return Scope(c_void_p(self._handle), name, sink)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._handle)

    @contextlib.contextmanager
    def record(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """For `with`: logs allocations and frees for `stowage replay`, replacing the file."""
        _start_recording(self._handle, os.fsencode(path))
        try:
            yield
        finally:
            _stop_recording(self._handle)


def device_count() -> int:
    """Raises UnavailableError on a machine with no driver or no GPU."""
    return _device_count()


def check_writes(device: int = 0) -> None:
    """Waits for the device, and raises StrayWriteError for what was found since the last call.

    It covers PyTorch's and CuPy's memory too. Raises UnavailableError without STOWAGE_CHECK=1.
    """
    _check_writes(device)


def device_pool(device: int = 0) -> Pool:
    """The pool behind a GPU's buffers, and behind PyTorch and CuPy once they are installed."""
    return Pool(_share.device_pool(device))


def pinned_pool(device: int = 0) -> Pool:
    """Page-locked host memory, near a GPU."""
    return Pool(_share.pinned_pool(device))


def system_pool() -> Pool:
    """Ordinary host memory. Needs no GPU."""
    return Pool(_share.system_pool())


def disk_pool(directory: str | os.PathLike[str]) -> Pool:
    """A scratch file in `directory`. It has no name, so nothing is left when the process ends."""
    return Pool(_share.disk_pool(os.fsencode(directory)))
