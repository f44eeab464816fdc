"""What libstowage.so shows to the dynamic linker."""

import os
import re
import subprocess
import sys
from pathlib import Path

LIBRARY = str(Path("integrations/c/libstowage.so").resolve())
HEADER = Path("integrations/c/stowage.h")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_it_exports_the_headers_functions_and_nothing_else():
    declared = set(re.findall(r"\b(stowage_\w+)\(", HEADER.read_text()))
    exported = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).split()
    assert "stowage_malloc" in declared
    assert set(exported) == declared


def test_it_needs_neither_abseil_nor_cuda_and_is_never_unloaded():
    dynamic = output_of("readelf", "--dynamic", LIBRARY)
    assert not re.search(r"NEEDED.*(absl|cuda)", dynamic)
    assert "NODELETE" in dynamic


def test_it_looks_for_the_driver_only_when_a_call_needs_it():
    def looks_for_the_driver(statement):
        program = f"import ctypes; library = ctypes.CDLL({LIBRARY!r}); {statement}"
        linker_log = subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | {"LD_DEBUG": "libs"},
            check=True,
            capture_output=True,
            text=True,
        ).stderr
        return "libcuda.so" in linker_log

    assert not looks_for_the_driver("library.stowage_empty_cache()")
    assert looks_for_the_driver("library.stowage_device_count(ctypes.byref(ctypes.c_int()))")
