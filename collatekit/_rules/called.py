"""The rules that run the user's code: a plain callable, and `Custom`, which also has its inverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.functions import Ragged
from .._arrays.stacking import STACKING
from .._base.errors import CollateError
from .._base.options import is_iterable
from .._columns.field import Field
from .._columns.reading import read
from .._tree import RECORDS, children, is_array, kind_of, rebuild
from .._views.field import FieldView, ListView, Taken
from .concat import RAGGED
from .protocol import BatchedField, CompiledStep, Rule, RuleOptions, rule_for


class CallRule(Rule):
    """A user's callable, which `options` holds."""

    runs_user_code = True
    bundle: Any = Ragged  # which it may return

    def collate(self, field: Field, extent: None) -> list[Any]:
        result = self.options(list(field.values))
        return [_filled(result, field) if field.row_count > len(field.values) else result]

    def compile(self, field: Field) -> CompiledStep | None:
        return None if field.row_count > len(field.values) else self._call

    def _call(self, values: Sequence[Any], rows: int, extent: None, bytes_left: int, results: list[Any]) -> int:
        if rows > len(values):
            return -1
        results.append(self.options(list(values)))
        return bytes_left

    def view(self, field: BatchedField) -> FieldView | None:
        return RAGGED.view(field) if field.extras else None

    def join(self, values: Sequence[Any]) -> Any:
        raise CollateError(
            "a plain callable made it, so nothing tells its data from any padding.\n"
            "Give the callable its inverse: Custom(collate, unbatch)."
        )


def _filled(result: Any, field: Field) -> Any:
    """A callable's result, with filler rows in all that has an entry for each sample."""
    count, row_count = len(field.values), field.row_count
    if isinstance(result, Ragged):
        offsets = BatchArray(result.offsets)
        return result._replace(offsets=offsets.deliver(offsets.select(np.minimum(np.arange(row_count + 1), count))))
    if kind_of(type(result)) in RECORDS:
        return rebuild(result, {key: _filled(value, field) for key, value in children(result).items()})
    if isinstance(result, list):
        return result + [None] * (row_count - count) if len(result) == count else result
    if kind_of(type(result)) != "array" or tuple(result.shape[:1]) != (count,):
        return result
    if not is_array(result):
        return [*result.tolist(), *[None] * (row_count - count)]
    return STACKING.write(read(field.with_values(BatchArray(result).entries(range(count)))))[0]


@dataclass(frozen=True, repr=False, eq=False)
class Custom(RuleOptions):
    """A callable rule with its inverse, so that `unbatch`, `split`, `take` and `join` serve it too.

    For PyG's graphs it is `Custom(Batch.from_data_list, Batch.to_data_list)`.

    Args:
        collate: Gets the list of the field's values, and returns the field.
        unbatch: Gets that field, and returns the list of values.
        optional: A sample may lack the field, and `collate` gets None for it.

    Examples:
        >>> collator = ck.Collator({"word": ck.Custom(" ".join, str.split)})
        >>> batch = collator([{"word": "two", "n": 2}, {"word": "words", "n": 3}])
        >>> batch["word"], collator.unbatch(batch)[1]["word"]
        ('two words', 'words')
    """

    collate: Callable[[list[Any]], Any]
    unbatch: Callable[[Any], Sequence[Any]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (callable(self.collate) and callable(self.unbatch)):
            raise CollateError(f"Custom takes two functions, but found {self.collate!r} and {self.unbatch!r}.")

    def __call__(self, values: list[Any]) -> Any:
        """`collate(values)`."""
        return self.collate(values)


class CustomRule(CallRule):
    bundle = None
    has_inverse = True

    def view(self, field: BatchedField) -> FieldView:
        return _CustomView(self._values(field.value), self.options.collate)

    def join(self, values: Sequence[Any]) -> Any:
        return self.options.collate([item for value in values for item in self._values(value)])

    def _values(self, value: Any) -> list[Any]:
        found = self.options.unbatch(value)
        if not is_iterable(found) or hasattr(found, "keys"):
            raise CollateError(
                f"Custom's unbatch gave {type(found).__name__}, but expected a list of the samples' values."
            )
        return list(found)


class _CustomView(ListView):
    def __init__(self, values: list[Any], collate: Callable[[list[Any]], Any]) -> None:
        super().__init__(values)
        self.collate = collate

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if not rows:
            raise CollateError("Custom's collate cannot make a batch of no samples.\nTake at least one.")
        return self.collate(self.samples(rows)), {}

    def row_cut(self) -> None:
        return None


rule_for.register(object, CallRule)
rule_for.register(Custom, CustomRule)
