"""MixUp and CutMix: each sample mixed with another of its batch."""

from __future__ import annotations

import math
import sys
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from .._backends import HOST, Array
from .._backends.torch_compile import uncompiled
from .._base.dtypes import info
from .._base.errors import CollateError, locate
from .._base.offsets import Ints, Shape
from .._base.options import is_key, optional_integer
from .._collator.collator import Collator
from .._collator.draws import Random
from .._collator.extensible import Extensible
from .._collator.inside import has_edit
from .._columns.destination import MAX_BYTES, require_affordable
from .._layouts.batch_array import BatchArray, sample_axes
from .._layouts.bundles import Padded
from .._layouts.width import normalize_axes
from .._tree import children, rebuild
from .._workers.handover import hand_over
from .extents import Extents

Floats = np.ndarray[Any, np.dtype[np.float64]]


@dataclass(frozen=True, repr=False, eq=False)
class _Mix(Random, Extensible):
    """The steps that MixUp and CutMix share: collate, draw a partner for each row, and mix inputs and labels."""

    alpha: float
    _: KW_ONLY
    num_classes: int | None = None
    keys: tuple[Any, Any] | None = None
    collator: Any = None

    @uncompiled
    def __post_init__(self) -> None:
        self._start_draws()
        if not isinstance(self.alpha, Real) or not 0 < self.alpha <= sys.float_info.max:
            raise CollateError(f"alpha must be a positive number, but is {self.alpha!r}.")
        if self.keys is not None and not (isinstance(self.keys, tuple | list) and len(self.keys) == 2):
            raise CollateError(
                f"keys must name the input and the label, as in ('image', 'label'), but is {self.keys!r}."
            )
        if self.collator is not None and (isinstance(self.collator, type) or not callable(self.collator)):
            raise CollateError(f"collator must be a Collator or a function, but is {self.collator!r}.")
        if isinstance(self.collator, Collator) and self.collator.rows and self.collator.row_mask is None:
            raise CollateError(
                "the collator has rows= and no row mask, so filler rows would be mixed into real ones.\n"
                "Make the samples dicts, and leave row_mask=None out."
            )
        self._set(
            alpha=float(self.alpha),
            keys=self.keys and tuple(self.keys),
            num_classes=optional_integer("num_classes", self.num_classes, 1),
        )

    @cached_property
    def _default_collator(self) -> Collator:
        return Collator()

    @abstractmethod
    def _mixed(
        self, source: BatchArray, order: Ints, extents: Extents, lam: float, rng: np.random.Generator
    ) -> tuple[Array, Floats, Array]:
        """Mix row `i` with row `order[i]`.

        Return the mixed input on `source.compute`, the share of each row that is still its own, and a host mask of
        the cells that were mixed.
        """

    @property
    def _masks(self) -> tuple[Any, ...]:
        return ()

    def _pasted_into(self, value: Any, shape: Shape, order: Ints, taken: Array) -> Any:
        """Return a field of `_masks`, pasted as the input of this shape was."""
        raise NotImplementedError

    @uncompiled
    def __call__(self, samples: Iterable[Any], *, seed: int | None = None) -> Any:
        """Return the batch of these samples. With `seed`, the call is pure: it neither reads nor changes any state."""
        return hand_over(partial(self._draw, rng=self._generator(seed), seed=seed), samples)

    def _draw(self, samples: Any, rng: np.random.Generator, seed: int | None = None) -> Any:
        collator = self.collator or self._default_collator
        if seed is not None and has_edit(collator):
            collator = partial(collator, seed=seed)
        batch = collator(samples)
        fields = dict(children(batch)) if isinstance(batch, (tuple, list, Mapping)) else {}
        masks = self._masks
        keys: Sequence[Any] = self.keys or ()
        if not keys and not isinstance(batch, Mapping):
            keys = [key for key in fields if len(fields) == 2 or key not in masks]  # in a pair, the label may be a mask
        if len(keys) != 2 or keys[0] not in fields or keys[1] not in fields:
            raise CollateError(
                f"expected samples that are pairs, or mappings with keys=(input, label); the fields are {list(fields)}."
            )
        key = keys[0]
        try:
            source = _values_of(fields[key])
            extents = Extents(self.collator, batch, key, keys[1], source.shape, masks)
            order = np.arange(extents.row_count)
            order[extents.live] = rng.permutation(extents.live)
            mixed, kept, taken = self._mixed(source, order, extents, float(rng.beta(self.alpha, self.alpha)), rng)
            fields[key] = _with_values(fields[key], source.replace(mixed))
            for key in masks:
                if key not in fields or key == keys[0]:
                    raise CollateError(f"masks must name fields beside the input, but the fields are {list(fields)}.")
                fields[key] = self._pasted_into(fields[key], source.shape, order, taken)
            if (key := keys[1]) not in masks:
                fields[key] = self._labels(BatchArray(fields[key]), order, extents, kept)
        except CollateError as error:
            locate(error, (key,))
            raise
        return rebuild(batch, fields)

    def _labels(self, source: BatchArray, order: Ints, extents: Extents, kept: Floats) -> Any:
        """Return soft labels, or `(y, y[order], λ)` without `num_classes`. `kept` is each row's own share."""
        output, dtype = source.output, source.output.default_dtype("f")
        if source.shape[:1] != order.shape:
            raise CollateError(f"shape {source.shape}, but the input has {len(order)} rows.")
        if self.num_classes is None:
            lam = output.adopt(HOST.astype(kept, dtype), HOST, dtype, 0) if extents.axes else float(kept[0])
            return source.original, source.replace(source.select(order)), lam
        compute, labels, kind = source.compute, source.array, info(source.dtype).kind
        limit = self.collator.max_bytes if isinstance(self.collator, Collator) else MAX_BYTES
        require_affordable(len(order) * self.num_classes * info(dtype).itemsize, limit)
        live = np.zeros(len(order), bool)
        live[extents.live] = True
        if source.shape[1:] == (self.num_classes,) and kind == "f":
            soft, dtype = source.array, source.dtype
        elif source.shape[1:] == (self.num_classes,) and kind in "iub":  # one-hot already
            soft = compute.astype(labels, dtype)
        elif kind in "iub" and len(source.shape) == 1:
            if compute.has_values:
                found = source.host()
                _require_classes(found, self.num_classes, live)
                if not compute.accelerator and dtype in ("float32", "float64") and live.all():
                    soft = _mixed_classes(found, order, kept.astype(dtype), (1 - kept).astype(dtype), self.num_classes)
                    return source.replace(compute.from_host(soft), dtype)
            with compute.scope():
                classes = compute.astype(labels, output.default_dtype("i"))
                soft = compute.astype(classes[:, None] == compute.arange(self.num_classes), dtype)
        else:
            raise CollateError(
                f"expected a class or {self.num_classes} numbers in each sample, but the batch has {source.dtype} "
                f"of shape {source.shape}.\nWithout num_classes, arrays of any shape are passed on."
            )
        own, other = (compute.adopt(HOST.astype((w * live)[:, None], dtype), HOST, dtype) for w in (kept, 1 - kept))
        with compute.scope():
            mixed = own * soft + other * compute.take(soft, compute.integers(order))
        return source.replace(mixed, dtype)


