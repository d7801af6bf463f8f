"""The padding kernel for CUDA tensors, compiled and launched by NVIDIA's cuda.core."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from .. import _native
from .._base.offsets import Shape
from . import kernel
from .layout import Layout
from .standard import Array, Backend, Written


def compile_for(architecture: str) -> Any:
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(arch=f"sm_{architecture}", std=kernel.STANDARD)
    return Program(kernel.source(), "c++", options).compile("cubin")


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

    def run(plan: kernel.Launch, *addresses: int) -> None:
        with torch.cuda.device(device):
            gpu.set_current()
            stream = gpu.create_stream(torch.cuda.current_stream())
            config = LaunchConfig(grid=plan.blocks, block=kernel.THREADS)
            launch(stream, config, function(plan.name), *addresses)  # it passes a Python int as a pointer

    return run


def _headers(parts: Sequence[Array]) -> tuple[list[int], list[Shape]] | None:
    """Each tensor's address, and its strides in bytes unless all are contiguous. None if one is lazily negated."""
    itemsize, ndim = parts[0].itemsize, parts[0].ndim
    table = _native.core and _native.core.read(parts, sys.maxsize, False, True)
    if table is not None:
        starts, shapes, strides = np.split(table.headers()[:, 1:], [1, 1 + ndim], axis=1)
        dense = itemsize * np.cumprod(shapes[:, ::-1], axis=1)[:, ::-1] // np.maximum(shapes, 1)
        contiguous = ((strides == dense) | (shapes == 1) | (dense == 0)).all()
        return starts.ravel().tolist(), [] if contiguous else strides.tolist()
    if any([part.is_neg() or part.is_conj() for part in parts]):
        return None
    addresses = [part.data_ptr() for part in parts]
    if all([part.is_contiguous() for part in parts]):
        return addresses, []
    return addresses, [tuple([step * itemsize for step in part.stride()]) for part in parts]


def pad(backend: Backend, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
    """`Backend.pad_at_once`, for plain tensors.

    Like torch's own operations it runs on the current stream, whose order keeps freed inputs from reuse.
    """
    run, first = launcher(backend.device), parts[0]
    if run is None or 0 in layout.block or (headers := _headers(parts)) is None:
        return None
    addresses, strides = headers
    fill, itemsize = layout.fill.tobytes(), first.itemsize
    if len(fill) != itemsize:  # NumPy holds a small float as float32
        fill = torch.from_numpy(layout.fill.reshape(1)).to(first.dtype).view(torch.uint8).numpy().tobytes()
    starts = kernel.addresses_in(addresses[0], layout, itemsize) if flat else addresses
    plan = kernel.plan(layout, fill, starts, strides, masked)
    table, values = backend.from_host(plan.table), first.new_empty(layout.block)
    mask = first.new_empty(plan.mask, dtype=torch.bool) if plan.mask else None
    run(plan, table.data_ptr(), values.data_ptr(), 0 if mask is None else mask.data_ptr())
    return Written(values, mask, table[plan.lengths])
