"""The C interface's rarer calls on a stowage_buffer. `_native.own` takes over one that is made."""

import ctypes
from ctypes import c_char_p, c_int, c_uint64, c_void_p

from ._library import Handle, bind, bind_result


class _Placement(ctypes.Structure):
    _fields_ = (("max_size", c_uint64), ("group", c_void_p), ("shareable", c_int))


_create_placed = bind_result(
    "buffer_create_placed", c_void_p, c_uint64, ctypes.POINTER(_Placement), result=c_void_p
)
create = bind_result("buffer_create", c_void_p, c_uint64, result=c_void_p)
open_file = bind_result("buffer_open", c_char_p, c_uint64, result=c_void_p)
open_for_reading = bind_result("buffer_open_for_reading", c_char_p, result=c_void_p)
map_file = bind_result("buffer_map", c_void_p, result=c_void_p)

device_pool = bind_result("device_pool", c_int, result=c_void_p)
pinned_pool = bind_result("pinned_pool", c_int, result=c_void_p)
system_pool = bind_result("system_pool", result=c_void_p)
disk_pool = bind_result("disk_pool", c_char_p, result=c_void_p)
resize = bind("buffer_resize", c_void_p, c_uint64)
wait = bind("buffer_wait", c_void_p)
wait_for_device = bind("device_wait", c_int)


def place(
    pool: int, size: int, group: Handle | None, max_size: int = 0, shareable: bool = False
) -> int:
    placement = _Placement(max_size, group and group._as_parameter_, bool(shareable))
    return _create_placed(pool, size, placement)
