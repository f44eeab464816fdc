"""Buffers of every kind, and DLPack in both directions."""

import operator
import os
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import _native, _share
from ._errors import InvalidArgumentError
from ._library import refuse_pickling

Shape = SupportsIndex | Iterable[SupportsIndex]

# From DLPack.
_CPU, _CUDA = 1, 2
_READ_ONLY, _IS_COPIED = 1, 2
_LEGACY_STREAM, _NO_ORDERING = 1, -1
_VERSION = (1, 3)


class Viewable:
    """Stowage's own memory, which through a capsule would lose its sleep group."""

    __slots__ = ()

    def _stowage_view(self) -> "Buffer":
        raise NotImplementedError


class Buffer(_native.Share, Viewable):
    """Typed memory that any library can take with its `from_dlpack`, without a copy.

    The memory is freed when the last view of it is gone, other libraries' included. Fills and
    copies are done when they return. Made by Pool.empty, open_file and from_dlpack.
    """

    __slots__ = ("__weakref__",)
    __reduce__ = refuse_pickling

    def __copy__(self) -> "Buffer":
        return self

    def __repr__(self) -> str:
        place = self.kind if self.device is None else f"{self.kind}:{self.device}"
        return f"<stowage.Buffer {self.dtype}{list(self.shape)} on {place}>"

    def view(self, shape: Shape, dtype: object = None, offset: int = 0) -> "Buffer":
        """The bytes from `offset` on as another array, which may end before they do."""
        dtype = self.dtype if dtype is None else dtype
        return _native.slice(self._contiguous(), offset, shape, dtype)

    def fill(self, byte: int) -> None:
        """Sets every byte."""
        _native.fill(self._contiguous(), byte)

    def copy_from(self, source: object) -> None:
        """Copies the bytes of a contiguous tensor, or of a bytes-like object, of the same size."""
        _native.copy(self._contiguous(), as_buffer(source)._contiguous())

    def tobytes(self) -> bytes:
        result = _native.unfilled_bytes(self._contiguous().nbytes)
        _native.copy(_native.adopt_memory(Buffer, result, 0), self)
        return result

    def lend(self, stream: int = _LEGACY_STREAM) -> None:
        """Call this before your own GPU work uses `address`; DLPack does so by itself.

        The memory is then ready on the CUstream `stream`. Fills, copies and the free wait for the
        device from now on.
        """
        _native.lend(self, check_stream(stream))

    def __dlpack_device__(self) -> tuple[int, int]:
        # Pinned memory counts as the CPU's, since PyTorch takes no kDLCUDAHost.
        return (_CUDA, self._gpu) if self.kind == "device" else (_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        here = self.__dlpack_device__()
        there = here if dl_device is None else (int(dl_device[0]), dl_device[1])
        if there != here and copy is False:
            raise BufferError(f"{self!r} cannot reach the DLPack device {there} without a copy")
        copied = bool(copy) or there != here
        buffer = self._copy_to(there) if copied else self._stowage_view()

        if stream == _NO_ORDERING:
            stream = _native.buffer_stream(buffer._gpu) if buffer.kind == "device" else None
        buffer.lend(_LEGACY_STREAM if stream is None else stream)

        versioned = max_version is not None and bool(max_version[0] >= 1)
        if buffer.read_only and not versioned:
            raise BufferError("the buffer is read-only, which DLPack before 1.0 cannot say")
        flags = _READ_ONLY * buffer.read_only | _IS_COPIED * copied
        return _native.capsule(buffer, there[0], there[1], versioned, flags)

    def _contiguous(self) -> "Buffer":
        if not self._is_contiguous:
            raise InvalidArgumentError(
                f"{self!r} is not contiguous: its strides are {self.strides}"
            )
        return self

    def _stowage_view(self) -> "Buffer":
        if self.kind != "disk":
            return self
        return _native.own_like(self, _share.map_file(self._c_buffer))

    def _copy_to(self, device: tuple[int, int]) -> "Buffer":
        if device[0] not in (_CPU, _CUDA):
            raise BufferError(f"the DLPack device {device} is neither the CPU nor a CUDA GPU")
        pool = _share.device_pool(device[1]) if device[0] == _CUDA else _share.system_pool()
        copy = _native.own_like(self, _share.create(pool, self._span))
        _native.copy(copy, self)
        return copy


def check_stream(stream: int) -> int:
    stream = operator.index(stream)
    if not 0 <= stream < 2**64:
        raise InvalidArgumentError(f"{stream} is not a CUDA stream")
    return stream


def from_dlpack(source: Any) -> Buffer:
    """A view of another library's tensor, or of a DLPack capsule, which keeps it alive."""
    if isinstance(source, Viewable):
        return source._stowage_view()
    if hasattr(source, "__dlpack__"):
        return _native.adopt_capsule(Buffer, _capsule_of(source))
    buffer = _native.adopt_capsule(Buffer, source)
    _share.wait(buffer._c_buffer)  # Nothing says which stream writes it.
    return buffer


def _capsule_of(source: Any) -> object:
    device_type, device = source.__dlpack_device__()
    stream = _native.buffer_stream(device) if device_type == _CUDA else None
    try:
        return source.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # From before DLPack 1.0.
        return source.__dlpack__(stream=stream)


def open_file(
    path: str | os.PathLike[str], shape: Shape | None = None, dtype: object = "uint8"
) -> Buffer:
    """A buffer in a file that is kept.

    With a shape, the file is made or lengthened as needed, and what it holds stays. Without one,
    the buffer is all of an existing file, read-only.
    """
    sizes, name, nbytes = _native.measure(1 if shape is None else shape, dtype)
    if shape is not None:
        return _native.own(Buffer, _share.open_file(os.fsencode(path), nbytes)).view(sizes, name)
    whole = _native.own(Buffer, _share.open_for_reading(os.fsencode(path)))
    count, rest = divmod(whole.nbytes, nbytes)
    if rest:
        raise InvalidArgumentError(f"{path} has {whole.nbytes} bytes: no whole {name}s")
    return whole.view(count, name)


def as_buffer(source: Any) -> Buffer:
    """A view of a Buffer, a DLPack producer or a bytes-like object."""
    if isinstance(source, Buffer):
        return source
    if hasattr(source, "__dlpack__"):
        return from_dlpack(source)
    memory = memoryview(source).cast("B")
    return _native.adopt_memory(Buffer, memory, _READ_ONLY * memory.readonly)
