"""Untyped bytes of any kind: the C interface's stowage_buffer."""

import ctypes
import os
from ctypes import c_char_p, c_int, c_uint8, c_uint64, c_void_p
from typing import Literal

from ._library import Handle, bind, bind_destroy, bind_result

Kind = Literal["system", "pinned", "device", "disk"]
_KINDS: tuple[Kind, ...] = ("system", "pinned", "device", "disk")


class _Region(ctypes.Structure):
    _fields_ = (
        ("address", c_uint64),
        ("size", c_uint64),
        ("kind", c_int),
        ("device", c_int),
        ("read_only", c_int),
    )


class _Placement(ctypes.Structure):
    _fields_ = (("max_size", c_uint64), ("group", c_void_p), ("shareable", c_int))


_create_placed = bind_result(
    "buffer_create_placed", c_void_p, c_uint64, ctypes.POINTER(_Placement), result=c_void_p
)
_create = bind_result("buffer_create", c_void_p, c_uint64, result=c_void_p)
_open = bind_result("buffer_open", c_char_p, c_uint64, result=c_void_p)
_open_for_reading = bind_result("buffer_open_for_reading", c_char_p, result=c_void_p)
_slice = bind_result("buffer_slice", c_void_p, c_uint64, c_uint64, result=c_void_p)
_map = bind_result("buffer_map", c_void_p, result=c_void_p)
_destroy = bind_destroy("buffer_destroy")
_region = bind_result("buffer_region", c_void_p, result=_Region)

device_pool = bind_result("device_pool", c_int, result=c_void_p)
pinned_pool = bind_result("pinned_pool", c_int, result=c_void_p)
system_pool = bind_result("system_pool", result=c_void_p)
disk_pool = bind_result("disk_pool", c_char_p, result=c_void_p)
resize = bind("buffer_resize", c_void_p, c_uint64)
lend = bind("buffer_lend", c_void_p, c_void_p)
wait = bind("buffer_wait", c_void_p)
fill = bind("buffer_fill", c_void_p, c_uint8)
copy = bind("buffer_copy", c_void_p, c_void_p)
buffer_stream = bind_result("buffer_stream", c_int, result=c_void_p)
wait_for_device = bind("device_wait", c_int)


class Share(Handle):
    __slots__ = ("address", "device", "kind", "read_only", "size")

    def __init__(self, buffer: int) -> None:
        super().__init__(buffer, _destroy)
        region = _region(buffer)
        self.address: int = region.address
        self.size: int = region.size
        self.kind: Kind = _KINDS[region.kind]
        self.device: int = region.device
        self.read_only = bool(region.read_only)

    @staticmethod
    def create(pool: int, size: int) -> "Share":
        return Share(_create(pool, size))

    @staticmethod
    def place(
        pool: int, size: int, group: Handle | None, max_size: int = 0, shareable: bool = False
    ) -> "Share":
        placement = _Placement(max_size, group and group._as_parameter_, bool(shareable))
        return Share(_create_placed(pool, size, placement))

    @staticmethod
    def open(path: str | os.PathLike[str], size: int | None) -> "Share":
        name = os.fsencode(path)
        return Share(_open_for_reading(name) if size is None else _open(name, size))

    def slice(self, start: int, size: int) -> "Share":
        return Share(_slice(self, start, size))

    def map(self) -> "Share":
        return Share(_map(self))
