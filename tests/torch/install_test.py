"""What needs a process of its own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def run(script, **environment):
    return python("-c", "import torch, stowage.torch\n" + textwrap.dedent(script), **environment)


def test_compiles_once_and_then_needs_no_compiler(stock_torch, tmp_path):
    script = """
        stowage.torch.install()
        stowage.torch.install()
        print(torch.cuda.get_allocator_backend(), torch.cuda.is_initialized())
    """
    for compiler in ("g++", "no-such-compiler"):
        result = run(script, XDG_CACHE_HOME=tmp_path / "a cache", CXX=compiler)
        assert result.stdout == "stowage False\n", result.stderr


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-compiler", "Install g++"), ("false", "does not compile")]
)
def test_a_compiler_fault_is_named_and_leaves_nothing(stock_torch, tmp_path, compiler, message):
    result = run("stowage.torch.install()", XDG_CACHE_HOME=tmp_path, CXX=compiler)
    assert message in result.stderr
    assert list((tmp_path / "stowage").iterdir()) == []


def test_unused_settings_are_named(stock_torch):
    settings = "expandable_segments:True,pinned_num_register_threads:2"
    result = run(
        "stowage.torch.install()",
        PYTORCH_CUDA_ALLOC_CONF=settings,
        PYTORCH_NO_CUDA_MEMORY_CACHING=1,
    )
    assert "PYTORCH_CUDA_ALLOC_CONF's expandable_segments." in result.stderr
    assert "does not use PYTORCH_NO_CUDA_MEMORY_CACHING" in result.stderr


def test_the_cuda_sanitizer_hears_of_allocations(installed_torch):
    result = run("""
        from torch.cuda import _gpu_trace
        stowage.torch.install()
        torch._C._activate_gpu_trace()
        events = []
        _gpu_trace.register_callback_for_memory_allocation(events.append)
        _gpu_trace.register_callback_for_memory_deallocation(events.append)
        address = torch.empty(8, device="cuda").data_ptr()
        assert events == [address, address]
    """)
    assert result.returncode == 0, result.stderr


def test_the_cuda_sanitizer_hears_of_a_free_before_the_address_is_reused(installed_torch):
    result = run("""
        from torch.cuda import _gpu_trace
        stowage.torch.install()
        torch._C._activate_gpu_trace()
        tensor, made = torch.empty(8, device="cuda"), []
        address = tensor.data_ptr()
        _gpu_trace.register_callback_for_memory_deallocation(
            lambda freed: made or made.append(torch.cuda.caching_allocator_alloc(32))
        )
        del tensor
        assert made[0] != address
    """)
    assert result.returncode == 0, result.stderr


def test_the_checked_mode_passes_a_sound_job_and_reports_an_overrun(installed_torch):
    result = run(
        """
        stowage.torch.install()
        torch.set_default_device("cuda")
        torch.backends.cudnn.benchmark = True
        nn = torch.nn
        model = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Flatten(2), nn.LazyLinear(64),
            nn.TransformerEncoderLayer(64, 4, 128, batch_first=True),
        )
        batch = torch.randn(7, 3, 19, 23)
        model(batch)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for count in (7, 3, 5):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(batch[:count]).float().sort().values.cumsum(0).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            batch.add_(1).record_stream(side)
        batch = torch.zeros_like(batch)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = (batch + 1) * 2
        graph.replay()
        assert loss.isfinite() and output.eq(2).all()
        del graph, output
        stowage.check_writes()
        print("sound", flush=True)

        with stowage.device_pool().scope("victim"):
            tensor = torch.zeros(1000, dtype=torch.uint8)
        wrap = torch._C._construct_storage_from_data_pointer
        wrap(tensor.data_ptr(), tensor.device, 1001).fill_(1)
        stowage.check_writes()
        """,
        STOWAGE_CHECK=1,
    )
    assert result.stdout == "sound\n", result.stderr
    assert re.search(r"(?s)StrayWriteError.*victim.*past its end", result.stderr), result.stderr


def test_too_late_says_so_and_changes_nothing(installed_torch):
    result = run("""
        kept = torch.ones(4, device="cuda")
        try:
            stowage.torch.install()
        except RuntimeError as error:
            print(error)
        print(torch.cuda.get_allocator_backend(), (kept + kept).sum().item())
    """)
    assert "too late" in result.stdout, result.stderr
    assert result.stdout.endswith("native 8.0\n")


def test_nccl_process_group_and_a_clean_exit(installed_torch):
    result = run(
        """
        import torch.distributed as dist
        stowage.torch.install()
        gpu = torch.device("cuda", 0)
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=gpu)
        values = torch.arange(1 << 20, device=gpu)
        gathered = torch.empty_like(values)
        dist.all_reduce(values, async_op=True).wait()
        dist.all_gather_into_tensor(gathered, values)
        assert gathered.sum().item() == sum(range(1 << 20))

        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).to(gpu))
        for _ in range(3):
            model(torch.ones(8, 64, device=gpu)).sum().backward()
        assert model.module.bias.grad.eq(24).all()
        dist.destroy_process_group()
        """,
        NCCL_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE=1,
    )
    assert result.returncode == 0, result.stderr


def test_the_example_fits_only_on_stowage(installed_torch):
    example = Path(__file__).parents[2] / "examples/pytorch_long_documents.py"
    assert "torch.OutOfMemoryError" in python(example).stderr
    result = python("-m", "stowage", "run", example)
    assert "completed on the stowage allocator" in result.stdout, result.stderr
