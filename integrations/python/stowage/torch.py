"""Puts PyTorch's CUDA tensors on Stowage. docs/pytorch.md is the guide."""

import ctypes
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
import warnings
from pathlib import Path

import torch

from ._library import include_dir, library_path

_OLDEST_TORCH = "2.11"
_TORCH = Path(torch.__file__).parent
_SOURCE_ROOT = Path(__file__).parent / "src"
_SOURCES = _SOURCE_ROOT / "stowage/integrations/torch"
_TOO_LATE = (
    "stowage.torch.install() came too late: PyTorch has already started CUDA on its own allocator. "
    "Call it before the first CUDA tensor, stream or torch.cuda.init(), or start the script with "
    "`python -m stowage run`."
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
    if torch.cuda.get_allocator_backend() == "stowage":
        return
    if torch.cuda.is_initialized():
        raise RuntimeError(_TOO_LATE)
    adapter = ctypes.CDLL(str(_compiled_adapter()))
    adapter.stowage_torch_install.restype = ctypes.c_bool
    if not adapter.stowage_torch_install():
        raise RuntimeError(_TOO_LATE)
    _warn_of_unused_settings()


def _warn_of_unused_settings() -> None:
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        keys = re.findall(r"([a-z]\w*)\s*:", os.environ.get(variable, ""))
        # Pinned memory stays with PyTorch.
        if unused := [key for key in keys if not key.startswith("pinned_")]:
            warnings.warn(f"Stowage does not use {variable}'s {', '.join(unused)}.", stacklevel=3)


def _compiled_adapter() -> Path:
    """The adapter for this PyTorch and this Stowage, from the cache if it is there."""
    flags = [
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
    ]
    digest = hashlib.sha256(
        repr((flags, str(torch.__version__), torch.version.git_version)).encode()
    )
    for source in (include_dir() / "stowage/integrations/c/stowage.h", *sorted(_SOURCES.iterdir())):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stowage"
    adapter = cache / f"torch-{digest.hexdigest()[:16]}.so"
    if adapter.exists():
        return adapter

    try:
        cache.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cache)
    except OSError as error:
        raise RuntimeError(
            f"Stowage cannot keep its PyTorch adapter in {cache} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that can be written."
        ) from error
    with scratch:
        built = Path(scratch.name) / adapter.name
        _compile(_SOURCES / "allocator.cc", flags, built)
        # In one step, since other ranks may be compiling or loading the same file.
        built.replace(adapter)
    return adapter


def _compile(source: Path, flags: list[str], output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    # The process has loaded these libraries, so the adapter needs no path to them.
    libraries = [f"-L{_TORCH / 'lib'}", "-lc10_cuda", "-lc10", str(library_path())]
    includes = [f"-I{include_dir()}", f"-I{_SOURCE_ROOT}"]
    includes += [f"-isystem{folder}" for folder in (_TORCH / "include", *_cuda_includes())]
    command = [*compiler, *flags, *includes, str(source), *libraries]
    try:
        result = subprocess.run(
            [*command, "-o", output], capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise RuntimeError(
            f"Stowage compiles its PyTorch adapter once, and cannot run {compiler[0]} "
            f"({error.strerror}). Install g++, or set CXX to a C++20 compiler."
        ) from error
    if result.returncode != 0:
        raise RuntimeError(
            f"Stowage's adapter does not compile against PyTorch {torch.__version__}. It needs a "
            "C++20 compiler, and CUDA's headers from PyTorch's wheels or under CUDA_HOME.\n"
            f"{shlex.join(command)}\n{result.stderr}"
        )


def _cuda_includes() -> list[Path]:
    """PyTorch's own CUDA headers first. They lack crt/, which a toolkit or Triton has."""
    packages = _TORCH.parent
    return [
        packages / f"nvidia/cu{str(torch.version.cuda).split('.')[0]}/include",
        packages / "nvidia/cuda_runtime/include",
        Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "include",
        packages / "triton/backends/nvidia/include",
    ]
