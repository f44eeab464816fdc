"""A device buffer that grows and shrinks in place."""

import operator
import threading
from typing import Any

from . import _native, _share
from ._buffer import Buffer, Viewable
from ._errors import InvalidArgumentError


class GrowableBuffer(Viewable):
    """Rows that are added and removed at the end, with no copy and at one address.

    Only the present rows take memory. Any library's `from_dlpack` takes them, as it does the result
    of `rows`. A view keeps its shape, and stays good through every resize. Made by Pool.growable.
    """

    def __init__(
        self, whole: Buffer, max_shape: tuple[int, ...], dtype: str, row_bytes: int
    ) -> None:
        self._whole = whole  # Its bytes follow each resize; its shape does not.
        self._max_shape = max_shape
        self._dtype = dtype
        self._row_bytes = row_bytes
        self._length = 0
        self._resizing = threading.Lock()

    def __repr__(self) -> str:
        sizes = f"{self.dtype}{list(self.shape)} of {list(self.max_shape)}"
        return f"<stowage.GrowableBuffer {sizes} on device:{self.device}>"

    def __len__(self) -> int:
        return self._length

    @property
    def device(self) -> int:
        return self._whole._gpu

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._length, *self.max_shape[1:])

    @property
    def max_shape(self) -> tuple[int, ...]:
        return self._max_shape

    def resize(self, length: int) -> None:
        """Keeps the first rows; new ones have undefined contents.

        A shrink waits for the device. It raises InvalidArgumentError, and changes nothing, while a
        view of any row that it would remove is alive.
        """
        length = operator.index(length)
        if not 0 <= length <= self.max_shape[0]:
            raise InvalidArgumentError(f"{self!r} cannot have {length} rows")
        with self._resizing:
            _share.resize(self._whole._c_buffer, length * self._row_bytes)
            self._length = length

    def rows(self, start: int = 0, stop: int | None = None) -> Buffer:
        """A view of the rows from `start` up to `stop`, or to the present end."""
        start, stop = operator.index(start), self._length if stop is None else operator.index(stop)
        if not 0 <= start <= stop <= self._length:
            raise InvalidArgumentError(f"{self!r} has no rows from {start} to {stop}")
        shape = (stop - start, *self._max_shape[1:])
        return _native.slice(self._whole, start * self._row_bytes, shape, self._dtype)

    _stowage_view = rows

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.rows(0, 0).__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return self.rows().__dlpack__(**options)
