"""What the core checks samples against. match.c reads these tuples by position."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

BY_KEY, BY_POSITION, BY_ATTRIBUTE = range(3)


class LeafPattern(NamedTuple):
    number: int  # its index in the list that `match` returns
    cls: type | None  # the exact type of every value, where that matters
    kind: int | None  # the kind of table that the values must give; None to hand them over as they are
    optional: bool
    tuples: bool  # whether a tuple counts as a list, and a list of arrays as one array
    is_record: Literal[False] = False  # match.c tells the two patterns apart by their last field


class RecordPattern(NamedTuple):
    access: int
    cls: type
    to_dict: Callable[[Any], dict[Any, Any]] | None  # for a mapping that is no plain dict
    keys: tuple[Any, ...]  # in the order in which the samples must first show them
    seen: int  # how many of them the samples have; no sample may have the later ones
    children: tuple[Pattern, ...]
    is_record: Literal[True] = True


Pattern = LeafPattern | RecordPattern
