"""The `stowage` command: `run` is here, and the other subcommands are the C++ tool's."""

import os
import subprocess
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent

_RUN_USAGE = """\
usage: stowage run SCRIPT [ARGS...]
       stowage run -m MODULE [ARGS...]

Runs Python with PyTorch and CuPy on Stowage, each from the moment that it is imported. Python
processes that the program starts do the same."""


def _run(arguments: list[str]) -> int:
    if not arguments:
        print(_RUN_USAGE, file=sys.stderr)
        return 2
    if arguments[0] in ("-h", "--help"):
        print(_RUN_USAGE)
        return 0
    if sys.flags.ignore_environment or sys.flags.no_site or arguments[0] in ("-E", "-I", "-S"):
        print("stowage: `run` works through PYTHONPATH, so not with -E, -I or -S", file=sys.stderr)
        return 2
    search = [str(_PACKAGE / "_startup"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    options = [word for word in sys.orig_argv[1 : -len(sys.argv)] if word != "-m"]
    os.execv(sys.executable, [sys.executable, *options, *arguments])


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:
        return _run(arguments[1:])
    tool = [str(_PACKAGE / "bin/stowage"), *arguments]
    if arguments not in ([], ["-h"], ["--help"]):
        os.execv(tool[0], tool)
    status = subprocess.call(tool)
    print(f"\n{_RUN_USAGE}", file=sys.stdout if status == 0 else sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
