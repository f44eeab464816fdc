"""Buffers and DLPack in system memory and on disk, against NumPy."""

import copy
import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stowage

POOL = stowage.system_pool()


class LegacyProducer:
    """Speaks DLPack as it was before 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.fixture(params=["system", "disk"])
def pool(request, tmp_path):
    return POOL if request.param == "system" else stowage.disk_pool(tmp_path)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", np.int64, np.dtype("f2"), "Complex64"])
@pytest.mark.parametrize("shape", [(), 5, (2, 3), (4, 0), np.array([1, 2, 3])], ids=str)
def test_numpy_sees_the_shape_and_type(pool, shape, dtype):
    expected = np.empty(shape, dtype.lower() if isinstance(dtype, str) else dtype)
    buffer = pool.empty(shape, dtype)
    array = np.from_dlpack(buffer)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    assert buffer.nbytes == expected.nbytes


def test_writes_through_a_consumer_reach_the_buffer(pool):
    buffer = pool.empty(1000, "int32")
    np.from_dlpack(buffer)[:] = np.arange(1000)
    assert buffer.tobytes() == np.arange(1000, dtype="int32").tobytes()


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, LegacyProducer])
def test_the_last_consumer_frees_the_memory(pool, wrap):
    before = pool.statistics().live_bytes
    array = np.from_dlpack(wrap(pool.copy_of(b"abc")))
    assert pool.statistics().live_bytes == before + 3
    assert array.tobytes() == b"abc"
    del array
    assert pool.statistics().live_bytes == before


@pytest.mark.parametrize(
    ("version", "name"), [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")]
)
def test_an_unused_capsule_frees_the_memory(version, name):
    before = POOL.statistics().live_bytes
    capsule = POOL.empty(100).__dlpack__(max_version=version)
    assert f'"{name}"' in repr(capsule)
    assert POOL.statistics().live_bytes == before + 100
    del capsule
    assert POOL.statistics().live_bytes == before


@pytest.mark.parametrize("wrap", [lambda array: array, LegacyProducer, np.ndarray.__dlpack__])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[::-1, 1::2], np.s_[2:, :1], np.s_[:0]], ids=str)
def test_a_round_trip_copies_nothing_and_keeps_the_producer_alive(wrap, cut):
    whole = np.arange(24.0).reshape(4, 6).copy()
    expected, alive = whole[cut].copy(), weakref.ref(whole)
    back = np.from_dlpack(stowage.from_dlpack(wrap(whole[cut])))
    assert back.size == 0 or back.ctypes.data == whole[cut].ctypes.data
    del whole
    assert alive() is not None
    np.testing.assert_array_equal(back, expected)
    del back
    assert alive() is None


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[::-1, 1::2], np.s_[2:3, ::2], np.s_[1:2]], ids=str)
def test_a_view_has_its_producers_layout(cut):
    array = np.arange(24, dtype="int16").reshape(4, 6)[cut]
    buffer = stowage.from_dlpack(array)
    assert (buffer.address, buffer.shape) == (array.ctypes.data, array.shape)
    assert (buffer.dtype, buffer.nbytes, buffer.device) == ("int16", array.nbytes, None)
    assert buffer.strides[1] == array.strides[1] // 2
    if array.flags.c_contiguous:
        assert buffer.tobytes() == array.tobytes()
    else:
        with pytest.raises(ValueError, match="not contiguous"):
            buffer.tobytes()


def test_a_capsule_is_taken_once():
    capsule = np.zeros(3).__dlpack__()
    stowage.from_dlpack(capsule)
    for source in (capsule, [1, 2]):
        with pytest.raises(TypeError, match="has not been used"):
            stowage.from_dlpack(source)


def test_a_consumer_may_ask_for_a_copy():
    array = np.arange(10)[::-3]
    copied = np.from_dlpack(stowage.from_dlpack(array), copy=True)
    assert copied.tolist() == [9, 6, 3, 0]
    assert not np.shares_memory(array, copied)
    with pytest.raises(BufferError, match="without a copy"):
        POOL.empty(1).__dlpack__(dl_device=(2, 0), copy=False)


def test_read_only_stays_read_only():
    array = np.zeros(4)
    array.flags.writeable = False
    buffer = stowage.from_dlpack(array)
    assert not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        buffer.fill(1)
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()


def test_views_fills_and_copies(pool):
    buffer = pool.copy_of(bytes(range(16)))
    middle = buffer.view(2, "int16", offset=4)
    middle.fill(255)
    buffer.view(2).copy_from(bytearray(b"hi"))
    del buffer
    assert np.from_dlpack(middle).tolist() == [-1, -1]
    assert copy.copy(middle).tobytes() == b"\xff" * 4


def test_bytes_are_read_and_written_without_a_second_copy():
    data = bytes(range(256)) * (16 << 10)
    tracemalloc.start()
    buffer = POOL.copy_of(data)
    assert tracemalloc.get_traced_memory()[1] < len(data) / 2
    result = buffer.tobytes()
    assert tracemalloc.get_traced_memory()[1] < len(data) * 3 / 2
    tracemalloc.stop()
    assert result == data
    assert [POOL.copy_of(short).tobytes() for short in (b"", b"a", b"b")] == [b"", b"a", b"b"]


def test_a_file_keeps_what_was_written(tmp_path):
    path = tmp_path / "weights é.bin"
    stowage.open_file(path, (2, 2), "float32").copy_from(np.ones(4, "float32"))
    assert np.fromfile(path, "float32").tolist() == [1] * 4
    again = stowage.open_file(path, dtype="float64")
    assert (again.shape, again.kind, again.read_only) == ((2,), "disk", True)
    path.write_bytes(b"abc")
    with pytest.raises(ValueError, match="3 bytes"):
        stowage.open_file(path, dtype="int16")


def test_one_directory_has_one_pool(tmp_path):
    assert stowage.disk_pool(tmp_path) == stowage.disk_pool(f"{tmp_path}/.")
    with pytest.raises(stowage.Error, match="No such file"):
        stowage.disk_pool(tmp_path / "missing")


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        (lambda: POOL.empty(-1), ValueError, "negative"),
        (lambda: POOL.empty(1.5), TypeError, "integer"),
        (lambda: POOL.empty(1, "float"), ValueError, "float32"),
        (lambda: POOL.empty(1, np.dtype(">f4")), ValueError, ">f4"),
        (lambda: POOL.empty((2**40, 2**40)), ValueError, "out of range"),
        (lambda: POOL.empty((0, 2**63)), ValueError, "out of range"),
        (lambda: POOL.empty(2**62, "int64"), ValueError, "out of range"),
        (lambda: POOL.empty((-(2**70), 2**70)), ValueError, "negative"),
        (lambda: POOL.empty(1, ["int8"]), ValueError, "none of int8, int16"),
        (lambda: POOL.empty(2**60), MemoryError, "never fit"),
        (lambda: POOL.empty(8).view(9), ValueError, "8"),
        (lambda: POOL.empty(8).view(1, offset=-1), ValueError, "out of range"),
        (lambda: POOL.empty(8).view(1, "int32", offset=1), ValueError, "align"),
        (lambda: POOL.empty(8).fill(256), ValueError, "out of range"),
        (lambda: POOL.empty(8).copy_from(b"abc"), ValueError, "3 bytes into 8"),
        (lambda: POOL.copy_of(np.zeros((2, 2)).T), ValueError, "contiguous"),
        (lambda: POOL.copy_of(np.broadcast_to(0, 2**55)), ValueError, "contiguous"),
        (lambda: stowage.open_file("a\0b"), ValueError, "null"),
        (lambda: pickle.dumps(POOL.empty(1)), TypeError, "pickled"),
        (lambda: copy.deepcopy(POOL.empty(1)), TypeError, "deep-copied"),
        (lambda: object.__new__(stowage.Buffer), TypeError, "Buffer"),
        (lambda: pickle.dumps(POOL), TypeError, "pickled"),
    ],
)
def test_bad_input_names_its_cause(action, error, cause):
    with pytest.raises(error, match=cause):
        action()


def test_threads_allocate_and_free_each_others_buffers():
    gc.collect()
    before = POOL.statistics().live_bytes

    def make(seed):
        return np.from_dlpack(POOL.copy_of(np.full(seed + 1, seed)))

    with ThreadPoolExecutor(4) as threads:
        sums = list(threads.map(np.sum, threads.map(make, range(500))))
    assert sums == [seed * (seed + 1) for seed in range(500)]
    assert POOL.statistics().live_bytes == before


def test_a_process_may_end_with_buffers_lent_both_ways():
    program = (
        "import numpy, stowage; pool = stowage.system_pool(); capsule = pool.empty(9).__dlpack__();"
        "cycle = [numpy.from_dlpack(stowage.from_dlpack(numpy.from_dlpack(pool.empty(9))))];"
        "cycle.append(cycle)"
    )
    result = subprocess.run([sys.executable, "-X", "dev", "-c", program], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
