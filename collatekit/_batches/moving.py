"""`move`: converting a batch's arrays to another library, device or float dtype."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, Array, Backend, BackendName, is_array, library_of, normalize_destination, place_of
from .._backends.torch_compile import uncompiled
from .._base.dtypes import TWIN_TYPES, info, name_of
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, locate
from .._base.memo import Memo, plain_key
from .._columns.casts import first_misfit
from .._columns.destination import Destination
from .._tree import kind_of, openable_container, rebuild, refusal_of

_SCALARS = {str, int, float, bool, type(None)}


@uncompiled
def move(batch: Any, *, backend: BackendName | None = None, device: Any = None, float_dtype: Any = None) -> Any:
    """Return the batch with every array on another library or device. An array that need not change may be shared.

    Conversions are checked as a collator's are. Integers keep their dtype, and a `TimeMajor`'s `batch_sizes` stay on
    the CPU.

    Args:
        batch: Arrays in any containers. Other values stay as they are.
        backend: As in `Collator`. By default each array stays in its library.
        device: As in `Collator`. NumPy's arrays follow the batch's first other array to it.
        float_dtype: The dtype for all floats.

    Examples:
        >>> ck.move({"x": np.array([0.5]), "n": np.array([1])}, float_dtype="float32")
        {'x': array([0.5], dtype=float32), 'n': array([1])}
    """
    key = (backend, device, float_dtype)
    mover = _movers.get(key) if _SCALARS.issuperset(map(type, key)) and type(device) is not bool else None
    if mover is None:
        if float_dtype is not None:
            float_dtype = name_of(float_dtype)
        mover = _Mover(*normalize_destination(backend, device), float_dtype)
        _movers.keep(key if plain_key(key) else None, mover)
    destination = Destination(mover.backend, mover.device)
    if mover.backend is None and mover.device is not None:
        destination.default = next((library_of(it) for it in _arrays(batch, 0) if library_of(it) is not HOST), HOST)
    return mover.tree(batch, destination, 0)


class _Route(NamedTuple):
    """The cached conversion for arrays of one dtype, library and device."""

    output: Backend
    dtype: str
    is_converted: bool
    receive: Callable[[Any], Array] | None  # the quickest way for a plain NumPy array, if there is one


class _Mover:
    def __init__(self, backend: Any, device: Any, float_dtype: str | None) -> None:
        if float_dtype is not None and info(float_dtype).kind != "f":
            raise CollateError(f"float_dtype must be a float dtype, but is {float_dtype}.")
        self.backend, self.device, self.float_dtype = backend, device, float_dtype
        self._routes: Memo[_Route] = Memo()

    def tree(self, value: Any, destination: Destination, depth: int) -> Any:
        """Return the value with its arrays moved. Another library's object is not rebuilt if none of them changed."""
        cls = type(value)
        if cls is not dict and is_array(value):
            return self.array(value, destination)
        if cls in _SCALARS:
            return value
        if depth > MAX_DEPTH:
            raise CollateError(TOO_DEEP)
        container = openable_container(value)
        if container is None:
            return value
        if hasattr(value, "stores") and hasattr(value, "apply"):  # PyG's batches know more than their to_dict tells
            return copy.copy(value).apply(lambda item: self.tree(item, destination, depth + 1))
        fields, moved = container.open(value), {}
        for key, item in fields.items():
            try:
                if key == "batch_sizes" and hasattr(value, "unsorted_indices") and is_array(item):
                    output = destination.output(place_of(item))
                    moved[key] = self.array(item, destination, output.counting_place)
                else:
                    moved[key] = item if key in container.static else self.tree(item, destination, depth + 1)
            except CollateError as error:
                inner, error.path = error.path or (), None
                locate(error, (container.step(key), *inner))
                raise
        if cls is dict:
            return moved
        if kind_of(cls) == "object" and all(moved[key] is fields[key] for key in fields):
            return value
        return rebuild(value, moved)

    def array(self, array: Array, destination: Destination, output: Backend | None = None) -> Array:
        source = place_of(array)
        output = output or destination.output(source)
        key = (source, array.dtype if source is HOST else source.dtype_name(array.dtype), output, output.state())
        route = self._routes.get(key) or self._routes.keep(key, self._route(source, array.dtype, output))
        is_plain = type(array) is np.ndarray and array.flags.carray and array.dtype.char not in TWIN_TYPES
        if route.receive is not None and is_plain and 1 not in array.shape:
            return route.receive(array)
        batch_axis = 0 if array.ndim else None
        stays = output is source and self.device is None  # with its sharding, which its backend does not record
        if stays and not route.is_converted:
            return array
        if not route.is_converted and source.name == output.name:
            return output.adopt(array, source, route.dtype, batch_axis)
        if reason := refusal_of(type(array)) or source.refusal([array]):
            raise CollateError(f"found {reason}.")
        compute, found = source, source.dtype_name(array.dtype)
        if source.name != output.name or source is HOST:
            compute, (array,) = HOST, HOST.lower([source.to_host(array)])[1]
        if route.is_converted:
            array = _converted(compute, array, found, route.dtype)
        elif output.reads_later or not array.flags.writeable:
            array = array.copy()
        return array if stays else output.adopt(array, compute, route.dtype, batch_axis)

    def _route(self, source: Backend, dtype: Any, output: Backend) -> _Route:
        name = source.dtype_name(dtype)
        wanted = output.resolve_dtype(self.float_dtype if self.float_dtype and info(name).kind == "f" else name)
        is_plain = source is HOST and wanted == name and dtype.isbuiltin == 1
        quick = is_plain and not (output.accelerator or output.reads_later)
        return _Route(output, wanted, wanted != name, output.receiver(name, 0) if quick else None)


_movers: Memo[_Mover] = Memo()


def _converted(compute: Backend, array: Array, source: str, target: str) -> Array:
    """Return the array in the `target` dtype, or raise if that cannot hold one of its values."""
    misfit = compute.can_read(array) and first_misfit(compute, compute.reshape(array, (-1,)), source, target)
    if misfit:
        raise CollateError(f"{target} cannot hold the value {misfit[1]!r}.\nChoose a dtype or a backend that holds it.")
    return compute.astype(array, target)


def _arrays(value: Any, depth: int) -> Iterator[Array]:
    container = openable_container(value)
    if is_array(value):
        yield value
    elif container is not None and depth <= MAX_DEPTH:
        for item in container.open(value).values():
            yield from _arrays(item, depth + 1)
