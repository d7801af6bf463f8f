"""The CUDA kernel's own source, compiled as C++ and run thread by thread. Misaligned words abort."""

import ctypes
import subprocess
import tempfile
from functools import cache

from collatekit._backends import kernel

BEFORE = """
#define __device__
#define __global__
static thread_local struct { unsigned x, y; } blockIdx, threadIdx, gridDim, blockDim;
"""
AFTER = """
extern "C" void run(void (*pad)(void*, void*), unsigned x, unsigned y, unsigned threads, void* table, void* out) {
  gridDim = {x, y};
  blockDim = {threads, 1};
  for (blockIdx.y = 0; blockIdx.y < y; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < x; ++blockIdx.x)
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) pad(table, out);
}
"""
launches = []


@cache
def library():
    checks = ["-fsanitize=alignment,signed-integer-overflow", "-fsanitize-undefined-trap-on-error"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-x", "c++", "-", "-O2", "-fno-strict-aliasing", *checks, "-shared", "-fPIC", "-o"]
        subprocess.run([*command, f"{folder}/pad.so"], input=BEFORE + kernel.source() + AFTER, text=True, check=True)
        return ctypes.CDLL(f"{folder}/pad.so")


def run(plan, table, out):
    launches.append(plan.name)
    table = table.clone()  # aligned as device memory is
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (table, out))
    library().run(getattr(library(), plan.name), *plan.grid, kernel.THREADS, *pointers)
