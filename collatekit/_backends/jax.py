"""JAX. Eager operations compile for every new shape, so concrete arrays are collated as NumPy views."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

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
    """`device` is None (JAX's default, and tracers), a device, `Uncommitted` or a `NamedSharding`."""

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
                (device,) = device.device_set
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
        sharding = shardings.pop()
        if len(sharding.device_set) > 1:  # a sample's own axes say nothing of how to shard a batch
            return self.at(NamedSharding(sharding.mesh, PartitionSpec()))
        (device,) = sharding.device_set
        return self.at(device if committed else Uncommitted(device))

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        if any(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) for dtype in {array.dtype for array in arrays}):
            return "a random key.\nPass jax.random.key_data of it"
        return None

    def place_of_batch(self, array: Array) -> Backend:
        return self.at(array.sharding) if isinstance(self.device, NamedSharding) else self

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        if not self.tuned or _traced(arrays):
            return self, arrays
        if next(iter(arrays[0].devices())).platform != "cpu":
            for array in arrays:
                array.copy_to_host_async()
        return HOST, [np.asarray(array) for array in arrays]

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
        return np.asarray(array)

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        place = self.device
        if isinstance(place, Uncommitted):
            with jax.default_device(place.device):
                return jax.device_put(array)
        if isinstance(place, NamedSharding):
            over = tuple(place.spec)[:1] if batch_axis is not None else ()
            place = NamedSharding(place.mesh, PartitionSpec(*[None] * (batch_axis or 0), *over))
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


def _traced(arrays: Sequence[Array]) -> bool:
    return any(issubclass(cls, jax.core.Tracer) for cls in set(map(type, arrays)))


JAX = Jax("jax", jnp)
