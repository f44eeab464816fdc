import ctypes
import gc
import os
from ctypes import byref, c_size_t, c_uint8, c_uint64, c_void_p

import pytest

# For the programs that tests start in other folders.
os.environ["PYTHONPATH"] = os.pathsep.join(
    map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))
)


class FakeGpu:
    """The fake driver, loaded under the name by which Stowage opens the real one."""

    def __init__(self):
        self._library = ctypes.CDLL(os.path.abspath("tests/python/libcuda.so.1"))
        self._library.FakeFinish.restype = ctypes.c_char_p
        self._call("Init", 2000, 0)
        context = c_void_p()
        self._call("DevicePrimaryCtxRetain", 7000, byref(context), 0)
        self._call("CtxPushCurrent", 4000, context)

    def _call(self, name, version, *arguments):
        function = c_void_p()
        self._library.cuGetProcAddress_v2(
            f"cu{name}".encode(), byref(function), version, c_uint64(0), byref(ctypes.c_int())
        )
        assert ctypes.CFUNCTYPE(ctypes.c_int)(function.value)(*arguments) == 0, name

    def new_stream(self):
        """A stream that runs only as far as something waits for it."""
        stream = c_void_p()
        self._call("StreamCreate", 2000, byref(stream), 1)
        self._library.FakeStall(stream)
        return stream.value

    def destroy(self, stream):
        self._call("StreamDestroy", 4000, c_void_p(stream))

    def fill(self, stream, address, size, byte):
        arguments = c_uint64(address), c_uint8(byte), c_size_t(size), c_void_p(stream)
        self._call("MemsetD8Async", 3020, *arguments)

    def read(self, stream, address, size):
        result = ctypes.create_string_buffer(size)
        arguments = result, c_uint64(address), c_size_t(size), c_void_p(stream)
        self._call("MemcpyDtoHAsync", 3020, *arguments)
        self._call("StreamSynchronize", 2000, c_void_p(stream))
        return result.raw

    def order(self, later, earlier):
        event = c_void_p()
        self._call("EventCreate", 2000, byref(event), 2)
        self._call("EventRecord", 2000, event, c_void_p(earlier))
        self._call("StreamWaitEvent", 3020, c_void_p(later), event, 0)
        self._call("EventDestroy", 4000, event)

    def take_waits(self):
        """The waits for the device since the last call: without the GIL, and with it."""
        return self._library.FakeTakeWaits(0), self._library.FakeTakeWaits(1)

    def close(self):
        self._call("CtxPopCurrent", 4000, byref(c_void_p()))
        self.finish()

    def finish(self):
        assert self._library.FakeFinish().decode() == ""


@pytest.fixture
def fake_gpu():
    gpu = FakeGpu()
    yield gpu
    gc.collect()
    gpu.close()
