"""The checked mode finds a CuPy kernel's write past the end of its array."""

import os

import cupy
import stowage.cupy

os.environ["STOWAGE_CHECK"] = "1"  # Before the first allocation; or set it in the shell.
stowage.cupy.install()
source = 'extern "C" __global__ void fill(int* values) { values[threadIdx.x] = 1; }'
with stowage.device_pool().scope("scores"):
    values = cupy.zeros(100, "int32")
cupy.RawKernel(source, "fill")((1,), (101,), (values,))

try:
    stowage.check_writes()
except stowage.StrayWriteError as error:
    print(error)
else:
    raise SystemExit("the overrun was not found")
