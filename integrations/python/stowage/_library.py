"""The process's one libstowage.so, and a way to call it."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._errors import Error, error_for

_PACKAGE = Path(__file__).parent


def library_path() -> Path:
    """The package's libstowage.so. Code that links it shares this package's pools."""
    return _PACKAGE / "lib/libstowage.so"


def include_dir() -> Path:
    """The folder that holds stowage.h."""
    return _PACKAGE / "include"


library = ctypes.CDLL(str(library_path()))


class _LastError(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("cuda_code", ctypes.c_int),
        ("errno_code", ctypes.c_int),
        ("message", ctypes.c_char_p),
    )


library.stowage_last_error.restype = _LastError


def last_error() -> Error:
    """This thread's latest failure."""
    error = library.stowage_last_error()
    return error_for(error.kind, error.message.decode(errors="replace"))


def bind(name: str, *parameters: Any) -> Callable[..., None]:
    """The C function `stowage_<name>`, which raises in place of returning a bad status."""
    function = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)((f"stowage_{name}", library))

    def call(*arguments: object) -> None:
        if function(*arguments) != 0:
            raise last_error()

    return call
