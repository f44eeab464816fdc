"""Builds the peers' plug-ins (peers/peer.h) against the packages that this machine has.

`compare_peers.py FOLDER WHEELS` builds them all ahead of their use. A folder keeps each plug-in
until the peers' sources change.
"""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "peers"


class UnavailableError(Exception):
    """A peer's package or the compiler is not installed, so the peer is left out."""


@dataclass(frozen=True)
class PlugIn:
    library: Path
    version: str


def unpack_wheels(wheels: Path, folder: Path) -> None:
    """Makes the wheels count as installed, for a machine without a network."""
    site = folder / "site"
    for wheel in sorted(wheels.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    sys.path.insert(0, str(site))


def _package(name: str, distribution: str) -> Path:
    """Finds a package's folder without importing it."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise UnavailableError(f"{distribution} is not installed for {sys.executable}")
    return Path(spec.origin).parent


def _compile(name: str, folder: Path, flags: list[str], libraries: list[Path]) -> Path:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")
    if nvcc is None:
        raise UnavailableError("nvcc is not on PATH or under CUDA_HOME")
    output = folder / f"{name}.so"
    changed = max(source.stat().st_mtime for source in SOURCES.iterdir())
    if output.exists() and output.stat().st_mtime > changed:
        return output
    folder.mkdir(parents=True, exist_ok=True)
    command = [nvcc, "-std=c++20", "-O3", "-DNDEBUG", "-shared", "-Xcompiler=-fPIC"]
    command += [*flags, str(SOURCES / f"{name}.cu"), "-o", str(output)]
    # An old-style rpath also serves the libraries' own dependencies.
    command += ["-Xlinker=--disable-new-dtags"]
    for library in libraries:
        command += [f"-L{library.parent}", f"-l{library.stem.removeprefix('lib')}"]
        command += [f"-Xlinker=-rpath={library.parent}"]
    subprocess.run(command, check=True, capture_output=True, text=True)
    return output


def build_torch(folder: Path) -> PlugIn:
    torch = _package("torch", "torch")
    libraries = [torch / "lib/libc10_cuda.so", torch / "lib/libc10.so"]
    if not libraries[0].exists():
        raise UnavailableError("the installed PyTorch was built without CUDA")
    # Host code alone, on the CUDA runtime that PyTorch brings.
    flags = [f"-I{torch}/include", "-x", "c++", "--cudart=none"]
    # As PyTorch's own build has it, or its headers deny expandable segments.
    flags.append("-DPYTORCH_C10_DRIVER_API_SUPPORTED")
    library = _compile("torch_peer", folder, flags, libraries)
    return PlugIn(library, f"PyTorch {importlib.metadata.version('torch')}")


def build_torch_pinned(folder: Path) -> Path:
    torch = _package("torch", "torch")
    libraries = [torch / f"lib/lib{name}.so" for name in ("torch_cuda", "torch_cpu", "c10")]
    if not libraries[0].exists():
        raise UnavailableError("the installed PyTorch was built without CUDA")
    # libtorch_cuda installs the cache as it loads, though no symbol of it is used.
    flags = [f"-I{torch}/include", "-x", "c++", "--cudart=none", "-Xlinker=--no-as-needed"]
    return _compile("torch_pinned_peer", folder, flags, libraries)


def build_rmm(folder: Path) -> PlugIn:
    rmm = _package("librmm", "librmm-cu13 (see peers/requirements.txt)")
    logger = _package("rapids_logger", "rapids-logger")
    flags = [f"-I{rmm}/include", f"-I{rmm}/include/rapids", f"-I{logger}/include"]
    flags += ["-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE"]
    flags += ["-DRMM_LOG_ACTIVE_LEVEL=RAPIDS_LOGGER_LOG_LEVEL_OFF", "-DNVTX_DISABLE"]
    libraries = [rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so"]
    library = _compile("rmm_peer", folder, flags, libraries)
    return PlugIn(library, f"RMM {(rmm / 'VERSION').read_text().strip()}")


BUILDERS = {"torch": build_torch, "rmm": build_rmm}


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).absolute()
    unpack_wheels(Path(sys.argv[2]), folder)
    builders: list[Callable[[Path], object]] = [*BUILDERS.values(), build_torch_pinned]
    with ThreadPoolExecutor() as background:
        for build in [background.submit(builder, folder) for builder in builders]:
            print(build.exception() or build.result())  # Its user reports a failure in full.


if __name__ == "__main__":
    main()
