"""Python's own memory, reached without a copy. The stable ABI has no buffer protocol until 3.11."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, PYFUNCTYPE, c_int, c_ssize_t, c_void_p, py_object, pythonapi


class _PyBuffer(ctypes.Structure):
    _fields_ = (("buf", c_void_p), ("other_fields", c_void_p * 9))


_get_buffer = PYFUNCTYPE(c_int, py_object, POINTER(_PyBuffer), c_int)(
    ("PyObject_GetBuffer", pythonapi)
)
_release_buffer = PYFUNCTYPE(None, POINTER(_PyBuffer))(("PyBuffer_Release", pythonapi))
_new_bytes: Callable[[None, int], bytes] = PYFUNCTYPE(py_object, c_void_p, c_ssize_t)(
    ("PyBytes_FromStringAndSize", pythonapi)
)


def address_of(memory: memoryview) -> int:
    """Of contiguous memory, which may be read-only. Good for as long as `memory` is."""
    view = _PyBuffer()
    _get_buffer(memory, view, 0)
    address = view.buf or 0
    _release_buffer(view)
    return address


def unfilled_bytes(size: int) -> bytes:
    """May be written until anything else has seen it."""
    return _new_bytes(None, size)
