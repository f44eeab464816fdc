"""Sharing over a socket on the fake driver, with both ends in this process."""

import socket

import pytest
import stowage

SIZE = 3 << 20


@pytest.fixture
def ends(fake_gpu):
    near, far = socket.socketpair()
    with near, far:
        yield near, far


def test_writes_are_seen_on_both_sides_in_order(ends, fake_gpu):
    stream = fake_gpu.new_stream()
    original = stowage.device_pool(0).empty(SIZE // 4, "int32", shareable=True)
    original.lend(stream)
    fake_gpu.fill(stream, original.address, SIZE, 1)
    out = stowage.send(ends[0], original)
    received, back = stowage.receive(ends[1])
    assert received.address != original.address
    assert received.tobytes() == b"\1" * SIZE

    received.lend(stream)
    fake_gpu.fill(stream, received.address, SIZE, 2)
    back.signal(stream)
    with pytest.raises(TimeoutError, match="in 0 s"):
        out.wait(timeout=0)
    back.signal()
    for _ in range(2):
        out.wait()
    assert original.tobytes() == b"\2" * SIZE
    del back
    with pytest.raises(stowage.PeerGoneError):
        out.wait()


def test_the_receiver_keeps_what_the_sender_freed(ends):
    pool = stowage.device_pool(1)
    original = pool.empty(SIZE, shareable=True)
    original.fill(4)
    stowage.send(ends[0], original)
    del original
    pool.trim()
    received, _ = stowage.receive(ends[1])
    assert (received.device, received.tobytes()) == (1, b"\4" * SIZE)
    del received
    assert pool.statistics().live_bytes == 0


def test_failures_name_their_cause(ends):
    pool = stowage.device_pool()
    with pytest.raises(ValueError, match="shareable"):
        stowage.send(ends[0], pool.empty(SIZE))
    with pytest.raises(stowage.TimedOutError):
        stowage.receive(ends[1], timeout=0.15)
    ends[0].close()
    with pytest.raises(BrokenPipeError):
        stowage.receive(ends[1])
    with pytest.raises(BrokenPipeError):
        stowage.send(ends[1], pool.empty(SIZE, shareable=True))
