"""The labels of `groups=` and `group=`, which tell the samples that may share a batch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import is_iterable, is_key
from .._layouts.batch_array import BatchArray


def as_label(value: Any, number: int) -> Hashable:
    """Return a sample's label in a form that compares by value. A tensor would compare by identity."""
    if type(value) is str or type(value) is int:
        return value
    value = _as_python(value)
    if isinstance(value, tuple | list):
        return tuple([as_label(item, number) for item in value])
    if not is_key(value) or (isinstance(value, float) and value != value):
        raise CollateError(
            f"its group is {value!r:.100}, which cannot be compared with others.\n"
            "Use a string, a number that is not NaN, or a tuple of those.",
            sample=number,
        )
    return value


def _as_python(value: Any) -> Any:
    """Return an array, a table's column or one of their scalars as Python's lists and values."""
    if is_array(value):
        return BatchArray(value).host().tolist()
    for method in "to_pylist", "to_list", "tolist", "as_py":
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def number_labels(groups: Any, count: int) -> Ints:
    """Return a number for each sample's label, from 0 in the order in which the labels first appear."""
    if not is_iterable(groups) or isinstance(groups, str | bytes | set | Mapping):
        raise CollateError(f"groups must be a list with a label for each sample, but is {groups!r:.100}.")
    numbers: dict[Hashable, int] = {}
    found = [numbers.setdefault(as_label(label, at), len(numbers)) for at, label in enumerate(_as_python(groups))]
    if len(found) != count:
        raise CollateError(f"groups has {len(found)} labels, but there are {count} lengths.")
    return np.array(found, np.int64)
