"""Growable buffers and sleep groups under PyTorch and CuPy, on a real GPU."""

import pytest
import stowage

MIB = 1 << 20


@pytest.fixture
def pool():
    try:
        return stowage.device_pool()
    except stowage.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["torch", "cupy"])
def library(request):
    return pytest.importorskip(request.param)


def test_views_outlast_growth_and_hold_a_shrink_back(pool, library):
    cache = pool.growable((1024, MIB // 4), "int32")
    cache.resize(2)
    head = library.from_dlpack(cache)
    head[:] = 1
    cache.resize(600)
    tail = library.from_dlpack(cache)[2:]
    tail[:] = 2
    with pytest.raises(ValueError, match="while a view reaches"):
        cache.resize(2)
    assert int(library.from_dlpack(cache).sum()) == (2 + 598 * 2) * MIB // 4
    for _ in range(50):
        tail += 1
    del tail
    cache.resize(2)
    assert int(head.sum()) == 2 * MIB // 4


def test_a_view_is_good_again_after_a_sleep(pool, library):
    group = stowage.SleepGroup("weights")
    array = library.from_dlpack(pool.empty(16 * MIB, "int32", group=group))
    array[:] = 3
    group.sleep()
    group.wake()
    assert int(array.sum()) == 3 * 16 * MIB
