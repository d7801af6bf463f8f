"""JAX. Eager operations compile for every new shape, so concrete arrays are collated as NumPy views."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from .._base import dtypes
from .._base.errors import CollateError
from . import forks
from .numpy import HOST
from .standard import Array, Backend

_WIDEST = {"i": "int64", "f": "float64", "c": "complex128"}


class Uncommitted(NamedTuple):
    """The place of arrays that lie on a device but may still follow others to theirs."""

    device: Any

    def __str__(self) -> str:
        return str(self.device)


class Jax(Backend):
    """`device` is None (JAX's default, and tracers), a device, `Uncommitted` or a sharding.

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
                device = device if isinstance(device, NamedSharding) else _on_one_device(device)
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
        # A sample's own axes say nothing of how to shard a batch.
        return self.at(_with_spec(sharding) if isinstance(sharding, NamedSharding) else sharding)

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
        return self.resolve_dtype(_WIDEST[kind])

    def resolve_dtype(self, name: str) -> str:
        if dtypes.info(name).kind in "Mm" or not hasattr(jnp, name):
            raise self.lacks(name)
        return self.dtype_name(jax.dtypes.canonicalize_dtype(np.dtype(name)))

    def arange(self, stop: int) -> Array:
        return jnp.arange(stop)

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        return self.move(array, batch_axis)

    def can_read(self, array: Array) -> bool:
        return not _traced([array])

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        if _traced([array]):
            raise CollateError(
                "this needs the values, which jax.jit hides.\n"
                "Collate, convert, unbatch or split outside the jitted function, and pass lengths as host integers."
            )
        return _fetch([array])[0]

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        place = self.device
        if isinstance(place, Uncommitted):
            with jax.default_device(place.device):
                return jax.device_put(array)
        if isinstance(place, NamedSharding):
            over = tuple(place.spec)[:1] if batch_axis is not None else ()
            place = _with_spec(place, *[None] * (batch_axis or 0), *over)
            try:
                place.shard_shape(array.shape)
            except ValueError as error:
                raise CollateError(
                    f"{array.shape[batch_axis]} rows do not divide evenly over {self.device}.\n"
                    "Give the collator rows=, a multiple of the number of devices."
                ) from error
        return jax.device_put(array, place)

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        if source.name == self.name:
            sharded = isinstance(self.device, NamedSharding)
            return array if source is self and not sharded else self.move(array, batch_axis)
        return self.move(source.to_host(array), batch_axis)  # NumPy has all of JAX's dtypes


def _with_spec(sharding: NamedSharding, *spec: Any) -> NamedSharding:
    return NamedSharding(sharding.mesh, PartitionSpec(*spec), memory_kind=sharding.memory_kind)


def _on_one_device(sharding: Sharding) -> Any:
    (device,) = sharding.device_set
    if sharding.memory_kind in (None, device.default_memory().kind):
        return device
    return SingleDeviceSharding(device, memory_kind=sharding.memory_kind)


def _fetch(arrays: Sequence[Array]) -> list[np.ndarray[Any, Any]]:
    """The values of arrays that lie on the same devices. Those on one CPU device are viewed, and others copied."""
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
