"""The `stowage` command: `run` is here, and the other subcommands are the C++ tool's."""

import os
import re
import subprocess
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent

_RUN_USAGE = """\
usage: stowage run SCRIPT [ARGS...]
       stowage run -m MODULE [ARGS...]

Runs Python with PyTorch and CuPy on Stowage, each from the moment that it is imported. Python
processes that the program starts do the same."""


# Letters that stand alone, then perhaps one that takes a value.
_OPTION_WORD = re.compile(r"-(?=.)([^-cmWX]*)(?:([cmWX])(.*))?", re.DOTALL)


def _python_options(command_line: list[str]) -> list[str]:
    """The options before the program, set apart: `-uWerror -Em x` has `-u -W error -E`."""
    options: list[str] = []
    words = iter(command_line)
    for word in words:
        if word == "--check-hash-based-pycs":
            options += [word, next(words, "")]
            continue
        if not (match := _OPTION_WORD.fullmatch(word)):
            break
        letters, with_value, value = match.groups()
        options += [f"-{letter}" for letter in letters]
        if with_value in ("c", "m"):
            break
        if with_value:
            options += [f"-{with_value}", value or next(words, "")]
    return options


def _run(arguments: list[str]) -> int:
    if not arguments:
        print(_RUN_USAGE, file=sys.stderr)
        return 2
    if arguments[0] in ("-h", "--help"):
        print(_RUN_USAGE)
        return 0
    options = _python_options(sys.orig_argv[1:])
    if {"-E", "-I", "-S"} & {*options, *_python_options(arguments)}:
        print("stowage: `run` works through PYTHONPATH, so not with -E, -I or -S", file=sys.stderr)
        return 2
    search = [str(_PACKAGE / "_startup"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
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
