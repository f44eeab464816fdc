"""DLPack with PyTorch, CuPy, JAX and NumPy, and CuPy on Stowage, on a real GPU."""

import functools
import gc
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
import stowage

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

COUNT = 1 << 20
MIB = 1 << 20


@pytest.fixture(autouse=True)
def pool():
    try:
        pool = stowage.device_pool()
    except stowage.UnavailableError as error:
        pytest.skip(str(error))
    yield pool
    pool.set_limit(None)


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    import stowage.cupy

    stowage.cupy.install()
    return cupy


@functools.cache
def lag_kernel(cupy):
    source = """extern "C" __global__ void lag() {
      for (long long start = clock64(); clock64() - start < 200000000;) {} }"""
    return cupy.RawKernel(source, "lag")


def lag(cupy):
    """Keeps the current stream busy for about a tenth of a second."""
    lag_kernel(cupy)((1,), (1,), ())


def torch_library():
    torch = pytest.importorskip("torch")
    return SimpleNamespace(
        module=torch,
        address=lambda tensor: tensor.data_ptr(),
        side_stream=lambda: torch.cuda.stream(torch.cuda.Stream()),
        zeros=lambda: torch.zeros(COUNT, dtype=torch.int32, device="cuda"),
        lag=lambda: torch.cuda._sleep(200_000_000),
        record=lambda: torch.cuda.current_stream().record_event().query,
    )


def cupy_library():
    cupy = pytest.importorskip("cupy")
    return SimpleNamespace(
        module=cupy,
        address=lambda array: array.data.ptr,
        side_stream=lambda: cupy.cuda.Stream(non_blocking=True),
        zeros=lambda: cupy.zeros(COUNT, "int32"),
        lag=lambda: lag(cupy),
        record=lambda: functools.partial(getattr, cupy.cuda.get_current_stream().record(), "done"),
    )


def warmed(library):
    """Loading a kernel waits for the device, which would hide a missing wait."""
    library.lag()
    array = library.zeros()
    array += 1
    int(array.sum())
    return library


@pytest.fixture(params=[torch_library, cupy_library])
def library(request):
    return warmed(request.param())


other_library = library


def values_of(buffer):
    return np.unique(np.from_dlpack(buffer, device="cpu")).tolist()


def test_a_round_trip_on_a_side_stream_copies_nothing(pool, library):
    buffer = pool.copy_of(np.full(COUNT, 5, "int32"))
    with library.side_stream():
        array = library.module.from_dlpack(buffer)
        library.lag()
        array += 1
        back = stowage.from_dlpack(array)
    assert library.address(array) == back.address == buffer.address
    assert values_of(back) == [6]


def test_strides_and_legacy_capsules_survive(pool, library):
    buffer = pool.copy_of(np.arange(12, dtype="float32").reshape(3, 4))
    array = library.module.from_dlpack(buffer.__dlpack__())[1:, ::2]
    back = stowage.from_dlpack(array.__dlpack__())
    assert (back.address, back.strides) == (buffer.address + 16, (4, 2))
    assert library.module.from_dlpack(back).tolist() == [[4, 6], [8, 10]]


def test_a_consumers_stream_waits_for_the_producers(library, other_library):
    with library.side_stream():
        produced = library.zeros()
        library.lag()
        produced += 1
        buffer = stowage.from_dlpack(produced)
    with other_library.side_stream():
        assert int(other_library.module.from_dlpack(buffer).sum()) == COUNT


def test_the_free_covers_work_on_a_stream_that_was_never_named(pool, library):
    array = library.module.from_dlpack(pool.empty(COUNT, "int32"))
    with library.side_stream():
        library.lag()
        array += 1
        is_done = library.record()
    assert not is_done()
    del array
    assert is_done()


def test_jax_round_trip(pool):
    jax = pytest.importorskip("jax")
    torch = warmed(torch_library())
    total = jax.jit(jax.numpy.sum)
    buffer = pool.copy_of(np.zeros(COUNT, "int32"))
    assert int(total(jax.numpy.from_dlpack(buffer))) == 0
    with torch.side_stream():
        tensor = torch.module.from_dlpack(buffer)
        torch.lag()
        tensor += 1
        array = jax.numpy.from_dlpack(stowage.from_dlpack(tensor))
    assert int(total(array)) == COUNT
    assert array.unsafe_buffer_pointer() == stowage.from_dlpack(array).address == buffer.address
    assert values_of(stowage.from_dlpack(array * 3)) == [3]


