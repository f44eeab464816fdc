"""Growable buffers and sleep groups on the fake driver."""

import functools

import pytest
import stowage

MIB = 1 << 20


@pytest.fixture
def pool(fake_gpu):
    pool = stowage.device_pool()
    pool.trim()
    yield pool
    pool.set_limit(None)


def held(pool):
    pool.trim()
    return pool.statistics().held_bytes


def test_rows_keep_their_address_and_bytes_and_only_they_take_memory(pool):
    before = held(pool)
    cache = pool.growable((1024, MIB // 4), "float32")
    assert (cache.shape, held(pool)) == ((0, MIB // 4), before)
    cache.resize(2)
    first = cache.rows()
    first.fill(7)
    cache.resize(500)
    assert (first.shape, cache.rows().address) == ((2, MIB // 4), first.address)
    assert pool.statistics().live_bytes == 500 * MIB
    assert stowage.from_dlpack(cache).shape == (500, MIB // 4)
    cache.resize(2)
    assert held(pool) < before + 250 * MIB
    del cache
    assert first.tobytes() == b"\7" * (2 * MIB)
    del first
    assert held(pool) == before


@pytest.mark.parametrize(
    "make_view",
    [
        lambda cache: cache.rows(7),
        lambda cache: cache.rows().view(1, offset=8 * MIB - 1),
        lambda cache: cache.__dlpack__(),
        stowage.from_dlpack,
    ],
)
def test_a_shrink_is_refused_while_a_view_has_its_rows(pool, make_view):
    cache = pool.growable((16, MIB))
    cache.resize(8)
    view = make_view(cache)
    with pytest.raises(ValueError, match="while a view reaches"):
        cache.resize(7)
    assert len(cache) == 8
    del view
    cache.resize(0)


def test_a_shrink_waits_for_the_work_of_a_view_that_is_gone(pool, fake_gpu):
    cache, stream = pool.growable((512, MIB)), fake_gpu.new_stream()
    cache.resize(512)
    capsule = cache.__dlpack__(stream=-1)
    fake_gpu.fill(stream, cache.rows().address, 512 * MIB, 1)
    del capsule
    cache.resize(1)
    assert cache.rows().tobytes() == b"\1" * MIB


def test_growth_past_the_limit_changes_nothing(pool):
    cache = pool.growable((1024, MIB))
    cache.resize(1)
    cache.rows().fill(3)
    pool.set_limit(held(pool) + 64 * MIB)
    with pytest.raises(stowage.OutOfMemoryError):
        cache.resize(1024)
    assert cache.rows().tobytes() == b"\3" * MIB


@pytest.mark.parametrize("place", ["pinned", "system", "disk"])
def test_a_group_sleeps_and_wakes_with_its_contents(pool, place, tmp_path):
    keep_in = {"system": stowage.system_pool(), "disk": stowage.disk_pool(tmp_path)}.get(place)
    keeper = keep_in or stowage.pinned_pool()
    before, kept = held(pool), keeper.statistics().live_bytes
    group = stowage.SleepGroup("weights")
    buffer, cache = pool.empty(4 * MIB, group=group), pool.growable(4 * MIB, group=group)
    cache.resize(3)
    cache.rows().copy_from(b"abc")
    buffer.fill(5)
    for _ in range(2):
        group.sleep(keep_in)
    assert (group.asleep, pool.statistics().held_bytes) == (True, before)
    assert keeper.statistics().live_bytes >= kept + 4 * MIB
    for _ in range(2):
        group.wake()
    assert (buffer.tobytes(), cache.rows().tobytes()) == (b"\5" * (4 * MIB), b"abc")
    assert keeper.statistics().live_bytes == kept


def test_a_sleeping_buffer_can_only_be_freed(pool):
    group = stowage.SleepGroup("cache")
    buffer, cache = pool.empty(MIB, group=group), pool.growable(MIB, group=group)
    group.discard()
    for use in (
        buffer.tobytes,
        buffer.view(1).__dlpack__,
        functools.partial(cache.resize, 1),
        lambda: pool.empty(1, group=group),
    ):
        with pytest.raises(stowage.AsleepError, match="cache"):
            use()
    del buffer, cache, use
    group.wake()
    assert held(pool) == 0


def test_a_wake_that_runs_out_of_memory_can_be_tried_again(pool):
    group = stowage.SleepGroup("weights")
    buffer = pool.empty(16 * MIB, group=group)
    buffer.fill(9)
    group.sleep()
    pool.set_limit(held(pool) + 8 * MIB)
    with pytest.raises(stowage.OutOfMemoryError):
        group.wake()
    pool.set_limit(None)
    group.wake()
    assert buffer.tobytes() == b"\x09" * (16 * MIB)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda pool: pool.growable(()), "no room"),
        (lambda pool: pool.growable((4, 0)), "no room"),
        (lambda pool: pool.growable(4).resize(5), "cannot have 5 rows"),
        (lambda pool: pool.growable(4).rows(0, 1), "no rows"),
        (lambda pool: stowage.system_pool().growable(4), "only a device's pool"),
        (lambda pool: pool.empty(1, group=stowage.SleepGroup("g", 1)), "another device"),
        (lambda pool: pool.empty(1, group=stowage.SleepGroup("g"), shareable=True), "sleep"),
        (lambda pool: stowage.SleepGroup("g", 7), "7"),
        (lambda pool: stowage.SleepGroup("g").sleep(pool), "would stay on its device"),
    ],
)
def test_bad_input_names_its_cause(pool, action, cause):
    with pytest.raises(stowage.InvalidArgumentError, match=cause):
        action(pool)


def test_the_checked_mode_is_off_unless_it_is_asked_for(fake_gpu):
    with pytest.raises(stowage.UnavailableError, match="STOWAGE_CHECK"):
        stowage.check_writes()


def test_from_dlpack_keeps_the_sleep_check_of_our_own_buffers(pool):
    group = stowage.SleepGroup("weights")
    cache = pool.growable(MIB, group=group)
    cache.resize(MIB)
    views = [stowage.from_dlpack(pool.empty(MIB, group=group)), stowage.from_dlpack(cache)]
    group.sleep()
    for view in views:
        with pytest.raises(stowage.AsleepError):
            view.fill(1)
    with pytest.raises(stowage.AsleepError):
        pool.empty(MIB).copy_from(cache)
