"""The CUDA kernel's own source, compiled as C++ and run thread by thread. Misaligned words abort."""

import contextlib
import ctypes
import subprocess
import tempfile
from functools import cache

import pytest

from collatekit import _native
from collatekit._backends import backend_named, kernel

BEFORE = """
#define __device__
#define __global__
static thread_local struct { unsigned x; } blockIdx, threadIdx, blockDim;
"""
AFTER = """
extern "C" void run(void (*pad)(void*, void*, void*), unsigned blocks, unsigned threads, void* a, void* b, void* c) {
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) pad(a, b, c);
}

// torch's DLPack exchange API, but with every tensor said to lie on a GPU. See _native/tensors.c.
struct View { void* data; int device_type, device_id; };
static struct Exchange { unsigned major, minor; void* other[4]; int (*view)(void*, View*); } real, disguised;
extern "C" void* disguise(Exchange* exchange) {
  real = disguised = *exchange;
  disguised.view = [](void* tensor, View* view) {
    int failed = real.view(tensor, view);
    view->device_type = 2, view->device_id = 0;
    return failed;
  };
  return &disguised;
}
"""
CAPSULE = b"dlpack_exchange_api"
launches = []


@cache
def library():
    checks = ["-fsanitize=alignment,signed-integer-overflow", "-fsanitize-undefined-trap-on-error"]
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "g++",
            "-x",
            "c++",
            "-",
            f"-std={kernel.STANDARD}",
            "-O2",
            "-fno-strict-aliasing",
            *checks,
            "-shared",
            "-fPIC",
            "-o",
        ]
        subprocess.run([*command, f"{folder}/pad.so"], input=BEFORE + kernel.source() + AFTER, text=True, check=True)
        return ctypes.CDLL(f"{folder}/pad.so")


def run(plan, table, values, mask):
    launches.append(plan)
    library().run(
        getattr(library(), plan.name), plan.blocks, kernel.THREADS, *map(ctypes.c_void_p, (table, values, mask))
    )


def _disguised(capsule):
    pointer, pair = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
    unwrap = ctypes.PYFUNCTYPE(pointer, *pair)(("PyCapsule_GetPointer", ctypes.pythonapi))
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)(("PyCapsule_New", ctypes.pythonapi))
    disguise = ctypes.CFUNCTYPE(pointer, pointer)(("disguise", library()))
    return wrap(disguise(unwrap(capsule, CAPSULE)), CAPSULE, None)


@contextlib.contextmanager
def in_place_of_a_gpu(launch=run):
    """CPU tensors take the way of CUDA tensors with the kernel on, in Python and in the core."""
    import torch

    from collatekit._backends.torch_modes import runs_eagerly

    def read_through(api):
        if _native.core:
            _native.core.use_torch(torch.Tensor, torch.nn.Parameter, api, runs_eagerly, torch.is_grad_enabled)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend_named("torch"), "accelerator", True)
        patch.setattr(kernel, "ENABLED", True)
        patch.setattr("collatekit._backends.torch_kernel.launcher", lambda device: launch)
        read_through(_disguised(torch.Tensor.__dlpack_c_exchange_api__))
        try:
            yield
        finally:
            read_through(torch.Tensor.__dlpack_c_exchange_api__)


def simulate_cuda():
    """Install torch's simulated devices, and launch the kernel there as C++."""
    from collatekit._backends import torch_kernel
    from tests.simulators import torch_device

    def launch(plan, *addresses):
        torch_device.finish_uploads()
        torch_device.note("launch", 0, plan.name)
        run(plan, *addresses)

    torch_device.install()
    torch_kernel._cuda_launcher = lambda device: launch
