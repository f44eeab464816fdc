"""Tensors, statistics, limits, streams and snapshots."""

import ctypes
import itertools
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

MIB = 1 << 20
# About 0.1 s of GPU clock cycles.
LONG_SLEEP = 200_000_000


def empty(torch, size):
    return torch.empty(size, dtype=torch.uint8)


def limit_to(torch, room):
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / total)


def test_statistics_and_their_resets(torch):
    cuda = torch.cuda
    base = cuda.memory_allocated()
    cuda.reset_peak_memory_stats()
    cuda.reset_accumulated_memory_stats()
    small, large, nothing = empty(torch, 1), empty(torch, 100 * MIB), empty(torch, 0)
    assert cuda.memory_allocated() == torch.accelerator.memory_allocated() == base + 100 * MIB + 512
    assert nothing.data_ptr() == 0
    del large
    stats = cuda.memory_stats()
    assert stats["allocated_bytes.all.peak"] == base + 100 * MIB + 512
    assert stats["allocation.all.allocated"] == 2
    assert stats["requested_bytes.small_pool.allocated"] == small.nbytes
    assert stats["active_bytes.large_pool.freed"] == 100 * MIB
    assert "Allocated memory" in cuda.memory_summary()

    held = cuda.memory_reserved()
    cuda.empty_cache()
    assert cuda.memory_reserved() < held - 64 * MIB
    assert cuda.max_memory_reserved() == held
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == base + 512
    assert cuda.max_memory_reserved() == cuda.memory_reserved()


def test_out_of_memory_can_be_caught_and_survived(torch):
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda _, size, *__: observed.append(size))
    ooms = torch.cuda.memory_stats()["num_ooms"]
    limit_to(torch, 256 * MIB)
    assert 0 < torch.cuda.get_per_process_memory_fraction() < 0.5
    kept = empty(torch, 200 * MIB).fill_(3)
    for size in (200 * MIB, 1 << 62):
        with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory\..*limit"):
            empty(torch, size)
    assert observed == [200 * MIB, 1 << 62]
    assert torch.cuda.memory_stats()["num_ooms"] == ooms + 2
    assert kept.min().item() == 3
    del kept
    assert empty(torch, 240 * MIB).fill_(4).min().item() == 4


def test_a_fraction_below_the_live_bytes_is_refused(torch):
    kept = empty(torch, 64 * MIB)
    with pytest.raises(RuntimeError, match="buffers still hold"):
        torch.cuda.set_per_process_memory_fraction(1e-6)
    assert torch.cuda.get_per_process_memory_fraction() == 1
    del kept


def test_scattered_free_memory_serves_one_tensor(torch):
    limit_to(torch, 1040 * MIB)
    tensors = [empty(torch, 64 * MIB).fill_(index) for index in range(16)]
    del tensors[::2]
    joined = empty(torch, 400 * MIB).fill_(99)
    assert joined.cpu().eq(99).all()
    assert [t.max().item() for t in tensors] == list(range(1, 16, 2))


def test_record_stream_holds_back_reuse(torch):
    side = torch.cuda.Stream()
    source, copy = empty(torch, 32 * MIB).fill_(1), empty(torch, 32 * MIB)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_SLEEP)
        copy.copy_(source)
    source.record_stream(side)
    del source
    scribbles = [empty(torch, 32 * MIB).fill_(2) for _ in range(4)]
    torch.cuda.synchronize()
    assert copy.max().item() == 1
    del scribbles


