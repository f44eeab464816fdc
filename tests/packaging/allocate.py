"""A user's first script, run where only the installed package can be found."""

import ctypes

import stowage

buffer = stowage.system_pool().empty(1 << 20)
ctypes.memset(buffer.address, 7, buffer.nbytes)
assert buffer.tobytes() == bytes([7]) * (1 << 20)
assert stowage.system_pool().statistics().live_bytes == 1 << 20
