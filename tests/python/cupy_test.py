"""stowage.cupy on the fake driver, with a stand-in for CuPy. gpu_test.py has the real one."""

import ctypes
import importlib
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import stowage

MIB = 1 << 20


class CupyOutOfMemoryError(MemoryError):
    pass


class CupyRuntimeError(RuntimeError):
    pass


@pytest.fixture
def cuda(fake_gpu):
    """cupy.cuda after install(). Set `current` and `device` to choose the stream."""

    class ExternalStream:
        def __init__(self, ptr):
            self.ptr = ptr

    class Stream:
        def __init__(self, null=False):
            self.ptr = 0 if null else fake_gpu.new_stream()
            self.device_id = -1 if null else 0

        @classmethod
        def from_external(cls, ptr):
            stream = cls(null=True)
            stream.ptr = ptr
            return stream

        def __del__(self):
            if self.device_id >= 0:
                fake_gpu.destroy(self.ptr)

    def pointer(memory, offset):
        return SimpleNamespace(mem=memory, ptr=memory.ptr + offset)

    cuda = SimpleNamespace(
        current=Stream(null=True),
        device=0,
        Stream=Stream,
        ExternalStream=ExternalStream,
        MemoryPointer=pointer,
        PinnedMemoryPointer=pointer,
        UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(**locals()),
        get_current_stream=lambda device: cuda.current,
        runtime=SimpleNamespace(getDevice=lambda: cuda.device, CUDARuntimeError=CupyRuntimeError),
        memory=SimpleNamespace(OutOfMemoryError=CupyOutOfMemoryError),
        set_allocator=lambda function: setattr(cuda, "alloc", function),
        set_pinned_memory_allocator=lambda function: setattr(cuda, "alloc_pinned", function),
    )
    with mock.patch.dict(sys.modules, cupy=mock.Mock(cuda=cuda)):
        importlib.import_module("stowage.cupy").install()
        pools = stowage.device_pool(), stowage.pinned_pool()
        for pool in pools:
            pool.trim()
            pool.reset_peaks()
        yield cuda
    for pool in pools:
        pool.set_limit(None)


def test_memory_comes_from_the_current_devices_pool(cuda):
    cuda.device = 1
    memory = cuda.alloc(1000)
    assert (memory.mem.size, memory.mem.device) == (1000, 1)
    assert stowage.device_pool(1).statistics().live_bytes == 1000
    del memory
    assert stowage.device_pool(1).statistics().live_bytes == 0
    assert cuda.alloc(0).ptr == 0
    with pytest.raises(OverflowError):
        cuda.alloc(-1)


@pytest.mark.parametrize("kind", ["own", "external", "from_external"])
def test_memory_may_outlive_a_stream_that_still_writes_it(cuda, fake_gpu, kind):
    stowage.device_pool().set_limit(12 * MIB)
    default = cuda.current
    owner = cuda.Stream()
    wrap = cuda.ExternalStream if kind == "external" else cuda.Stream.from_external
    cuda.current = owner if kind == "own" else wrap(owner.ptr)
    memory = cuda.alloc(8 * MIB)
    fake_gpu.fill(owner.ptr, memory.ptr, 8 * MIB, 1)
    cuda.current = default
    del owner, memory

    successor = cuda.alloc(8 * MIB)
    fake_gpu.fill(0, successor.ptr, 8 * MIB, 2)
    fake_gpu.read(0, successor.ptr, 1)
    fake_gpu.finish()
    assert fake_gpu.read(0, successor.ptr, 8 * MIB) == b"\2" * (8 * MIB)


@pytest.mark.parametrize("kept", [False, True])
def test_a_new_stream_for_each_step_does_not_grow_the_pool(cuda, fake_gpu, kept):
    streams = []
    for _ in range(100):
        cuda.current = cuda.Stream()
        streams += [cuda.current] * kept
        buffers = [cuda.alloc(size) for size in (64 * MIB, 1000, 5 * MIB)]
        del buffers
        fake_gpu.finish()
    assert stowage.device_pool().statistics().peak_held_bytes < 4 * 69 * MIB


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_out_of_memory_collects_garbage_and_then_is_cupys_error(cuda, kind):
    allocate = cuda.alloc if kind == "device" else cuda.alloc_pinned
    getattr(stowage, f"{kind}_pool")().set_limit(12 * MIB)
    cycle = [allocate(8 * MIB)]
    cycle.append(cycle)
    with pytest.raises(CupyOutOfMemoryError) as failure:
        allocate(8 * MIB)
    assert failure.value.args[::2] == (8 * MIB, 12 * MIB)
    assert "limit" in str(failure.value.__cause__)
    del cycle
    assert allocate(8 * MIB).ptr != 0


def test_pinned_memory_is_the_pinned_pools(cuda):
    memory = cuda.alloc_pinned(1000)
    ctypes.memset(memory.ptr, 1, memory.mem.size)
    assert stowage.pinned_pool().statistics().live_bytes == 1000
    del memory
    assert stowage.pinned_pool().statistics().live_bytes == 0


def test_cupys_own_limit_is_not_dropped_in_silence(cuda, monkeypatch):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", "50%")
    with pytest.warns(UserWarning, match="set_limit"):
        importlib.import_module("stowage.cupy").install()
