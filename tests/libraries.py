"""Making and reading each library's arrays, without collatekit."""

import contextlib
import importlib

import numpy as np
import pytest

from collatekit._backends import Backend, backend_named
from tests import host_kernel, scopes

# "portable" is the standard route. "accelerated" builds indices and masks in the library, as on a GPU.
# "kernel" does too, and pads with the CUDA kernel's source compiled for the CPU.
# The plain routes use the compiled core, unless COLLATEKIT_NATIVE=0.
ROUTES = {
    "numpy": ["numpy", "numpy:portable"],
    "torch": ["torch", "torch:portable", "torch:accelerated"],
    "kernel": ["torch:kernel"],
    "jax": ["jax", "jax:x64"],
    "mlx": ["mlx", "mlx:portable"],
    "strict": ["strict"],
    "cuda": ["cuda"],
    "cupy": ["cupy"],
    "jax_gpu": ["jax_gpu"],
}
_MODULES = {"strict": "array_api_strict", "cuda": "torch", "jax_gpu": "jax"}
_NARROW = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
SMALL_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")  # NumPy has them from ml_dtypes
GPU_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
GPU_DTYPES += ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


def library_of(route):
    place = route.partition(":")[0]
    return _MODULES.get(place, place)


class Library:
    def __init__(self, route):
        self.route = route
        place, _, self.mode = route.partition(":")
        self.name = library_of(route)
        self.module = importlib.import_module("mlx.core" if self.name == "mlx" else self.name)
        self.device = None
        if self.name == "jax":
            self.device = self.module.devices("gpu" if place == "jax_gpu" else "cpu")[0]
        elif place == "strict":
            self.device = self.module.Device("device1")
        elif place == "cuda":  # the last GPU, since the first is the current one
            self.device = f"cuda:{self.module.cuda.device_count() - 1}"
        elif place == "cupy":
            self.device = f"cuda:{self.module.cuda.runtime.getDeviceCount() - 1}"
        self.is_gpu = place in ("cuda", "cupy")
        if self.is_gpu or place == "mlx":
            importlib.import_module("ml_dtypes")  # it gives NumPy and CuPy their bfloat16
        self.options = {"backend": self.module if place == "strict" else self.name, "device": self.device}

    def __repr__(self):
        return self.route

    @contextlib.contextmanager
    def active(self):
        with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
            if self.mode in ("portable", "accelerated"):
                patch.setattr(Backend, "tuned", False)
            if self.mode == "accelerated":
                patch.setattr(backend_named(self.name), "accelerator", True)
            if self.name == "array_api_strict":
                scopes.enforce(patch, self.module.asarray(0))
            if self.mode == "kernel":
                stack.enter_context(host_kernel.in_place_of_a_gpu())
            if self.mode == "x64":
                stack.enter_context(self._x64(True))
            yield self

    def _x64(self, enabled):
        home = self.module if hasattr(self.module, "enable_x64") else importlib.import_module("jax.experimental")
        return home.enable_x64(enabled)

    @contextlib.contextmanager
    def wide_defaults(self, wide):
        """Python numbers get 64 bits, or 32, in a library that has a setting for it."""
        with contextlib.ExitStack() as stack:
            if self.name == "jax":
                stack.enter_context(self._x64(wide))
            if self.name == "torch":
                stack.callback(self.module.set_default_dtype, self.module.get_default_dtype())
                self.module.set_default_dtype(self.module.float64 if wide else self.module.float32)
            yield

    def count(self):
        """A context that gives the `Log` of this library's simulated devices."""
        return importlib.import_module("cudasim" if self.name == "cupy" else "tests.simulators.torch_device").count()

    def dtype(self, name):
        """What data of this dtype is here. Python's numbers become `int` and `float`, which may be narrower."""
        if self.name == "mlx" and name == "complex128":
            return "complex64"
        narrow = self.name == "jax" and not self.module.config.jax_enable_x64
        return _NARROW.get(name, name) if narrow else name

    @property
    def int(self):
        return "int32" if self.name == "mlx" else self.dtype("int64")

    @property
    def float(self):
        if self.name == "torch":
            return str(self.module.get_default_dtype()).removeprefix("torch.")
        return "float32" if self.name == "mlx" else self.dtype("float64")

    @contextlib.contextmanager
    def on_device(self):
        """For a test's own arithmetic: CuPy computes on the current device."""
        is_cupy = self.name == "cupy"
        with self.module.cuda.Device(int(self.device.removeprefix("cuda:"))) if is_cupy else contextlib.nullcontext():
            yield

    def __call__(self, data, dtype=None):
        array = np.array(data, dtype)
        array = array.astype(self.dtype(array.dtype.name))
        if self.name == "torch" and array.dtype.name in SMALL_FLOATS:
            return self(array, "float32").to(getattr(self.module, array.dtype.name))
        if self.name == "torch":
            return self.module.from_numpy(array).to(self.device or "cpu")
        if self.name == "jax":
            return self.module.device_put(array, self.device)
        if self.name == "mlx":
            return self.module.array(array, getattr(self.module, array.dtype.name.replace("bool", "bool_")))
        if self.name == "array_api_strict":
            return self.module.asarray(array, device=self.device)
        with self.on_device():
            return self.module.asarray(array)

    def each(self, *samples, dtype=None):
        return [self(sample, dtype) for sample in samples]

    def host(self, array):
        """The values, after checking that the array is of this library and on its device."""
        if self.name == "torch":
            assert isinstance(array, self.module.Tensor) and str(array.device) == (self.device or "cpu")
            array, name = array.detach().cpu(), str(array.dtype).removeprefix("torch.")
            return array.float().numpy().astype(name) if name in SMALL_FLOATS else array.numpy()
        if self.name == "jax":
            assert isinstance(array, self.module.Array) and array.devices() == {self.device}
            return np.asarray(array)
        if self.name == "mlx":
            assert isinstance(array, self.module.array)
            if array.dtype == self.module.bfloat16:
                return np.array(array.astype(self.module.float32)).astype("bfloat16")
            return np.array(array)
        if self.name == "array_api_strict":
            assert array.device == self.device
            return np.from_dlpack(array)
        assert isinstance(array, self.module.ndarray)
        if self.name == "cupy":
            assert f"cuda:{array.device.id}" == self.device
            return array.get()
        return array

    def plain(self, tree):
        """The same tree with nested lists for arrays."""
        if isinstance(tree, dict):
            return {key: self.plain(value) for key, value in tree.items()}
        if isinstance(tree, list | tuple):
            return (list if isinstance(tree, list) else tuple)(map(self.plain, tree))
        return self.host(tree).tolist() if hasattr(tree, "dtype") else tree

    def dtype_of(self, array):
        return self.host(array).dtype.name