def _values_of(field: Any) -> BatchArray:
    """Return a field's array, which a `Padded` holds as its values."""
    return BatchArray(field.values if isinstance(field, Padded) else field)


def _with_values(field: Any, values: Array) -> Any:
    """Return the field with another array in place of the one that `_values_of` finds."""
    return field._replace(values=values) if isinstance(field, Padded) else values


def _require_classes(labels: Array, count: int, live: Array) -> None:
    for row, label in enumerate(labels.tolist()):
        if not 0 <= label < count and live[row]:
            raise CollateError(f"class {labels[row]}, but num_classes is {count}.\nClasses count from 0.", sample=row)


def _mixed_classes(labels: Array, order: Ints, own: Array, other: Array, count: int) -> Array:
    """Return soft labels for classes on the host, where two writes a row cost less than one-hot arithmetic."""
    soft = np.zeros(len(order) * count, own.dtype)
    starts, classes = np.arange(0, soft.size, count), labels.astype(np.int64)
    soft[starts + classes] = own
    soft[starts + classes[order]] += other
    return soft.reshape(len(order), count)


@dataclass(frozen=True, repr=False, eq=False)
class MixUp(_Mix):
    """Blends each input with another of its batch: `λ·x + (1 - λ)·x[perm]`, with one λ and one permutation.

    Samples `(x, y)` give `(x, soft)` with `num_classes`, and else `(x, (y, y[perm], λ))`. A padded input is
    blended only where both samples are real, and λ is then an array: the share of each row that is its own.

    Args:
        alpha: λ is drawn from Beta(alpha, alpha).
        num_classes: Give soft `(B, num_classes)` labels.
        keys: For mappings, the keys of the input and of the label.
        collator: What builds the batch to mix; by default `Collator()`.
        seed: Repeats a run. Draws still differ between batches, epochs, workers and ranks.
        rank: Tells the processes of one run apart.

    Examples:
        >>> inputs, labels = ck.MixUp(0.4, num_classes=2)([([0.0], 0), ([1.0], 1)])
        >>> labels.shape, np.allclose(inputs[:, 0], labels[:, 1])
        ((2, 2), True)
    """

    def _mixed(
        self, source: BatchArray, order: Ints, extents: Extents, lam: float, rng: np.random.Generator
    ) -> tuple[Array, Floats, Array]:
        if info(source.dtype).kind not in "fc":
            raise CollateError(
                f"a blend of {source.dtype} would be rounded.\n"
                "Convert the inputs to floats, in the dataset or with a collator's Stack(dtype='float32').",
                sample=0,
            )
        compute, own = source.compute, source.array
        with compute.scope():
            mixed = compute.astype(compute.blend(own, order, lam), source.dtype)
            shared, share = extents.overlap(order, {})
            if shared is not None:
                mixed = compute.where(compute.from_host(shared), mixed, own)
        return mixed, 1 - (1 - lam) * share, shared