def test_pinned_and_disk_buffers_reach_numpy_and_torch(pool, tmp_path):
    torch = pytest.importorskip("torch")
    pinned = stowage.pinned_pool().copy_of(torch.arange(100, device="cuda"))
    tensor = torch.from_dlpack(pinned)
    assert tensor.is_pinned()
    assert tensor.data_ptr() == np.from_dlpack(pinned).ctypes.data == pinned.address
    disk = stowage.disk_pool(tmp_path).copy_of(pool.copy_of(pinned))
    assert torch.from_dlpack(disk).tolist() == list(range(100))
    assert torch.from_dlpack(pool.empty(3, torch.bfloat16)).dtype == torch.bfloat16


def test_cupy_computes_on_stowage(pool, cupy):
    gc.collect()
    live, pinned = pool.statistics().live_bytes, stowage.pinned_pool().statistics().allocations
    array = cupy.asarray(np.arange(COUNT, 0, -1))
    assert pool.statistics().live_bytes == live + array.nbytes
    assert stowage.pinned_pool().statistics().allocations > pinned
    assert cupy.sort(array)[:2].tolist() == [1, 2]
    assert cupy.empty(0).get().size == 0


def test_cupy_streams_come_and_go(pool, cupy):
    warmed(cupy_library())
    pool.trim()
    pool.reset_peaks()
    before = pool.statistics().held_bytes
    for step in range(100):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.zeros(16 * MIB, "int32")
            array += step
            assert int(array.sum()) == step * 16 * MIB
        del array
    assert pool.statistics().peak_held_bytes - before <= 4 * 64 * MIB


def test_cupy_memory_waits_for_a_destroyed_stream(pool, cupy):
    warmed(cupy_library())
    pool.trim()
    pool.set_limit(pool.statistics().held_bytes + 100 * MIB)
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(16 * MIB, "int32")
        lag(cupy)
        array += 1
    del array
    with cupy.cuda.Stream(non_blocking=True):
        successor = cupy.zeros(16 * MIB, "int32")
        cupy.cuda.runtime.deviceSynchronize()
        assert int(successor.sum()) == 0


def test_cupy_out_of_memory_is_its_own_error(pool, cupy):
    pool.trim()
    pool.set_limit(pool.statistics().held_bytes + 100 * MIB)
    first = cupy.empty(64 * MIB, "uint8")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit"):
        cupy.empty(200 * MIB + pool.limit(), "uint8")
    del first
    assert int(cupy.ones(64 * MIB, "uint8").max()) == 1


def test_cupy_uploads_without_pinned_memory_when_there_is_none(cupy):
    pinned = stowage.pinned_pool()
    pinned.trim()
    pinned.set_limit(pinned.statistics().held_bytes + 8 * MIB)
    count = pinned.limit() + MIB
    try:
        with pytest.warns(Warning, match="synchronous transfer"):
            assert int(cupy.asarray(np.ones(count, "uint8")).sum()) == count
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit"):
            cupy.cuda.alloc_pinned_memory(count)
    finally:
        pinned.set_limit(None)


def test_a_cupy_graph_keeps_its_temporaries(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        total = cupy.zeros(COUNT, "int32")
        total += total + 1
        stream.begin_capture()
        total += total + 1
        graph = stream.end_capture()
        bystander = cupy.zeros(COUNT, "int32")
        graph.launch()
        graph.launch()
        assert (int(total.sum()), int(bystander.sum())) == (7 * COUNT, 0)


def test_an_unchanged_script_shares_one_pool_between_torch_and_cupy():
    pytest.importorskip("torch")
    pytest.importorskip("cupy")
    script = """
        import cupy, torch, stowage
        pool = stowage.device_pool()
        pool.set_limit(1200 << 20)
        for _ in range(3):
            tensor = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
            assert pool.statistics().live_bytes >= 1 << 30 and int(tensor.min()) == 1
            del tensor
            array = cupy.full(1 << 30, 2, "uint8")
            assert pool.statistics().live_bytes >= 1 << 30 and int(array.min()) == 2
            del array
        files = {line.split()[-1] for line in open("/proc/self/maps")}
        print(sum(file.endswith("/libstowage.so") for file in files))
        """
    command = [sys.executable, "-m", "stowage", "run", "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "1"
