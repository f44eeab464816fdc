"""Device and pinned buffers on the fake driver, whose streams run as late as they may."""

import itertools

import numpy as np
import pytest
import stowage

SIZE = 1 << 16
POOLS = {
    "system": lambda _: stowage.system_pool(),
    "pinned": lambda _: stowage.pinned_pool(),
    "device": lambda _: stowage.device_pool(),
    "second_device": lambda _: stowage.device_pool(1),
    "disk": stowage.disk_pool,
}

pytestmark = pytest.mark.usefixtures("fake_gpu")


@pytest.mark.parametrize(("first", "second"), list(itertools.product(POOLS, POOLS)))
def test_bytes_survive_a_copy_between_any_two_kinds(first, second, tmp_path):
    data = np.random.default_rng(1).bytes(SIZE)
    source = POOLS[first](tmp_path).copy_of(data)
    assert source.kind == first.removeprefix("second_")
    assert POOLS[second](tmp_path).copy_of(source).tobytes() == data


@pytest.mark.parametrize("kind", POOLS)
def test_an_empty_buffer_goes_everywhere(kind, tmp_path):
    buffer = POOLS[kind](tmp_path).empty((0, 3))
    buffer.fill(1)
    assert buffer.tobytes() == b""
    assert stowage.from_dlpack(buffer).shape == (0, 3)


def test_numpy_shares_pinned_memory_and_copies_device_memory():
    pinned = stowage.pinned_pool().copy_of(b"abc")
    assert np.from_dlpack(pinned).ctypes.data == pinned.address
    device = stowage.device_pool(1).copy_of(pinned)
    assert device.__dlpack_device__() == (2, 1)
    assert np.from_dlpack(device, device="cpu").tobytes() == b"abc"


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("named", ["its own", "another", "none"])
def test_the_free_covers_a_consumers_destroyed_stream(fake_gpu, named, version):
    pool = stowage.device_pool()
    before = pool.statistics().live_bytes
    stream, another = fake_gpu.new_stream(), fake_gpu.new_stream()
    buffer, witness = pool.empty(SIZE), pool.copy_of(b"\0")
    given = {"its own": stream, "another": another, "none": -1}[named]
    capsule = buffer.__dlpack__(stream=given, max_version=version)
    fake_gpu.fill(stream, buffer.address, SIZE, 1)
    fake_gpu.fill(stream, witness.address, 1, 1)
    fake_gpu.destroy(stream)
    fake_gpu.destroy(another)
    del buffer
    assert pool.statistics().live_bytes == before + SIZE + 1
    del capsule
    assert pool.statistics().live_bytes == before + 1
    assert witness.tobytes() == b"\1"


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_freed_buffers_are_used_again(kind):
    pool = POOLS[kind](None)
    pool.trim()
    pool.reset_peaks()
    for _ in range(100):
        pool.empty(16 << 20).lend()
    assert pool.statistics().peak_held_bytes <= 4 * 16 << 20


def test_a_copy_waits_for_the_consumer(fake_gpu):
    stream = fake_gpu.new_stream()
    buffer = stowage.device_pool().empty(SIZE)
    buffer.view(1).lend(stream)
    fake_gpu.fill(stream, buffer.address, SIZE, 3)
    assert buffer.tobytes() == b"\3" * SIZE


def test_a_producers_work_comes_before_the_next_consumers(fake_gpu):
    producer_stream, consumer_stream = fake_gpu.new_stream(), fake_gpu.new_stream()
    memory = stowage.device_pool().copy_of(bytes(SIZE))

    class Producer:
        __dlpack_device__ = memory.__dlpack_device__

        def __dlpack__(self, *, stream, max_version):
            fake_gpu.fill(producer_stream, memory.address, SIZE, 4)
            fake_gpu.order(stream, producer_stream)
            return memory.__dlpack__(stream=-1, max_version=max_version)

    view = stowage.from_dlpack(Producer())
    assert (view.address, view.kind, view.device) == (memory.address, "device", 0)
    view.__dlpack__(stream=consumer_stream)
    assert fake_gpu.read(consumer_stream, view.address, SIZE) == b"\4" * SIZE


def test_a_wrong_device_or_stream_is_named():
    assert stowage.device_count() == 2
    for device in (-1, 2, 2**32):
        with pytest.raises(ValueError, match=str(device)):
            stowage.device_pool(device)
    with pytest.raises(ValueError, match="not a CUDA stream"):
        stowage.device_pool().empty(1).__dlpack__(stream=-2)
