"""The C++ adapter: compiled against this PyTorch, cached, and loaded."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from ctypes import c_bool, c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path

import torch

from .._library import include_dir, library_path

_TORCH = Path(torch.__file__).parent
_SOURCE_ROOT = Path(__file__).parents[1] / "src"
_SOURCES = _SOURCE_ROOT / "stowage/integrations/torch"


class Shareable(ctypes.Structure):
    """The struct of this name in allocator.cc."""

    _fields_ = (
        ("share_id", c_uint64),
        ("size", c_uint64),
        ("failure", c_char_p),
        ("out_of_memory", c_bool),
    )


# The result and the parameters of each function in allocator.cc.
_FUNCTIONS = {
    "stowage_torch_install": (c_bool, []),
    "stowage_torch_enter_group": (None, [c_int, c_void_p]),
    "stowage_torch_enter_shareable": (None, []),
    "stowage_torch_leave": (None, []),
    "stowage_torch_make_shareable": (Shareable, [c_void_p]),
}


@functools.cache
def adapter() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_compiled_adapter()))
    for name, signature in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = signature
    return library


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
