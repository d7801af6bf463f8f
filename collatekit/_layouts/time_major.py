"""Time-major packing, the layout of torch's PackedSequence."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.offsets import offsets_of, runs
from .._base.options import is_iterable
from .._columns.reading import read
from .._columns.sources import field_of
from .batch_array import BatchArray, host_integers
from .sequences import as_sequences


class TimeMajor(NamedTuple):
    """Sequences step by step. `PackedSequence(*packed)` hands it to a torch RNN.

    Attributes:
        data: Every sample's first element, then every second one, and so on, the longest samples first.
        batch_sizes: How many samples reach each step. In torch it lies on the CPU, as RNNs need.
        sorted_indices: The samples from longest to shortest; equal ones keep their order.
        unsorted_indices: The inverse of that order.

    Examples:
        >>> packed = ck.pack_time_major([[1], [2, 3]])
        >>> packed.data.tolist(), packed.batch_sizes.tolist()
        ([2, 1, 3], [2, 1])
    """

    data: Array
    batch_sizes: Array
    sorted_indices: Array
    unsorted_indices: Array

    def to(self, device: Any, non_blocking: bool = False) -> TimeMajor:
        """Move the tensors, except `batch_sizes`, to a torch device. accelerate and Lightning move a batch by this.

        Examples:
            >>> import torch
            >>> packed = ck.pack_time_major([torch.ones(2)]).to("meta")
            >>> packed.data.device.type, packed.batch_sizes.device.type
            ('meta', 'cpu')
        """
        data, order, inverse = (
            array.to(device, non_blocking=non_blocking) if hasattr(array, "to") else array
            for array in (self.data, self.sorted_indices, self.unsorted_indices)
        )
        return TimeMajor(data, self.batch_sizes, order, inverse)


@uncompiled
def pack_time_major(arrays: Iterable[Any]) -> TimeMajor:
    """Interleave sequences by time step, with no padding. None may be empty.

    Examples:
        >>> ck.pack_time_major([[1], [2, 3, 4], [5, 6]]).data.tolist()
        [2, 5, 1, 3, 6, 4]
    """
    column = as_sequences(read(field_of(arrays)))
    lengths, output = column.lengths, column.output
    if not lengths.all():
        raise CollateError("it is empty, and an RNN has no state for it.\nLeave it out.", sample=int(lengths.argmin()))
    order = np.argsort(-lengths, kind="stable")
    sizes = np.cumsum(np.bincount(lengths)[:0:-1])[::-1]
    index = offsets_of(lengths)[order][runs(0, sizes)] + np.repeat(np.arange(len(sizes)), sizes)
    data = column.deliver(column.pick(index, lengths).cells, None)
    return TimeMajor(
        data, output.counting_place.integers(sizes), output.integers(order), output.integers(np.argsort(order))
    )


@uncompiled
def unpack_time_major(packed: Any) -> list[Array]:
    """Return the sequences of a `TimeMajor` or a `PackedSequence`, such as an RNN's output, in their original order.

    Examples:
        >>> ck.unpack_time_major(ck.pack_time_major([[1], [2, 3]]))
        [array([1]), array([2, 3])]
    """
    if not is_iterable(packed) or len(parts := tuple(islice(packed, 5))) != 4:
        raise CollateError(f"expected a TimeMajor or a PackedSequence, but found {type(packed).__name__}.")
    data, batch_sizes, _, unsorted_indices = parts
    source, sizes = BatchArray(data), host_integers(batch_sizes, "batch_sizes")
    if sizes.ndim != 1 or not sizes.size or (np.diff(sizes) > 0).any() or source.shape[:1] != (sizes.sum(),):
        raise CollateError(f"batch_sizes do not describe data of shape {source.shape}.")
    ranks = np.arange(sizes[0]) if unsorted_indices is None else host_integers(unsorted_indices, "unsorted_indices")
    if not np.array_equal(np.sort(ranks), np.arange(sizes[0])):
        raise CollateError(f"unsorted_indices must hold each of the {sizes[0]} samples once.")
    lengths = np.searchsorted(-sizes, -ranks)
    joined = source.select(offsets_of(sizes)[runs(0, lengths)] + np.repeat(ranks, lengths))
    ends = offsets_of(lengths).tolist()
    return [source.deliver(source.compute.slice(joined, (slice(*ends[at : at + 2]),))) for at in range(len(lengths))]
