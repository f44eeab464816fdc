"""Buffers of every kind, and DLPack in both directions."""

import operator
import os
from typing import Any

from . import _native, _share
from ._bytes import address_of, unfilled_bytes
from ._errors import InvalidArgumentError
from ._layout import Layout, Shape
from ._share import Kind, Share

# From DLPack.
_CPU, _CUDA = 1, 2
_READ_ONLY, _IS_COPIED = 1, 2
_LEGACY_STREAM, _NO_ORDERING = 1, -1
_VERSION = (1, 3)


class Buffer:
    """Typed memory that any library can take with its `from_dlpack`, without a copy.

    The memory is freed when the last view of it is gone, other libraries' included. Fills and
    copies are done when they return. Made by Pool.empty, open_file and from_dlpack.
    """

    __slots__ = ("__weakref__", "_layout", "_offset", "_share")

    def __init__(self, share: Share, layout: Layout, offset: int = 0) -> None:
        self._share = share
        self._layout = layout
        self._offset = offset  # Of the first element: not 0 if a stride is negative.

    def __repr__(self) -> str:
        place = self.kind if self.device is None else f"{self.kind}:{self.device}"
        return f"<stowage.Buffer {self.dtype}{list(self.shape)} on {place}>"

    @property
    def kind(self) -> Kind:
        return self._share.kind

    @property
    def device(self) -> int | None:
        """The GPU of device and pinned memory."""
        return self._share.device if self.kind in ("device", "pinned") else None

    @property
    def address(self) -> int:
        """Of the first element; on disk, its offset in the file. See also `lend`."""
        return self._share.address + self._offset

    @property
    def dtype(self) -> str:
        return self._layout.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return self._layout.strides

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def read_only(self) -> bool:
        return self._share.read_only

    def view(self, shape: Shape, dtype: object = None, offset: int = 0) -> "Buffer":
        """The bytes from `offset` on as another array, which may end before they do."""
        layout = Layout.dense(shape, self.dtype if dtype is None else dtype)
        share = self._contiguous().slice(offset, layout.nbytes)
        if share.address % layout.item_size:
            raise InvalidArgumentError(f"the offset {offset} does not align a {layout.dtype}")
        return Buffer(share, layout)

    def fill(self, byte: int) -> None:
        """Sets every byte."""
        _share.fill(self._contiguous(), byte)

    def copy_from(self, source: object) -> None:
        """Copies the bytes of a contiguous tensor, or of a bytes-like object, of the same size."""
        _share.copy(self._contiguous(), as_buffer(source)._contiguous())

    def tobytes(self) -> bytes:
        result = unfilled_bytes(self.nbytes)
        _view_of_memory(memoryview(result), flags=0).copy_from(self)
        return result

    def lend(self, stream: int = _LEGACY_STREAM) -> None:
        """Call this before your own GPU work uses `address`; DLPack does so by itself.

        The memory is then ready on the CUstream `stream`. Fills, copies and the free wait for the
        device from now on.
        """
        _share.lend(self._share, check_stream(stream))

    def __dlpack_device__(self) -> tuple[int, int]:
        # Pinned memory counts as the CPU's, since PyTorch takes no kDLCUDAHost.
        return (_CUDA, self._share.device) if self.kind == "device" else (_CPU, 0)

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
        buffer = self._copy_to(there) if copied else self._in_memory()

        if buffer.kind == "device" and stream == _NO_ORDERING:
            stream = _share.buffer_stream(buffer.device)
        buffer.lend(_LEGACY_STREAM if stream is None or stream == _NO_ORDERING else stream)

        layout = buffer._layout
        address = buffer.address if layout.nbytes else 0  # As DLPack asks.
        tensor = (buffer, address, there, layout.element, layout.shape, layout.strides)
        if max_version is not None and max_version[0] >= 1:
            flags = _READ_ONLY * buffer.read_only | _IS_COPIED * copied
            return _native.versioned_capsule(*tensor, flags)
        if buffer.read_only:
            raise BufferError("the buffer is read-only, which DLPack before 1.0 cannot say")
        return _native.legacy_capsule(*tensor)

    def _contiguous(self) -> Share:
        if not self._layout.contiguous:
            raise InvalidArgumentError(
                f"{self!r} is not contiguous: its strides are {self.strides}"
            )
        return self._share

    def _in_memory(self) -> "Buffer":
        return Buffer(self._share.map(), self._layout) if self.kind == "disk" else self

    _stowage_view = _in_memory

    def _copy_to(self, device: tuple[int, int]) -> "Buffer":
        if device[0] not in (_CPU, _CUDA):
            raise BufferError(f"the DLPack device {device} is neither the CPU nor a CUDA GPU")
        pool = _share.device_pool(device[1]) if device[0] == _CUDA else _share.system_pool()
        share = Share.create(pool, self._share.size)
        _share.copy(share, self._share)
        return Buffer(share, self._layout, self._offset)


def check_stream(stream: int) -> int:
    stream = operator.index(stream)
    if not 0 <= stream < 2**64:
        raise InvalidArgumentError(f"{stream} is not a CUDA stream")
    return stream


def from_dlpack(source: Any) -> Buffer:
    """A view of another library's tensor, or of a DLPack capsule, which keeps it alive."""
    # Through a capsule, Stowage's own buffers would lose their sleep group.
    if own_view := getattr(type(source), "_stowage_view", None):
        view: Buffer = own_view(source)
        return view
    is_capsule = not hasattr(source, "__dlpack__")
    buffer, address, *layout = _native.adopt_capsule(source if is_capsule else _capsule_of(source))
    share = Share(buffer)
    if is_capsule:
        _share.wait(share)  # Nothing says which stream writes it.
    offset = address - share.address if share.size else 0
    return Buffer(share, Layout.from_dlpack(*layout), offset)  # type: ignore[arg-type]


def _capsule_of(source: Any) -> object:
    device_type, device = source.__dlpack_device__()
    stream = _share.buffer_stream(device) if device_type == _CUDA else None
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
    layout = Layout.dense(1 if shape is None else shape, dtype)
    share = Share.open(path, None if shape is None else layout.nbytes)
    if shape is None:
        count, rest = divmod(share.size, layout.item_size)
        if rest:
            raise InvalidArgumentError(f"{path} has {share.size} bytes: no whole {layout.dtype}s")
        layout = Layout.dense(count, dtype)
    return Buffer(share, layout)


def as_buffer(source: Any) -> Buffer:
    """A view of a Buffer, a DLPack producer or a bytes-like object."""
    if isinstance(source, Buffer):
        return source
    if hasattr(source, "__dlpack__"):
        return from_dlpack(source)
    memory = memoryview(source).cast("B")
    return _view_of_memory(memory, _READ_ONLY * memory.readonly)


def _view_of_memory(memory: memoryview, flags: int) -> Buffer:
    layout = Layout.dense(len(memory), "uint8")
    tensor = (memory, address_of(memory), (_CPU, 0), layout.element, layout.shape, layout.strides)
    return from_dlpack(_native.versioned_capsule(*tensor, flags))
