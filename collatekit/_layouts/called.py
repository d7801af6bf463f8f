"""The rules that run the user's code: a plain callable, and `Custom`, which also has its inverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import CollateError
from .._base.options import is_iterable
from .._columns.field import Field
from .._columns.reading import read
from .._tree import RECORDS, children, kind_of, rebuild
from .batch_array import BatchArray
from .bundles import Ragged
from .concat.rule import RAGGED
from .rule import CompiledStep, Rule, RuleOptions, Sibling, rule_for
from .stack.write import Stacking
from .view import FieldView, ListView, Taken


class CallRule(Rule):
    """The rule of a plain callable, which is its `options`."""

    runs_user_code = True
    bundle: Any = Ragged  # which it may return
    filler: Any = 0  # for the arrays of its result under `rows=`: a number, or a dict of some keys' numbers

    def collate(self, field: Field, extent: None) -> list[Any]:
        result = self.options(list(field.values))
        return [_filled(result, field, self.filler) if field.row_count > len(field.values) else result]

    def compile(self, field: Field) -> CompiledStep | None:
        return self._call

    def _call(self, values: Sequence[Any], rows: int, extent: None, bytes_left: int, results: list[Any]) -> int:
        if rows > len(values):
            return -1
        results.append(self.options(list(values)))
        return bytes_left

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView | None:
        return RAGGED.view(value, extras, sibling) if extras else None

    def join(self, values: Sequence[Any]) -> Any:
        raise CollateError(
            "a plain callable made it, so nothing tells its data from any padding.\n"
            "Give the callable its inverse: Custom(collate, unbatch)."
        )


def _filled(result: Any, field: Field, filler: Any) -> Any:
    """Return a callable's result with filler rows added to every part that has an entry for each sample."""
    count, row_count = len(field.values), field.row_count
    if isinstance(result, Ragged):
        offsets = BatchArray(result.offsets)
        return result._replace(offsets=offsets.deliver(offsets.select(np.minimum(np.arange(row_count + 1), count))))
    if kind_of(type(result)) in RECORDS:
        fills = filler or {}
        return rebuild(result, {key: _filled(it, field, fills.get(key, 0)) for key, it in children(result).items()})
    if isinstance(result, list) and len(result) == count:
        return result + [None] * (row_count - count)
    if kind_of(type(result)) != "array" or tuple(result.shape[:1]) != (count,):
        return result
    if not is_array(result):
        return [*result.tolist(), *[None] * (row_count - count)]
    return Stacking(fill=filler).write(read(field.with_values(BatchArray(result).entries(range(count)))))[0]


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
        """Return `collate(values)`."""
        return self.collate(values)


class CustomRule(CallRule):
    bundle = None
    has_inverse = True

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        return _CustomView(self._values(value), self.options.collate)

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
