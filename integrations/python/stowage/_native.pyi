from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ._buffer import Shape
from ._errors import Error

class Share:
    """A stowage_buffer and the layout of its elements."""

    @property
    def kind(self) -> Literal["system", "pinned", "device", "disk"]: ...
    @property
    def device(self) -> int | None:
        """The GPU of device and pinned memory."""
    @property
    def address(self) -> int:
        """Of the first element; on disk, its offset in the file. See also `lend`."""
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
    @property
    def nbytes(self) -> int: ...
    @property
    def read_only(self) -> bool: ...

    _is_contiguous: bool
    _gpu: int  # `device`, where that cannot be None.
    _span: int  # The bytes from the lowest element to the highest.
    # The stowage_buffer, good while this object is held. As `_as_parameter_`, ctypes would pass it
    # to a user's function that expects the data.
    _c_buffer: int

_S = TypeVar("_S", bound=Share)

def last_error() -> Error:
    """This thread's latest failure."""

def measure(shape: Shape, dtype: object, /) -> tuple[tuple[int, ...], str, int]:
    """The shape, dtype and nbytes of a buffer that is made from these."""

def create(subclass: type[_S], pool: int, shape: Shape, dtype: object, /) -> _S: ...
def own(subclass: type[_S], buffer: int, /) -> _S:
    """Takes a stowage_buffer over, as bytes."""

def own_like(model: _S, buffer: int, /) -> _S:
    """Takes over a stowage_buffer of the model's span, with the model's layout."""

# These three work on the span, whatever the strides are.
def slice(whole: _S, start: int, shape: Shape, dtype: object, /) -> _S: ...
def fill(to: Share, byte: int, /) -> None: ...
def copy(to: Share, source: Share, /) -> None: ...
def lend(share: Share, stream: int, /) -> None: ...
def buffer_stream(device: int, /) -> int: ...
def unfilled_bytes(size: int, /) -> bytes:
    """May be written until anything else has seen it."""

def read_statistics(pool: int, into: object, names: tuple[str, ...], /) -> None:
    """Sets an attribute for each field of stowage_statistics, even in a frozen object."""

def capsule(share: Share, device_type: int, device: int, versioned: bool, flags: int, /) -> object:
    """A DLPack capsule that keeps `share` alive until its deleter runs."""

def adopt_capsule(subclass: type[_S], capsule: object, /) -> _S: ...
def adopt_memory(subclass: type[_S], memory: bytes | memoryview, flags: int, /) -> _S:
    """A view of contiguous memory, which it keeps alive. `flags` are DLPack's."""

def cupy_allocator(
    get_device: Callable[[], int],
    get_stream: Callable[[int], Any],
    owning_stream_type: type,
    memory_type: Callable[[int, int, object, int], Any],
    pointer_type: Callable[[Any, int], Any],
    on_failure: Callable[[int, int, int], None],
    /,
) -> Callable[[int], Any]:
    """Makes a function for cupy.cuda.set_allocator.

    A stream of `owning_stream_type` is kept alive until its memory is freed. `on_failure` gets the
    size, the device and the failures so far; it raises, or returns to ask for another try.
    """

def cupy_pinned_allocator(
    get_device: Callable[[], int],
    pointer_type: Callable[[Any, int], Any],
    on_failure: Callable[[int, int, int], None],
    /,
) -> Callable[[int], Any]:
    """The same for cupy.cuda.set_pinned_memory_allocator."""
