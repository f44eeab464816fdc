"""The process's one libstowage.so, and a way to make the calls that are too rare for `_native`.

To bind one more C function: `_trim = bind("pool_trim", c_void_p)`.
"""

import ctypes
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from ._errors import InvalidArgumentError

# Links the library: the package's copy, unless the process has loaded another already.
from ._native import last_error

_PACKAGE = Path(__file__).parent

library = ctypes.CDLL("libstowage.so")


def library_path() -> Path:
    """The package's libstowage.so. Code that links it shares this package's pools."""
    return _PACKAGE / "lib/libstowage.so"


def include_dir() -> Path:
    """The folder that holds stowage.h."""
    return _PACKAGE / "include"


_INTEGERS = {ctypes.c_int, ctypes.c_uint64}


def _checked(parameter: Any, argument: Any) -> Any:
    """Refuses what ctypes would cut short in silence."""
    if parameter in _INTEGERS:
        argument = operator.index(argument)
        if parameter(argument).value != argument:
            raise InvalidArgumentError(f"{argument} is out of range")
    elif parameter is ctypes.c_char_p and argument is not None and b"\0" in argument:
        raise InvalidArgumentError(f"{argument!r} has a null character")
    return argument


def bind(name: str, *parameters: Any) -> Callable[..., None]:
    """The C function `stowage_<name>`, which raises in place of returning a bad status."""
    function = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)((f"stowage_{name}", library))
    needs_checks = not {*_INTEGERS, ctypes.c_char_p}.isdisjoint(parameters)

    def call(*arguments: object) -> None:
        if function(*(map(_checked, parameters, arguments) if needs_checks else arguments)) != 0:
            raise last_error()

    return call


def bind_result(name: str, *parameters: Any, result: Any) -> Callable[..., Any]:
    """As `bind`, for a function whose last parameter points to a `result`, which is returned."""
    function = bind(name, *parameters, ctypes.POINTER(result))

    def call(*arguments: object) -> Any:
        output = result()
        function(*arguments, output)
        return output if isinstance(output, ctypes.Structure) else output.value

    return call


def refuse_pickling(_: object) -> NoReturn:
    raise TypeError("a Stowage object cannot be pickled or deep-copied")


class Handle:
    """Owns a C object, and stands for it in calls."""

    __slots__ = ("_as_parameter_", "_destroy")

    def __init__(self, address: int, destroy: Callable[[int], None]) -> None:
        self._as_parameter_ = address
        self._destroy = destroy

    def __del__(self) -> None:
        if hasattr(self, "_destroy"):  # A subclass may have failed to make its object.
            self._destroy(self._as_parameter_)

    __reduce__ = refuse_pickling


def bind_destroy(name: str) -> Callable[[int], None]:
    """A C function that takes one object and returns nothing."""
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)((f"stowage_{name}", library))


def bind_text(name: str, *parameters: Any) -> Callable[..., str]:
    """As `bind_result`, for a `char**`."""
    function = bind_result(name, *parameters, result=ctypes.c_void_p)
    free = bind_destroy("text_free")

    def call(*arguments: object) -> str:
        text = function(*arguments)
        try:
            return ctypes.string_at(text).decode()
        finally:
            free(text)

    return call
