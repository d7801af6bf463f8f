"""The padding kernel for CUDA tensors, compiled and launched by NVIDIA's cuda.core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._base.offsets import Ints, Shape
from . import kernel
from .layout import Layout
from .standard import Array, Backend, Written


def compile_for(architecture: str) -> Any:
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(arch=f"sm_{architecture}", std=kernel.STANDARD)
    return Program(kernel.source(), "c++", options).compile("cubin")


def launcher(device: Any) -> Callable[..., None] | None:
    """Return a function that launches the kernel on this device, or None if it cannot run there."""
    return _cuda_launcher(device) if device.type == "cuda" else None


@kernel.loaded_once
def _cuda_launcher(device: Any) -> Callable[..., None]:
    try:
        from cuda.core import Device, LaunchConfig, Stream, launch
    except ImportError as error:
        raise ImportError(f"install cuda-core[cu12] or cuda-core[cu13], 0.5 or later ({error})") from error

    gpu = Device(device.index)
    with torch.cuda.device(device):
        gpu.set_current()
        code = compile_for(gpu.arch)
        functions = {f"pad{word}": code.get_kernel(f"pad{word}") for word in kernel.WORDS}

    def run(plan: kernel.Launch, *addresses: int) -> None:
        with torch.cuda.device(device):
            gpu.set_current()
            stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
            config = LaunchConfig(grid=plan.blocks, block=kernel.THREADS)
            launch(stream, config, functions[plan.name], *addresses)  # it passes a Python int as a pointer

    return run


def _launched(backend: Backend, plan: kernel.Launch, block: Shape, dtype: Any) -> tuple[Array, Array, Array]:
    """Launch the kernel, and return the values, the mask and the uploaded table.

    Like torch's own operations it runs on the current stream, whose order keeps freed inputs from reuse.
    """
    run, table = launcher(backend.device), backend.from_host(plan.table)
    assert run is not None
    values = table.new_empty(size=block, dtype=dtype)
    mask, mask_address = None, 0
    if plan.mask:
        mask = table.new_empty(size=plan.mask, dtype=torch.bool)
        mask_address = mask.data_ptr()
    run(plan, table.data_ptr(), values.data_ptr(), mask_address)
    return values, mask, table


def for_writer(backend: Backend, dtypes: dict[str, str], axes: Shape, by_axis: bool) -> Callable[..., Any] | None:
    """Return the function by which the core launches the kernel for a field, or None if it cannot run here."""
    if launcher(backend.device) is None:
        return None
    dtype, mask_dtype = getattr(torch, dtypes["values"]), getattr(torch, dtypes.get("mask", "bool"))
    masked, counted = "mask" in dtypes, "lengths" in dtypes

    def launch(planned: tuple[int, int, Ints], block: Shape) -> tuple[Array, Array, Array]:
        plan = kernel.launch_of(planned, block, axes, masked)
        values, mask, table = _launched(backend, plan, block, dtype)
        if mask_dtype is not torch.bool:
            mask = mask.to(mask_dtype)
        if not counted:
            return values, mask, None
        lengths = table[plan.lengths].view(-1, len(axes)) if by_axis else table[plan.lengths]
        return values, mask, lengths.detach()  # a view would refuse detach_()

    return launch


def pad(backend: Backend, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
    """Pad plain tensors in one launch, or return None if the kernel does not support them."""
    if launcher(backend.device) is None or any([part.is_neg() or part.is_conj() for part in parts]):
        return None
    first, fill = parts[0], layout.fill.tobytes()
    itemsize, strides = first.itemsize, []
    if len(fill) != itemsize:  # NumPy holds a small float as float32
        fill = torch.from_numpy(layout.fill.reshape(1)).to(first.dtype).view(torch.uint8).numpy().tobytes()
    if not all([part.is_contiguous() for part in parts]):
        strides = [tuple([step * itemsize for step in part.stride()]) for part in parts]
    plan = kernel.plan(layout, fill, [part.data_ptr() for part in parts], strides, masked, flat)
    if plan is None:
        return None
    values, mask, table = _launched(backend, plan, layout.block, first.dtype)
    return Written(values, mask, table[plan.lengths])
