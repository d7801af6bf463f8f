"""The Collator, and the same in one call each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal

import numpy as np

from .._arrays.batch_array import BatchArray
from .._base.errors import CollateError, Path
from .._base.options import choice, integer
from .._batches.opening import Opened
from .._columns.field import MAX_BYTES, Destination, Field, as_samples
from .._rules.settings import Settings, as_rules, check_rule, freeze_rules
from .._views.field import Stacked
from .batcher import Batcher, Cuttable
from .walk import Record, Walk, build

_SPLIT_OPTIONS = ("size", "groups", "even", "trim", "like", "devices")


@dataclass(frozen=True, repr=False, eq=False)
class Collator(Batcher):
    """Turns a list of samples into a batch, and back. It is immutable, thread-safe and pickles.

    Args:
        rules: A tree that mirrors the sample, in whole or in part: a dict for mappings, dataclasses and named
            tuples, a tuple for tuples and lists, a lone rule for the whole sample.
        default: The rule for array fields that have an axis and no rule of their own.
        types: Rules by the type of a field's values.
        backend: `"numpy"`, `"torch"`, `"jax"`, `"cupy"` or a namespace. By default each array field stays
            where it is, and Python numbers follow the first field that is not NumPy.
        device: That library's device, a string such as `"cuda:1"`, or a JAX sharding of the batch axis.
        lists: `"array"` reads a list of numbers as array data; `"transpose"` reads every list as a record.
        skip_none: Leave out samples that are None.
        rows: Fill a short batch up to this many rows.
        row_mask: The key of the bool mask that `rows` adds, which is True on real rows.
        max_bytes: A larger batch is refused before it is allocated.
    """

    rules: Any = None
    _: KW_ONLY
    default: Any = None
    types: Mapping[type, Any] | None = None
    lists: Literal["array", "transpose"] = "array"
    skip_none: bool = False
    row_mask: str = "row_mask"
    max_bytes: int = MAX_BYTES

    _settings: ClassVar[Settings]

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("lists", self.lists, "array", "transpose")
        if not isinstance(self.row_mask, str):
            raise CollateError(f"row_mask must be the name of a key, but is {self.row_mask!r}.")
        if self.types is not None:
            if not isinstance(self.types, Mapping) or not all(isinstance(cls, type) for cls in self.types):
                raise CollateError(f"types must map classes to rules, but is {self.types!r}.")
            self._set(types=MappingProxyType({cls: check_rule(rule) for cls, rule in self.types.items()}))
        self._set(rules=freeze_rules(self.rules), max_bytes=integer("max_bytes", self.max_bytes, 0))
        default = None if self.default is None else as_rules(check_rule(self.default))
        settings = Settings(as_rules(self.rules), default, as_rules(self.types or {}), self.lists == "transpose")
        if any(rule._leader is not None for rule in settings.implicit):
            raise CollateError("like= and index_into= belong to one field's rule, not to default= or types=.")
        self._set(_settings=settings)

    def _collate(self, samples: Any) -> Any:
        samples, numbers = as_samples(samples), None
        if self.skip_none:
            numbers = [at for at, sample in enumerate(samples) if sample is not None]
            samples = as_samples([samples[at] for at in numbers])
        destination = Destination(self.backend, self.device, self.max_bytes)
        settings = self._settings
        walk = Walk(settings, count_rows(len(samples), self.rows))
        root = walk.node(Field(samples, destination, (), numbers), settings.rules)
        destination.follow(walk.arrays)
        if self.rows is None:
            return build(root)
        if not isinstance(root, Record) or not isinstance(root.like, Mapping):
            raise CollateError("rows= adds a row mask, which needs a mapping.\nMake the samples dicts.")
        return add_row_mask(root.build(), self.row_mask, len(samples), self.rows, destination)

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        return OpenedRows(batch, self._settings, like, None if self.rows is None else self.row_mask)


def count_rows(samples: int, rows: int | None) -> int:
    if rows is not None and samples > rows:
        raise CollateError(f"{samples} samples, but rows is {rows}.\nMatch the loader's batch size to rows.")
    return rows or samples


def add_row_mask(batch: Any, key: str, samples: int, rows: int, destination: Destination) -> Any:
    if key in batch:
        raise CollateError("the row mask would take this field's key.\nRename one of them.", path=(key,))
    batch[key] = destination.output().from_host(np.arange(rows) < samples, 0)
    return batch


class OpenedRows(Opened):
    """A batch whose filler rows, if it has a row mask, are no samples."""

    def __init__(
        self,
        batch: Any,
        settings: Settings,
        like: Mapping[Any, Any] | None,
        row_mask: str | None,
        count: int | None = None,
    ) -> None:
        if row_mask is not None and not (isinstance(batch, Mapping) and row_mask in batch):
            raise CollateError(f"rows= is set, but the batch has no {row_mask!r} to tell its real rows.")
        super().__init__(batch, settings, like, count)
        self._batch, self._row_mask = batch, row_mask

    def real_rows(self) -> Sequence[int]:
        if self._row_mask is None:
            return range(self.count)
        return np.flatnonzero(BatchArray(self._batch[self._row_mask]).host()).tolist()

    def real(self) -> dict[Path, Any]:
        if self._row_mask is None:
            return super().real()
        rows = np.isin(np.arange(self.count), self.real_rows())
        stacked = [leaf.path for leaf in self._leaves if isinstance(leaf.rows, Stacked)]
        return {path: rows for path in stacked if path != (self._row_mask,)} | super().real()

    def samples(self) -> list[Any]:
        samples = self.root.samples(self.real_rows())
        for sample in samples if self._row_mask is not None else ():
            del sample[self._row_mask]
        return samples

    def part(self, rows: Sequence[int], trim: bool) -> Any:
        return self.root.part(rows, trim)[0]


def collate(samples: Iterable[Any], rules: Any = None, **options: Any) -> Any:
    """`Collator(rules, **options)(samples)`."""
    return Collator(rules, **options)(samples)


def unbatch(batch: Any, rules: Any = None, *, like: Mapping[Any, Any] | None = None, **options: Any) -> list[Any]:
    """`Collator(rules, **options).unbatch(batch, like=like)`. Without rules it cuts axis 0."""
    return Collator(rules, **options).unbatch(batch, like=like)


def split(batch: Any, parts: int | None = None, rules: Any = None, **options: Any) -> list[Any]:
    """`Collator(rules, ...).split(batch, parts, ...)`, with the options of both. Without rules it cuts axis 0."""
    own = {name: options.pop(name) for name in _SPLIT_OPTIONS if name in options}
    return Collator(rules, **options).split(batch, parts, **own)
