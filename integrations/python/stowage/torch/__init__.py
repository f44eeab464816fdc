"""Puts PyTorch's CUDA tensors on Stowage. docs/pytorch.md is the guide."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator

import torch

from .._sleep import SleepGroup
from . import _sharing
from ._adapter import adapter

__all__ = ["allocate_in", "allocate_shareable", "install"]

_OLDEST_TORCH = "2.11"
_TOO_LATE = (
    "stowage.torch.install() came too late: PyTorch has already started CUDA on its own allocator. "
    "Call it before the first CUDA tensor, stream or torch.cuda.init(), or start the script with "
    "`python -m stowage run`. A spawned process starts CUDA as it receives a CUDA tensor, so there "
    "call it at the top of the main module."
)


def install() -> None:
    """Replaces PyTorch's caching allocator for the rest of the process. A second call is harmless.

    The first call for a PyTorch build compiles the adapter, which takes some seconds.

    Raises:
        RuntimeError: CUDA has already been started, this PyTorch is too old or has no CUDA, or the
            adapter cannot be compiled. PyTorch then keeps its own allocator.
    """
    if torch.version.cuda is None:
        raise RuntimeError(f"PyTorch {torch.__version__} was built without CUDA.")
    if torch.__version__ < f"{_OLDEST_TORCH}.0.dev0":
        raise RuntimeError(
            f"Stowage needs PyTorch {_OLDEST_TORCH} or later, and this is {torch.__version__}."
        )
    if _is_installed():
        return
    if torch.cuda.is_initialized() or not adapter().stowage_torch_install():
        raise RuntimeError(_TOO_LATE)
    _sharing.install()
    _warn_of_unused_settings()


@contextlib.contextmanager
def allocate_in(group: SleepGroup) -> Iterator[None]:
    """For `with`: the tensors that this thread makes on the group's device join the group.

    So does the memory of a CUDA graph or a MemPool that is begun in the block.
    """
    _require_installed()
    with _entered(adapter().stowage_torch_enter_group, group.device, None):
        _allocate_shared_state(group.device)
    with _entered(adapter().stowage_torch_enter_group, group.device, group):
        yield


@contextlib.contextmanager
def allocate_shareable() -> Iterator[None]:
    """For `with`: this thread's new tensors can go to another process without being moved."""
    _require_installed()
    with _entered(adapter().stowage_torch_enter_shareable):
        yield


@contextlib.contextmanager
def _entered(enter: Callable[..., None], *arguments: object) -> Iterator[None]:
    enter(*arguments)
    try:
        yield
    finally:
        adapter().stowage_torch_leave()


def _is_installed() -> bool:
    return torch.cuda.get_allocator_backend() == "stowage"


def _require_installed() -> None:
    if not _is_installed():
        raise RuntimeError("PyTorch is not on Stowage: call stowage.torch.install() first.")


def _allocate_shared_state(device: int) -> None:
    """PyTorch allocates these at first use and for every model, so they must not sleep with one."""
    with torch.cuda.device(device), torch.no_grad():
        if torch.cuda.is_current_stream_capturing():
            return
        capture = torch.cuda.graph(_keeper_of_generator_state(device)).capture_stream
        for stream in (torch.cuda.current_stream(), capture):
            if stream.device_index == device:
                with torch.cuda.stream(stream):  # cuBLAS and cuBLASLt have workspaces by stream.
                    square = torch.zeros(16, 16, dtype=torch.float32, device="cuda")
                    torch.addmm(square[0], square @ square, square)


@functools.cache
def _keeper_of_generator_state(device: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(torch.cuda.default_generators[device])
    return graph


def _warn_of_unused_settings() -> None:
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        keys = re.findall(r"([a-z]\w*)\s*:", os.environ.get(variable, ""))
        # Pinned memory stays with PyTorch.
        if unused := [key for key in keys if not key.startswith("pinned_")]:
            warnings.warn(f"Stowage does not use {variable}'s {', '.join(unused)}.", stacklevel=3)
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        advice = "set STOWAGE_CHECK=1 to find stray writes"
        warnings.warn(
            f"Stowage does not use PYTORCH_NO_CUDA_MEMORY_CACHING: {advice}.", stacklevel=3
        )
