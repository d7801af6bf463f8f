"""The padding kernel for CUDA tensors, compiled and launched by NVIDIA's cuda.core."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from . import kernel
from .layout import Layout
from .standard import Array, Backend


def compile_for(architecture: str) -> Any:
    from cuda.core import Program, ProgramOptions

    return Program(kernel.source(), "c++", ProgramOptions(arch=f"sm_{architecture}")).compile("cubin")


@cache
def launcher(device: Any) -> Any:
    """What launches the kernel on this device, or None where there is no compiler."""
    if device.type != "cuda" or torch.version.cuda is None:
        return None
    try:
        from cuda.core import Device, LaunchConfig, launch

        gpu = Device(device.index)
        code = compile_for(gpu.arch)
    except (ImportError, RuntimeError):  # the second is for a missing NVRTC
        return None
    function = cache(code.get_kernel)

    def run(plan: kernel.Launch, table: Array, out: Array) -> None:
        with torch.cuda.device(device):
            gpu.set_current()
            stream = gpu.create_stream(torch.cuda.current_stream())
            config = LaunchConfig(grid=plan.grid, block=kernel.THREADS)
            launch(stream, config, function(plan.name), np.uint64(table.data_ptr()), np.uint64(out.data_ptr()))

    return run


def pad(backend: Backend, parts: Sequence[Array], layout: Layout, flat: bool) -> Array | None:
    """The padded block, or None where the kernel cannot serve. If `flat`, the one part holds all samples.

    Like torch's own operations it runs on the current stream, whose order keeps freed inputs from reuse.
    """
    run, first = launcher(backend.device), parts[0]
    if run is None or 0 in layout.block or any([part.is_conj() or part.is_neg() for part in parts]):
        return None
    fill = torch.frombuffer(bytearray(layout.fill.tobytes()), dtype=torch.uint8)
    if layout.fill.itemsize != first.itemsize:  # NumPy holds a small float as float32
        fill = fill.view(torch.float32).to(first.dtype).view(torch.uint8)
    strides = None
    if not all([part.is_contiguous() for part in parts]):
        strides = np.array([part.stride() for part in parts]) * first.itemsize
    starts = kernel.addresses_in(first.data_ptr(), layout, first.itemsize) if flat else [p.data_ptr() for p in parts]
    plan = kernel.plan(layout, fill.numpy().tobytes(), starts, strides)
    out = first.new_empty(layout.block)
    run(plan, backend.from_host(plan.table), out)
    return out
