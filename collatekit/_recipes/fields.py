"""The fields that a recipe or `Pack` takes from the samples itself. All others go through a collator's plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._base.errors import CollateError, Path, spell_rule
from .._collator.classify import mismatch
from .._collator.planner import Planner, count_rows
from .._collator.records import Lacking, open_records, require_optional
from .._columns.destination import Destination
from .._columns.field import Field, follow_first_foreign
from .._columns.tables import open_field
from .._rules import Rule
from .._rules.settings import Settings
from .._tables.whole import Records
from .._tree import DICT, kind_of

_MEDIA_NAMES = ("pixel_values", "image_grid", "video_grid", "image_sizes", "input_features")


class SampleReader:
    """Takes the keys `own` out of samples. A sample that is no mapping is the value of the key `bare`."""

    def __init__(self, own: Iterable[Any], rules: dict[Any, Any], bare: Any, backend: Any, device: Any) -> None:
        self.own = list(own)
        self.rules = rules
        self.bare = bare
        self.source: Any = None  # the key of an encoder's input that is no tokens
        self._backend, self._device = backend, device
        self._other_rules = {key: rule for key, rule in rules.items() if key not in self.own}
        self._planner = Planner(Settings())

    def open(
        self,
        samples: Sequence[Any],
        rows: int | None,
        sample_indices: Sequence[int] | None = None,
        claim: Callable[[Mapping[Any, Any], Collection[Any]], list[str]] | None = None,
    ) -> OwnFields:
        """`claim` gets the samples' values by key and the keys with a rule, and gives more keys to take out."""
        destination = Destination(self._backend, self._device)
        destination.spell = self._spell
        root = open_field(samples, destination, (), sample_indices, rows and count_rows(len(samples), rows))
        values, lacking = open_records(root) if self._are_mappings(root) else ({self.bare: samples}, {})
        found, keys = values, self.own if claim is None else [*self.own, *claim(values, self.rules)]
        values = dict(found)
        own = {key: root.child(key, values.pop(key)) for key in keys if key in values}
        if not (values or self._other_rules):
            follow_first_foreign(own.values())
            return OwnFields(samples, root, found, own, lacking, None)
        walk = self._planner.start_walk()
        structure = walk.record(root, DICT, values, lacking, self._other_rules)
        follow_first_foreign([*own.values(), *walk.arrays])
        others = partial(self._planner.plan_for(structure, walk).run, walk.fields)
        return OwnFields(samples, root, found, own, lacking, others)

    def _are_mappings(self, root: Field) -> bool:
        samples = root.values
        if root.present is not samples:
            raise root.error(root.first_absent(), "found None, but expected a sample.\nLeave it out.")
        mappings = {kind_of(cls) in ("mapping", "registered") for cls in root.types}
        if len(mappings) > 1:
            have_keys = [kind_of(type(each)) in ("mapping", "registered") for each in samples]
            raise mismatch(root, have_keys.index(not have_keys[0]))
        if False in mappings and self.bare is None:
            raise root.error(0, f"found {type(samples[0]).__name__}, but expected a mapping with {self.own[:3]}.")
        return True in mappings

    def _spell(self, path: Path, rule: str) -> str:
        """The usual advice would pad an image like text, or carry a mask along without heeding it."""
        name, caution = str(path[0]) if len(path) == 1 else "", ""
        if rule.startswith("Pad(") and name.startswith(_MEDIA_NAMES) and name != self.source:
            rule = "Media()"
        elif rule == "Pad()" and name and self.bare is not None:
            rule = f"Pad(like={'labels' if name.startswith(('decoder', 'label')) else self.bare!r})"
            if "completion_mask" in self.own and ("mask" in name or "weight" in name):
                caution = ", which only carries it along. If it says which tokens to score, name it completion_mask"
        return f"rules={spell_rule(path, rule).removeprefix('Collator(')[:-1]}{caution}"


@dataclass(slots=True)
class OwnFields:
    """One call's fields."""

    samples: Sequence[Any]
    root: Field
    values: Mapping[Any, Sequence[Any]]  # of all the samples' keys
    own: dict[Any, Field]
    lacking: Lacking
    collate_others: Callable[[], dict[Any, Any]] | None

    @property
    def destination(self) -> Destination:
        return self.root.destination

    @property
    def keys(self) -> list[Any]:
        return list(self.values)

    def peek(self, key: Any) -> Field:
        """A field of the samples, whoever collates it."""
        return self.own.get(key) or self.root.child(key, self.values[key])

    def __contains__(self, key: Any) -> bool:
        return key in self.own

    @property
    def sample_type(self) -> type:
        """The first sample's."""
        return dict if isinstance(self.samples, Records) else type(self.samples[0])

    def first_with(self, key: Any) -> int | None:
        return next(iter(self.own[key].rows), None)

    def field(self, key: Any, rule: Rule | None = None) -> Field:
        """A field that every sample must have, unless its rule is optional."""
        optional = rule is not None and rule.optional
        field = self.own.get(key)
        if field is None:
            if not optional:
                raise CollateError(f"no sample has this field; the fields are {self.keys[:20]}.", path=(key,))
            return self.root.child(key, [None] * len(self.samples))
        if rule is not None and key in self.lacking:
            require_optional(field, self.lacking[key], rule)
        return field if optional else required(field)

    def with_others(self, batch: dict[Any, Any]) -> dict[Any, Any]:
        others = self.collate_others() if self.collate_others else {}
        for key, value in others.items():
            if key in batch:
                raise CollateError(
                    "the batch needs this key for a field of its own.\nRename the samples' field, or Drop() it.",
                    path=(key,),
                )
            batch[key] = value
        return batch


def required(field: Field) -> Field:
    if field.present is not field.values:
        raise field.error(field.first_absent(), "the field is missing or None.\nEvery sample needs it.")
    return field
