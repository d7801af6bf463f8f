"""The Collator, and the same in one call each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, TypedDict, Unpack

from .._backends import BackendName
from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.memo import Memo, plain_key
from .._base.options import choice, integer
from .._batches.opening import open_batch
from .._batches.view import BatchView
from .._columns.destination import MAX_BYTES
from .._columns.sources import as_samples
from .._layouts.positions import Positions
from .._layouts.rule import Rule
from .._layouts.settings import Settings, as_rules, check_rule, freeze_rules, require_filler
from .._tables.reading import TableRows
from .._tree import kind_of
from .._tree.tensordicts import is_tensordict
from .base import BaseCollator, takes_own_code
from .own_code import Edit
from .planner import Planner


class CollatorOptions(TypedDict, total=False):
    """The keywords of `Collator`, for an editor to complete in the functions that pass them on."""

    default: Any
    types: Mapping[type, Any] | None
    backend: BackendName | None
    device: Any
    lists: Literal["array", "transpose"]
    skip_none: bool
    rows: int | Iterable[int] | None
    row_mask: str | None
    max_bytes: int
    edit: Edit | None
    seed: int | None
    rank: int
    rename: Mapping[Any, Any] | None


class SplitOptions(CollatorOptions, total=False):
    size: int | None
    groups: Iterable[Iterable[int]] | None
    even: bool
    trim: bool
    like: Mapping[Any, Any] | None
    devices: Sequence[Any] | None


_SPLIT_OPTIONS = SplitOptions.__optional_keys__ - CollatorOptions.__optional_keys__


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False)
class Collator(BaseCollator):
    """Turns a list of samples into a batch, and back. It is immutable, thread-safe and pickles.

    It also takes [`edit`, `seed`, `rank` and `rename`][collatekit.BaseCollator].

    Args:
        rules: A tree that mirrors the sample, in whole or in part: a dict for mappings, dataclasses and named
            tuples, a tuple for tuples and lists, a lone rule for the whole sample.
        default: The rule for array fields that have an axis and no rule of their own.
        types: Rules by the type of a field's values. A dict opens the type, and has its fields' rules.
        backend: `"numpy"`, `"torch"`, `"jax"`, `"cupy"`, `"mlx"` or a namespace. By default each array field stays
            where it is, and Python numbers follow the first field that is not NumPy.
        device: That library's device, a string such as `"cuda:1"`, or a JAX sharding of the batch axis.
        lists: `"array"` reads a list of numbers as array data; `"transpose"` reads every list as a record.
        skip_none: Leave out samples that are None.
        rows: Fill a short batch up to this many rows. Of several, such as `[8, 16, 32]`, a batch takes the least
            that holds its samples.
        row_mask: The key of the bool mask that `rows` adds, which is True on real rows. With None there is no mask,
            so the samples need not be mappings, and `unbatch` returns filler rows as samples.
        max_bytes: A larger batch is refused before it is allocated.

    Examples:
        >>> collator = ck.Collator({"ids": ck.Pad(0)})
        >>> batch = collator([{"ids": [5, 6], "name": "a"}, {"ids": [7], "name": "b"}])
        >>> batch["ids"].tolist(), batch["name"]
        ([[5, 6], [7, 0]], ['a', 'b'])
    """

    rules: Any = None
    _: KW_ONLY
    default: Any = None
    types: Mapping[type, Any] | None = None
    lists: Literal["array", "transpose"] = "array"
    skip_none: bool = False
    row_mask: str | None = "row_mask"
    max_bytes: int = MAX_BYTES

    _planner: ClassVar[Planner]

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        choice("lists", self.lists, "array", "transpose")
        if not isinstance(self.row_mask, str | None):
            raise CollateError(f"row_mask must be the name of a key or None, but is {self.row_mask!r}.")
        if self.types is not None:
            if not isinstance(self.types, Mapping) or not all(isinstance(cls, type) for cls in self.types):
                raise CollateError(f"types must map classes to rules, but is {self.types!r}.")
            self._set(types=MappingProxyType({cls: _rule_of_type(cls, rule) for cls, rule in self.types.items()}))
        self._set(rules=freeze_rules(self.rules), max_bytes=integer("max_bytes", self.max_bytes, 0))
        default = None if self.default is None else as_rules(check_rule(self.default))
        settings = Settings(
            as_rules(self.rules),
            default,
            {cls: as_rules(each) for cls, each in (self.types or {}).items()},
            self.lists == "transpose",
        )
        if any(rule.relatives for rule in settings.implicit):
            raise CollateError("like= and index_into= belong to one field's rule, not to default= or types=.")
        if self.rows is not None:
            require_filler(settings.rules)
            require_filler({**settings.types, "default": default})
        planner = Planner(settings, self.backend, self.device, self.max_bytes, self._row_counts, self.row_mask)
        self._set(_planner=planner)

    @property
    def _result_limit(self) -> int:
        return max(self.max_bytes, MAX_BYTES)

    @property
    def _skips_none(self) -> bool:
        return self.skip_none

    @property
    def _costs_sum(self) -> bool:
        rules = [rule for rule in self._planner.settings.all_rules() if rule.pads or rule.joins]
        return bool(rules) and all(map(_lies_end_to_end, rules))

    @property
    def _regroups_samples(self) -> bool:
        settings = self._planner.settings
        if settings.implicit or any([rule.runs_user_code for rule in settings.all_rules()]):
            return False  # such a batch may have no view
        return any(map(_lies_end_to_end, settings.all_rules()))

    def _count_positions(self, samples: Sequence[Any]) -> dict[Any, Positions]:
        return self._planner.count_positions(samples)[0]

    def _collate(self, samples: Any) -> Any:
        if type(samples) is not list or not samples:
            samples = as_samples(samples)
        if not self.skip_none or isinstance(samples, TableRows):
            return self._planner.run(samples).batch
        indices = [at for at, sample in enumerate(samples) if sample is not None]
        if not indices:
            raise CollateError(f"all {len(samples)} samples are None, so skip_none=True leaves the batch empty.")
        return self._planner.run([samples[at] for at in indices], indices).batch

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        return open_batch(batch, self._planner.settings, like, None if self.rows is None else self.row_mask)


def _lies_end_to_end(rule: Rule) -> bool:
    return rule.joins or rule.has_row_for_each_sequence


def _rule_of_type(cls: type, rule: Any) -> Any:
    if not isinstance(rule, Mapping):
        return check_rule(rule)
    if kind_of(cls) not in ("object", "dataclass", "named tuple", "registered") and not is_tensordict(cls):
        raise CollateError(
            f"a batch does not show which of its fields were a {cls.__name__}.\nGive these rules by key."
        )
    return freeze_rules(rule)


_collators: Memo[Collator] = Memo()


def _collator(rules: Any, options: Mapping[str, Any]) -> Collator:
    """One with plain options is remembered, so that its plans are too."""
    key = plain_key((rules, options))
    return _collators.get(key) or _collators.keep(key, Collator(rules, **options))


@uncompiled
def collate(samples: Iterable[Any], rules: Any = None, **options: Unpack[CollatorOptions]) -> Any:
    """`Collator(rules, **options)(samples)`.

    Examples:
        >>> ck.collate([{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
        {'x': array([1, 2]), 'name': ['a', 'b']}
    """
    return _collator(rules, options)(samples)


@uncompiled
def unbatch(
    batch: Any, rules: Any = None, *, like: Mapping[Any, Any] | None = None, **options: Unpack[CollatorOptions]
) -> list[Any]:
    """`Collator(rules, **options).unbatch(batch, like=like)`. Without rules it cuts axis 0.

    Examples:
        >>> ck.unbatch({"x": np.array([[1, 2], [3, 4]]), "name": ["a", "b"]})
        [{'x': array([1, 2]), 'name': 'a'}, {'x': array([3, 4]), 'name': 'b'}]
    """
    return _collator(rules, options).unbatch(batch, like=like)


@uncompiled
def split(batch: Any, parts: int | None = None, rules: Any = None, **options: Unpack[SplitOptions]) -> list[Any]:
    """`Collator(rules, ...).split(batch, parts, ...)`, with the options of both. Without rules it cuts axis 0.

    Examples:
        >>> ck.split({"x": np.arange(3)}, 2)
        [{'x': array([0, 1])}, {'x': array([2])}]
    """
    rest: dict[str, Any] = dict(options)
    own = {name: rest.pop(name) for name in options if name in _SPLIT_OPTIONS}
    return _collator(rules, rest).split(batch, parts, **own)
