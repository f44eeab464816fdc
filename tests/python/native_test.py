"""What the extension module has to do by hand: references, the GIL and the interpreter's exit."""

import ctypes
import enum
import gc
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
import stowage

POOL = stowage.system_pool()
REPEATS = 1000
# Not the small integers, whose references newer Pythons do not count.
SHAPE, DTYPE = (300, 2), np.dtype("int16")
ARRAY = np.zeros(SHAPE, DTYPE)
DATA = bytearray(ARRAY.nbytes)
BUFFER = POOL.empty(SHAPE, DTYPE)

CALLS = {
    "empty": lambda: POOL.empty(SHAPE, DTYPE),
    "empty of an iterator": lambda: POOL.empty(iter(SHAPE), np.int16),
    "properties": lambda: [getattr(BUFFER, name) for name in dir(BUFFER)],
    "statistics": POOL.statistics,
    "view": lambda: BUFFER.view(SHAPE[0], DTYPE, SHAPE[0]),
    "fill": lambda: BUFFER.fill(1),
    "copy from an array": lambda: BUFFER.copy_from(ARRAY),
    "copy from bytes": lambda: BUFFER.copy_from(DATA),
    "tobytes": BUFFER.tobytes,
    "legacy capsule": lambda: stowage.from_dlpack(BUFFER.__dlpack__()),
    "round trip": lambda: np.from_dlpack(stowage.from_dlpack(ARRAY[::-1])),
    "copied export": lambda: np.from_dlpack(stowage.from_dlpack(ARRAY.T), copy=True),
    "open_file": lambda: stowage.open_file(__file__, dtype="int8").__dlpack__(max_version=(1, 0)),
}
FAILURES = {
    "negative size": lambda: POOL.empty((SHAPE[0], -1000), DTYPE),
    "size of another type": lambda: POOL.empty((SHAPE[0], DTYPE)),
    "unknown dtype": lambda: POOL.empty(SHAPE, SHAPE),
    "no memory": lambda: POOL.empty((SHAPE[0], 2**50)),
    "view past the end": lambda: BUFFER.view(SHAPE, offset=SHAPE[0]),
    "unaligned view": lambda: BUFFER.view(SHAPE[0], offset=1),
    "byte out of range": lambda: BUFFER.fill(SHAPE[0]),
    "copy of another size": lambda: POOL.empty(1).copy_from(DATA),
    "not a tensor": lambda: stowage.from_dlpack(DATA),
}


def counts():
    gc.collect()
    watched = (SHAPE, SHAPE[0], DTYPE, ARRAY, DATA, BUFFER, BUFFER.shape, stowage.Buffer)
    watched += (BUFFER.dtype, BUFFER.kind, stowage.InvalidArgumentError, None, False, True)
    references = [sys.getrefcount(value) for value in watched]
    return np.array([sys.getallocatedblocks(), POOL.statistics().live_bytes, *references])


@pytest.mark.parametrize("name", [*CALLS, *FAILURES])
def test_no_call_leaks_or_steals_a_reference(name):
    def repeat():
        for _ in range(REPEATS):
            if name in CALLS:
                CALLS[name]()
            else:
                with pytest.raises((stowage.Error, TypeError)):
                    FAILURES[name]()

    repeat()
    before = counts()
    repeat()
    # The interpreter's caches move a few blocks. A fault would move one for each call.
    assert abs(counts() - before).max() < REPEATS / 2


def test_a_buffer_may_be_weakly_referred_to():
    kept, freed = weakref.ref(BUFFER), weakref.ref(POOL.empty(1))
    assert (kept(), freed()) == (BUFFER, None)


def test_a_free_leaves_the_exception_in_flight_alone():
    class Array(np.ndarray):
        def __del__(self):
            freed.append(True)

    freed = []
    with pytest.raises(ZeroDivisionError):
        print(stowage.from_dlpack(Array(3)), 1 / 0)
    assert freed


@pytest.mark.parametrize("pool", [stowage.device_pool, stowage.pinned_pool])
@pytest.mark.parametrize(
    "wait",
    [
        list.clear,
        lambda held: held[0].fill(1),
        lambda held: held[0].copy_from(b"a"),
        lambda held: held[0].tobytes(),
    ],
    ids=["free", "fill", "copy_from", "tobytes"],
)
def test_a_wait_for_the_device_lets_other_threads_run(fake_gpu, pool, wait):
    stream, held = fake_gpu.new_stream(), [pool().empty(1)]
    held[0].lend(stream)
    fake_gpu.fill(stream, held[0].address, 1, 1)
    fake_gpu.take_waits()
    wait(held)
    without_gil, with_gil = fake_gpu.take_waits()
    assert (without_gil > 0, with_gil) == (True, 0)


def test_a_buffer_is_no_pointer_to_ctypes():
    with pytest.raises(ctypes.ArgumentError):
        ctypes.memset(BUFFER, 0, 0)


def test_an_error_of_a_dtypes_own_is_not_lost():
    def fail(_):
        raise KeyboardInterrupt

    for member in ({"__hash__": fail}, {"__name__": property(fail)}):
        with pytest.raises(KeyboardInterrupt):
            POOL.empty(1, type("Dtype", (), {"__str__": lambda _: "int8", **member})())


def test_a_dtype_means_the_same_whatever_was_asked_before():
    kind = enum.Enum("Kind", {"WIDE": "UINT64"}, type=str).WIDE
    assert [POOL.empty(1, name).dtype for name in (kind, "UINT64", kind)] == ["uint64"] * 3


def test_a_source_cannot_be_resized_while_another_thread_may_be_reading_it():
    source = bytearray(8)
    view = stowage._buffer.as_buffer(source)
    with pytest.raises(BufferError):
        source.clear()
    del view
    source.clear()


def assert_ends_cleanly(*program):
    text = "".join(map(textwrap.dedent, program))
    result = subprocess.run([sys.executable, "-c", text], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


# C++ code takes a tensor over, and drops it on a thread that Python does not know.
CONSUMER = """
    import ctypes, stowage, sys, time, weakref
    api, pointer = ctypes.pythonapi, ctypes.c_void_p  # Calls through `api` keep the GIL.
    api.PyCapsule_GetPointer.restype = pointer
    library, adopted, thread = ctypes.CDLL("libstowage.so"), pointer(), pointer()
    buffer = stowage.system_pool().empty(1)
    capsule, alive = ctypes.py_object(buffer.__dlpack__()), weakref.ref(buffer)
    tensor = pointer(api.PyCapsule_GetPointer(capsule, b"dltensor"))
    assert library.stowage_buffer_adopt_legacy(tensor, ctypes.byref(adopted)) == 0
    api.PyCapsule_SetName(capsule, None)
    del buffer, capsule
    assert alive() is not None
    sys.setswitchinterval(100)
    api.pthread_create(ctypes.byref(thread), None, library.stowage_buffer_destroy, adopted)
    """


def test_a_deleter_may_run_on_any_thread():
    assert_ends_cleanly(CONSUMER, "library.pthread_join(thread, None); assert alive() is None")


def test_a_process_may_end_while_a_deleter_waits_for_the_gil():
    ending = """
        class LetsOthersRun:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        at_the_end = LetsOthersRun()
        api.usleep(100_000)
        """
    assert_ends_cleanly(CONSUMER, ending)


def test_a_process_may_end_while_daemon_threads_use_buffers():
    program = """
        import threading, numpy, stowage
        def work():
            while True:
                stowage.system_pool().copy_of(numpy.zeros(9)).tobytes()
                started.release()
        started = threading.Semaphore(0)
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(100):
            started.acquire()
        """
    assert_ends_cleanly(program)
