from collections.abc import Callable
from typing import Any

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

_Numbers = tuple[int, ...]
_Type = tuple[int, int, int]

def legacy_capsule(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: _Type,
    shape: _Numbers,
    strides: _Numbers,
    /,
) -> object:
    """A DLPack capsule that keeps `owner` alive until its deleter runs."""

def versioned_capsule(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: _Type,
    shape: _Numbers,
    strides: _Numbers,
    flags: int,
    /,
) -> object: ...
def adopt_capsule(capsule: object, /) -> tuple[int, int, _Type, _Numbers, _Numbers | None]:
    """Returns a new stowage_buffer, and the first element's address, type, shape and strides."""
