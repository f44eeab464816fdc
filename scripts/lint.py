#!/usr/bin/env python3
"""`./dev lint` and `./dev format`, which put the pinned tools on PATH and call this."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIBS = ROOT / ".pixi/envs/libs"
CUDA_INCLUDE = LIBS / "targets/x86_64-linux/include"
PYTHON_INCLUDE = ROOT / ".pixi/envs/lint/include/python3.12"
INCLUDE = ROOT / ".cache/include"  # Holds a link "stowage" to the checkout.
TIDY_PASSES = ROOT / ".cache/clang-tidy"  # One empty file for each set of inputs that passed.

PROJECT_INCLUDE = re.compile(r'^#include "stowage/(.+)"', re.MULTILINE)
PYTHON_TEST = re.compile(r".*_test\.py|test_.*\.py|conftest\.py")


def list_files(paths: list[Path]) -> list[Path]:
    """Expands each folder to the files under it, leaving out links and what tools generate."""
    generated = {ROOT / name for name in [".git", *(ROOT / ".bazelignore").read_text().split()]}
    files, unread = set(), [path.resolve() for path in paths]
    while unread:
        path = unread.pop()
        if path.is_file():
            files.add(path)
        elif path.is_dir():
            unread += [e for e in path.iterdir() if not e.is_symlink() and e not in generated]
    return sorted(files)


def is_cpp(file: Path) -> bool:
    return file.suffix in {".c", ".cc", ".cu", ".h"}


def is_starlark(file: Path) -> bool:
    return file.suffix in {".bazel", ".bzl", ".BUILD"} or file.stem in {"BUILD", "WORKSPACE"}


def is_shell(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix == ".sh" or bool(re.match(rb"#!.*\b(ba)?sh\b", stream.readline(80)))


def run(command: list[str], files: list[Path], flags: tuple[str, ...] = ()) -> bool:
    """Runs a tool on the files, if there are any, and shows its output if it fails."""
    if not files:
        return True
    result = subprocess.run(
        [*command, *files, *flags], cwd=ROOT, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(f"{result.stdout}{result.stderr}{command[0]} failed", flush=True)
    return result.returncode == 0


def with_included_headers(file: Path) -> set[Path]:
    """Returns the file and every header of the project that it reaches."""
    reached, unread = {file}, [file]
    while unread:
        for name in PROJECT_INCLUDE.findall(unread.pop().read_text()):
            header = ROOT / name
            if header not in reached and header.is_file():
                reached.add(header)
                unread.append(header)
    return reached


def tidy_flags(file: Path) -> tuple[str, ...]:
    language = ["-std=c11"] if file.suffix == ".c" else ["-xc++", "-std=c++20"]
    libraries = [LIBS / "include", CUDA_INCLUDE, CUDA_INCLUDE / "cccl", PYTHON_INCLUDE]
    if file.is_relative_to(ROOT / "integrations/torch"):
        fetch = [f"{ROOT}/scripts/torch_headers", "2.11.0"]
        libraries.insert(0, Path(subprocess.check_output(fetch, text=True).strip()))
    # The target selects the system's standard library, which is the one g++ builds with.
    return (
        "--target=x86_64-linux-gnu",
        *language,
        f"-I{INCLUDE}",
        f"-I{ROOT}/packaging",  # <stowage.h>, as it is installed.
        *(f"-isystem{library}" for library in libraries),
    )


def tidy_file(file: Path) -> bool:
    """Runs clang-tidy, unless it has already passed on the very same inputs."""
    flags = tidy_flags(file)
    digest = hashlib.sha256(repr((file, flags)).encode())
    for source in [ROOT / ".clang-tidy", ROOT / "pixi.toml", *sorted(with_included_headers(file))]:
        digest.update(source.read_bytes())
    record = TIDY_PASSES / digest.hexdigest()
    if not record.exists() and run(["clang-tidy", "--quiet"], [file], ("--", *flags)):
        record.touch()
    return record.exists()


def tidy(files: list[Path]) -> bool:
    """Checks each source file, and each header that none of them includes."""
    for folder in (INCLUDE, TIDY_PASSES):
        folder.mkdir(parents=True, exist_ok=True)
    if not (INCLUDE / "stowage").is_symlink():
        (INCLUDE / "stowage").symlink_to("../..")
    sources = [file for file in files if file.suffix in {".c", ".cc"}]
    covered = {reached for source in sources for reached in with_included_headers(source)}
    headers = [file for file in files if file.suffix == ".h" and file not in covered]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(tidy_file, sources + headers)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev")
    parser.add_argument("action", choices=["lint", "format"])
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], metavar="FILE")
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not path.exists():
            parser.error(f"no such file: {path}")

    files = list_files(arguments.paths)
    cpp = [file for file in files if is_cpp(file)]
    starlark = [file for file in files if is_starlark(file)]
    shell = [file for file in files if is_shell(file)]
    python = [file for file in files if file.suffix in {".py", ".pyi"}]

    if arguments.action == "format":
        results = [
            run(["clang-format", "-i"], cpp),
            run(["buildifier", "-lint=fix"], starlark),
            run(["ruff", "check", "--select=I", "--fix"], python),
            run(["ruff", "format"], python),
        ]
    else:
        results = [
            run(["clang-format", "--dry-run", "--Werror"], cpp),
            run(["buildifier", "-mode=check", "-lint=warn"], starlark),
            run(["shellcheck", "--external-sources"], shell),
            run(["ruff", "format", "--diff"], python),
            run(["ruff", "check"], python),
            run(["mypy"], [file for file in python if not PYTHON_TEST.fullmatch(file.name)]),
            tidy(cpp),
        ]
    count = len(cpp + starlark + shell + python)
    print(f"{arguments.action}: {count} files, {'clean' if all(results) else 'FAILED'}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