def test_record_stream_takes_another_devices_default_stream(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = empty(torch, MIB)
    with torch.cuda.device(1):
        torch.cuda._sleep(LONG_SLEEP)
        used = torch.cuda.default_stream().record_event()
    tensor.record_stream(torch.cuda.default_stream(1))
    del tensor
    assert used.query()


def test_one_stream_uses_what_another_freed(torch):
    limit_to(torch, 300 * MIB)
    sums = []
    for value in range(8):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = empty(torch, 256 * MIB).fill_(value)
            torch.cuda._sleep(LONG_SLEEP // 20)
            sums.append(tensor.max())
            del tensor
    torch.cuda.synchronize()
    assert [found.item() for found in sums] == list(range(8))


def test_a_tensor_outlives_its_external_stream(torch):
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    torch.cuda.synchronize()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        tensor = empty(torch, 64 * MIB).fill_(1)
    assert driver.cuStreamDestroy_v2(handle) == 0
    held = torch.cuda.memory_reserved()
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < held - 32 * MIB


def test_cudnn_benchmark_and_the_backward_thread(torch):
    layer, images = torch.nn.Conv2d(16, 32, 3), torch.randn(8, 16, 64, 64)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        layer(images).square().mean().backward()
    found = layer.weight.grad.cpu()
    layer.zero_grad()
    layer.cpu()(images.cpu()).square().mean().backward()
    torch.testing.assert_close(found, layer.weight.grad, atol=1e-4, rtol=1e-3)


def test_snapshots_hold_tensors_stacks_and_history(torch, tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=4)
    for _ in range(5):
        empty(torch, MIB)
    tensor = empty(torch, 5 * MIB + 1)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())

    segments = snapshot["segments"]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
    blocks = itertools.chain.from_iterable(segment["blocks"] for segment in segments)
    (block,) = (block for block in blocks if block["address"] == tensor.data_ptr())
    assert (block["state"], block["requested_size"]) == ("active_allocated", tensor.nbytes)
    assert "empty" in [frame["name"] for frame in block["frames"]]
    history = snapshot["device_traces"][0]
    actions = [entry["action"] for entry in history]
    assert actions == ["alloc", "free_requested", "free_completed", "alloc"]
    assert history[-1]["addr"] == tensor.data_ptr()


def test_the_profiler_sees_allocations(torch):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        tensor = empty(torch, 3 * MIB)
    assert tensor.nbytes in [event.device_memory_usage for event in profile.events()]


def test_the_profilers_total_is_that_of_the_tensors(torch, tmp_path):
    import stowage

    foreign = stowage.device_pool().empty(5 * MIB)
    base, activities = torch.cuda.memory_allocated(), [torch.profiler.ProfilerActivity.CPU]
    with (
        torch.cuda.use_mem_pool(torch.cuda.MemPool()),
        torch.profiler.profile(activities=activities, profile_memory=True) as profile,
    ):
        empty(torch, 1000)
    profile.export_chrome_trace(str(tmp_path / "trace"))
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    totals = [event["args"]["Total Allocated"] for event in events if event["name"] == "[memory]"]
    assert totals == [base + 1024, base]
    del foreign


def test_a_pool_that_is_released_leaves_no_route_behind(torch):
    identity = torch.cuda.graph_pool_handle()
    for _ in range(2):
        torch._C._cuda_beginAllocateToPool(0, identity)
    for _ in range(2):
        torch._C._cuda_releasePool(0, identity)
    tensor = empty(torch, MIB)
    assert identity not in [segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()]
    del tensor


def test_a_pool_that_two_threads_use_keeps_each_ones_route(torch):
    pool, entered, left = torch.cuda.MemPool(), threading.Event(), threading.Event()

    def allocate():
        with torch.cuda.use_mem_pool(pool):
            entered.set()
            left.wait()
            return torch.empty(MIB, device="cuda")

    with ThreadPoolExecutor(1) as thread:
        with torch.cuda.use_mem_pool(pool):
            inside = thread.submit(allocate)
            entered.wait()
        outside = empty(torch, MIB)
        left.set()
    blocks = [block for segment in pool.snapshot() for block in segment["blocks"]]
    assert [b["address"] for b in blocks if b["requested_size"]] == [inside.result().data_ptr()]
    del outside


def test_raw_pointers(torch):
    base = torch.cuda.memory_allocated()
    pointer = torch.cuda.caching_allocator_alloc(MIB)
    assert torch.cuda.memory_allocated() == base + MIB
    torch.cuda.caching_allocator_delete(pointer)
    assert torch.cuda.memory_allocated() == base
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(pointer)


def test_raw_pointers_on_a_side_stream_do_not_wait_for_the_default_one(torch):
    held = torch.cuda.memory_reserved()
    torch.cuda._sleep(LONG_SLEEP)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(8):
            torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(64 * MIB))
    assert torch.cuda.memory_reserved() < held + 128 * MIB


@pytest.mark.parametrize(
    "use",
    [
        lambda torch: empty(torch, 8).untyped_storage()._share_cuda_(),
        lambda torch: torch.cuda.caching_allocator_enable(False),
        lambda torch: torch.cuda.MemPool(use_on_oom=True),
        lambda torch: torch.cuda.MemPool(no_split=True),
    ],
    ids=["ipc", "no_caching", "use_on_oom", "no_split"],
)
def test_what_is_unsupported_says_so(torch, use):
    with pytest.raises(NotImplementedError, match="Stowage does not support"):
        use(torch)