@dataclass(frozen=True, repr=False, eq=False)
class CutMix(_Mix):
    """Pastes one box from another input of the batch into each. λ is the area that was really kept.

    It takes the options of [`MixUp`][collatekit.MixUp] and gives labels in the same forms. Inputs may be integers.

    Args:
        alpha: The box's share of the area is drawn from Beta(alpha, alpha), before it is clipped at the edges.
        axes: The sample's axes that the box spans.
        masks: The keys of fields, such as segmentation masks, that get the same box from the same partner, on their
            last axes. The label may be one of them.

    Examples:
        >>> samples = [(np.zeros((3, 8, 8)), 0), (np.ones((3, 8, 8)), 1)]
        >>> images, labels = ck.CutMix(1.0, num_classes=2)(samples)
        >>> images.shape, np.allclose(images.mean(axis=(1, 2, 3)), labels[:, 1])
        ((2, 3, 8, 8), True)
    """

    _: KW_ONLY
    axes: tuple[int, ...] = (-2, -1)
    masks: Sequence[Any] = ()

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.masks, tuple | list) or not all(map(is_key, self.masks)):
            raise CollateError(f"masks must be a list of keys, but is {self.masks!r}.")
        self._set(axes=normalize_axes(self.axes), masks=tuple(dict.fromkeys(self.masks)))

    @property
    def _masks(self) -> tuple[Any, ...]:
        return tuple(self.masks)

    def _mixed(
        self, source: BatchArray, order: Ints, extents: Extents, lam: float, rng: np.random.Generator
    ) -> tuple[Array, Floats, Array]:
        box = {}
        for axis in sample_axes(self.axes, source.shape):
            size = source.shape[axis + 1]
            side = round(size * (1 - lam) ** (1 / len(self.axes)))
            start = int(rng.integers(max(size, 1))) - side // 2
            box[axis] = (max(start, 0), min(start + side, size))
        taken, share = extents.overlap(order, box)
        return _pasted(source, order, taken), 1 - share, taken

    def _pasted_into(self, value: Any, shape: Shape, order: Ints, taken: Array) -> Any:
        mask = _values_of(value)
        axes = sorted(axis + 1 for axis in sample_axes(self.axes, shape))
        sizes = tuple(shape[axis] for axis in axes)
        if len(mask.shape) <= len(axes) or (mask.shape[0], *mask.shape[-len(axes) :]) != (shape[0], *sizes):
            raise CollateError(
                f"shape {mask.shape}, but the input's box lies in {sizes}.\nGive a mask those last axes."
            )
        if taken.size != len(taken) * math.prod(sizes):
            raise CollateError("the input is padded on an axis that the box does not span, so no mask can follow it.")
        taken = taken.reshape(len(taken), *[1] * (len(mask.shape) - len(axes) - 1), *sizes)
        return _with_values(value, mask.replace(_pasted(mask, order, taken)))


def _pasted(source: BatchArray, order: Ints, taken: Array) -> Array:
    """Return the batch with each row's cells under `taken` replaced by those of row `order[i]`."""
    return source.compute.where(source.compute.from_host(taken), source.select(order), source.array)
