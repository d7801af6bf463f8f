"""JAX. Eager operations compile for every new shape, so concrete arrays are collated as NumPy views."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from .._base import dtypes
from .._base.errors import CollateError, library_limit
from . import forks
from .numpy import HOST
from .standard import Array, Backend

_HIDDEN = (
    "this needs the values, which jax.jit hides.\n"
    "Collate, convert, unbatch or split outside the jitted function, and pass lengths as host integers."
)


class Uncommitted(NamedTuple):
    """The device of uncommitted arrays, which lie there but may still follow other arrays to theirs."""

    device: Any

    def __str__(self) -> str:
        return str(self.device)


class Jax(Backend):
    """JAX on one device or sharding.

    `device` is None (JAX's default, and tracers), a device, `Uncommitted` or a sharding.
    A sharding is a `NamedSharding`, or that of one device in another memory than its default.
    """

    reads_later = True

    def at(self, device: Any) -> Self:
        if isinstance(device, str):
            platform, _, number = device.partition(":")
            try:
                device = jax.local_devices(backend=platform)[int(number or 0)]
            except (RuntimeError, IndexError, ValueError) as error:
                raise CollateError(f"JAX has no device {device!r}: {error}") from error
        elif isinstance(device, Sharding):
            if not device.is_fully_addressable:
                raise CollateError(
                    "the sharding spans several hosts, which must first agree on shapes.\n"
                    "Collate to NumPy, then call jax.make_array_from_process_local_data."
                )
            if len(device.device_set) == 1:
                device = _on_one_device(device)
            elif not isinstance(device, NamedSharding) or any(tuple(device.spec)[1:]):
                raise CollateError(f"expected a NamedSharding of the batch axis alone, but found {device}.")
        elif not isinstance(device, jax.Device | Uncommitted):
            raise CollateError(f"JAX has no device {device!r}.\nPass one of jax.devices(), or a sharding.")
        return super().at(device)

    def locate(self, arrays: Sequence[Array]) -> Backend | None:
        if _traced(arrays):
            return JAX
        committed = [array for array in arrays if array.committed]
        shardings = {array.sharding for array in committed or arrays}
        if len({frozenset(sharding.device_set) for sharding in shardings}) > 1:
            return None
        sharding = (committed or arrays)[0].sharding
        if len(sharding.device_set) == 1 and not committed:
            return self.at(Uncommitted(*sharding.device_set))
        if len({each.memory_kind for each in shardings}) > 1:
            sharding = sharding.with_memory_kind(next(iter(sharding.device_set)).default_memory().kind)
        if isinstance(sharding, NamedSharding):  # a sample's own axes say nothing of how to shard a batch
            sharding = _with_spec(sharding)
        return self.at(sharding)

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        if any(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) for dtype in {array.dtype for array in arrays}):
            return "a random key.\nPass jax.random.key_data of it"
        return None

    def place_of_batch(self, array: Array) -> Backend:
        return self.at(array.sharding) if isinstance(self.device, NamedSharding) else self

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        if not self.tuned or _traced(arrays):
            return self, arrays
        return HOST, _fetch(arrays)

    def state(self) -> Hashable:
        forks.refuse_if_inherited("JAX")
        return jax.config.jax_enable_x64

    def default_dtype(self, kind: str) -> str:
        return self.resolve_dtype(HOST.default_dtype(kind))

    def resolve_dtype(self, name: str) -> str:
        if dtypes.info(name).kind in "Mm" or not hasattr(jnp, name):
            raise self.lacks(name)
        return self.dtype_name(jax.dtypes.canonicalize_dtype(np.dtype(name)))

    def arange(self, stop: int) -> Array:
        return jnp.arange(stop)

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        return self.move(array, batch_axis)

    def receiver_of_all(self) -> Callable[[list[Any]], list[Array]] | None:
        if isinstance(self.device, Uncommitted | NamedSharding):  # `move` has more to do for these
            return None
        return partial(jax.device_put, device=self.device)

    def can_read(self, array: Array) -> bool:
        return not _traced([array])

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        if _traced([array]):
            raise library_limit(CollateError(_HIDDEN))
        return _fetch([array])[0]

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        place = self.device
        if isinstance(place, Uncommitted):
            with jax.default_device(place.device):
                return jax.device_put(array)
        if isinstance(place, NamedSharding) and batch_axis is None:
            place = _with_spec(place)
        elif isinstance(place, NamedSharding):
            place = _with_spec(place, *[None] * (batch_axis or 0), *tuple(place.spec)[:1])
            try:
                place.shard_shape(array.shape)
            except ValueError as error:
                raise CollateError(
                    f"{array.shape[batch_axis]} rows do not divide evenly over {self.device}.\n"
                    "Give the collator rows=, a multiple of the number of devices."
                ) from error
        return jax.device_put(array, place)

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        if source is self and not isinstance(self.device, NamedSharding):
            return array
        if source.name != self.name:
            array = source.to_host(array)  # NumPy has all of JAX's dtypes
        return self.move(array, batch_axis)


def _with_spec(sharding: NamedSharding, *spec: Any) -> NamedSharding:
    return NamedSharding(sharding.mesh, PartitionSpec(*spec), memory_kind=sharding.memory_kind)


def _on_one_device(sharding: Sharding) -> Any:
    """Return the sharding's only device, or the sharding itself if it names a mesh or a memory too."""
    (device,) = sharding.device_set
    if isinstance(sharding, NamedSharding) or sharding.memory_kind not in (None, device.default_memory().kind):
        return sharding
    return device


def _fetch(arrays: Sequence[Array]) -> list[np.ndarray[Any, Any]]:
    """Return NumPy arrays for arrays on the same devices: views from one CPU device, and otherwise copies."""
    devices = arrays[0].sharding.device_set
    if len(devices) == 1 and next(iter(devices)).platform == "cpu":
        return [np.asarray(array) for array in arrays]
    # An array keeps its host copy for as long as it lives, so a second array over the same buffers is asked.
    # `device_get` is a transfer that `jax.transfer_guard` counts as explicit.
    return jax.device_get([_alias(array) for array in arrays])


def _alias(array: Array) -> Array:
    shards = [array] if len(array.sharding.device_set) == 1 else [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)


def _traced(arrays: Sequence[Array]) -> bool:
    return any(issubclass(cls, jax.core.Tracer) for cls in set(map(type, arrays)))


JAX = Jax("jax", jnp)
