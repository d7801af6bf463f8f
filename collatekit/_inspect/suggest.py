"""Rules for some samples, as code to paste."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from types import NoneType
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._backends import is_array_type
from .._base.dtypes import info
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._base.options import integer
from .._collator.classify import KEEP, classify
from .._collator.collator import Collator
from .._collator.records import ValuesByKey, common_container, open_records
from .._columns.column import Column
from .._columns.destination import Destination
from .._columns.field import Field, as_samples, iterate
from .._columns.gathering import read_arrays
from .._rules import Concat, Keep, Pad, Stack, rule_for
from .._rules.settings import Settings
from .._tables.arrays import Arrays
from .._tables.reading import TableRows, is_table, table_kind
from .._tables.whole import Records
from .._tree import Container, is_array, kind_of, willing_container
from .advice import Advice, Code, code_lines, placeholder, rules_of, take_out_unnamed
from .graphs import advise_graphs, is_graph


def suggest(samples: Any, *, limit: int = 256) -> str:
    """Code for a collator that takes these samples, with notes on what is ragged or absent, and on waste.

    Every fill in it is a placeholder, and is marked as one: only you know your pad id.

    Args:
        samples: A list, a dataset or any iterable, or a table as `from_columns` takes it.
        limit: How many samples to read from its start.

    Examples:
        >>> ck.suggest([{"ids": [5, 6, 7]}, {"ids": [8]}])
        # From 2 samples; others may differ.
        ck.Collator(
            {
                'ids': ck.Pad(0, mask=True),  # ragged, 1 to 3; padding would be 33%; the fill 0 is a placeholder
            },
        )
    """
    limit = min(integer("limit", limit, 1), sys.maxsize)
    by_index = hasattr(samples, "__getitem__") and hasattr(samples, "__len__") and not hasattr(samples, "__iter__")
    if table_kind(type(samples))[1] == "table" or (is_table(samples) and not by_index):
        return _suggest_for_table(TableRows(samples, limit))
    if by_index:
        samples = [samples[at] for at in range(min(limit, len(samples)))]
    taken = as_samples(islice(iterate(samples), limit))
    kept = as_samples([sample for sample in taken if sample is not None])
    advice = _advise(Field(kept, Destination(), ()))
    skipped = [f"    skip_none=True,  # {len(taken) - len(kept)} samples are None"] if len(kept) < len(taken) else []
    return _code(f"From {len(taken)} samples; others may differ.", advice, skipped, kept)


def _suggest_for_table(table: TableRows) -> str:
    advice = _keep_narrow(table, _advise(Field(table.rows, Destination(), ())))
    return _code(f"From {len(table)} rows; others may differ. Give the table to its from_columns.", advice, [], table)


def _keep_narrow(column: Any, advice: Any) -> Any:
    """Arrow's lists take the dtype of Python's, which for narrow floats and bytes is several times the size."""
    if isinstance(column, Records) and not isinstance(advice, Advice):
        found = {key: _keep_narrow(each, (advice or {}).get(key)) for key, each in column.columns.items()}
        return {key: each for key, each in found.items() if each} or None
    if not isinstance(column, Arrays) or column.keeps_dtype or not column.levels:
        return advice
    dtype = column.chunks[0].dtype.name
    rule, note, _ = advice or Advice(Stack(), "")
    if dtype not in ("float16", "float32", "uint8") or not rule_for(rule).makes_arrays:
        return advice
    return Advice(replace(rule, dtype=dtype), "; ".join(filter(None, [note, f"stored as {dtype}"])))


def _code(heading: str, advice: Any, options: list[str], samples: Any) -> str:
    default = take_out_unnamed(advice)
    lines = [] if advice is None else code_lines(advice, "", "    ")
    if default:
        lines += code_lines(default, "default=", "    ")
    # The samples may hold what no rule mends. Better that error now than code that fails.
    Collator(rules_of(advice), default=rules_of(default))(samples)
    body = "\n".join(["", *lines, *options, ""]) if lines or options else ""
    return Code(f"# {heading}\nck.Collator({body})")


def _advise(field: Field) -> Advice | dict[Any, Any] | None:
    """None where the field needs no rule."""
    if len(field.path or ()) > MAX_DEPTH:
        raise field.error(0, TOO_DEEP)
    count, absent = len(field.values), len(field.values) - len(field.present)
    notes = [f"absent in {absent} of {count} samples"] if absent else []
    given = field.with_values(field.present, field.rows)
    if len(given.types) == 1 and is_graph(type(given.values[0])) and not absent:
        found = advise_graphs(given.values)
        return found if isinstance(found, Advice) or not field.path else _below(field.path, found)
    try:
        rule = classify(Settings(), given)
        if rule is KEEP and not absent and (container := _object_with_data(given)):
            return _advise_record(field, container) or {}
        if rule is KEEP and given.types == {list} and _are_numeric_mappings(given):
            notes.append("lists of mappings; a dict of rules would batch their fields")
        if rule is KEEP and given.present and all(map(_is_image, given.types)):
            return _advise_arrays(given, notes) or Advice(Stack(), "objects that NumPy converts")
        if rule is not None and rule is not KEEP:
            return _advise_arrays(given, notes)
        container = common_container(given, None) if rule is None else None
    except CollateError as error:
        with contextlib.suppress(CollateError):
            nested = Pad(nested=True, mask=True, optional=bool(absent))
            real = BatchArray(Collator(nested)(field.values).mask).host()
            notes.append(f"lists of ragged sequences; padding would be {1 - real.sum() / max(real.size, 1):.0%}")
            return Advice(nested, "; ".join([*notes, placeholder(0)]))
        notes.append(f"left a list: {str(error).splitlines()[0]}")
    if not notes and rule is KEEP and not field.path and list in field.types:
        notes.append("lists that are no array")  # without the rule, unbatch would take their batch for one record
    if notes:
        return Advice(Keep(optional=bool(absent)), "; ".join(notes))
    return None if rule is KEEP else _advise_record(field, container)


def _below(path: Path, advice: Any) -> Any:
    """A graph's rules, with their paths from the top of a sample that holds the graph."""
    if isinstance(advice, dict):
        return {key: _below(path, each) for key, each in advice.items()}
    into = getattr(advice.rule, "index_into", None)
    if not isinstance(into, tuple | list):
        return advice
    names = [(*path, *it) if isinstance(it, tuple) else it for it in (into if isinstance(into, list) else [into])]
    return advice._replace(rule=replace(advice.rule, index_into=names if isinstance(into, list) else names[0]))


def _object_with_data(field: Field) -> Container | None:
    """That of objects which stay a list without a rule, though they open and hold numbers."""
    container = willing_container(field.values[0]) if field.only_type() else None
    values = () if container is None else container.open(field.values[0]).values()
    return container if any(is_array(value) or kind_of(type(value)) in ("number", "list") for value in values) else None


def _are_numeric_mappings(field: Field) -> bool:
    first = next((items[0] for items in field.values if items), None)
    return isinstance(first, Mapping) and any(kind_of(type(it)) in ("number", "array", "list") for it in first.values())


def _is_image(cls: type) -> bool:
    """Such as PIL's, which a collator leaves in a list unless it has a rule."""
    return hasattr(cls, "__array_interface__") and not is_array_type(cls)


def _advise_record(field: Field, container: Any) -> dict[Any, Any] | None:
    columns = {key: values for key, values in open_records(field, container)[0].items() if key not in container.static}
    found = {key: _advise(field.child(key, values)) for key, values in columns.items()}
    for key in columns if container.is_mapping else ():
        advice, name = found[key], f"{key}_mask"
        if (
            key == "input_ids"
            and "attention_mask" in columns
            and isinstance(advice, Advice)
            and rule_for(advice.rule).pads
        ):
            name = "attention_mask"  # as tokenizers call it
            advice = advice._replace(rule=replace(advice.rule, mask=name))
        if isinstance(advice, Advice) and getattr(advice.rule, "mask", False) and name in columns:
            try:
                Collator({key: advice.rule}).from_columns({key: columns[key], name: columns[name]})
                if rule_for(advice.rule).pads and f"{key}_lengths" not in columns and _has_holes(columns[name]):
                    advice = advice._replace(rule=replace(advice.rule, lengths=True))
                found[name], found[key] = (
                    None,
                    advice._replace(note=f"{advice.note}; the samples carry {name!r}"),
                )
            except CollateError:
                while name in columns:
                    name += "_"
                found[key] = advice._replace(rule=replace(advice.rule, mask=name))
    if container.is_mapping and not container.needs_rows and "edge_index" in columns:
        found |= _advise_graph(field, columns)
    return {key: advice for key, advice in found.items() if advice is not None} or None


def _has_holes(masks: Sequence[Any]) -> bool:
    """A mask that ends in False does not tell its sample's length."""
    column = read_arrays(Field(masks, Destination("numpy")), kind="b")
    return not column.compute.to_host(column.as_flat()).all()


def _advise_graph(field: Field, values: ValuesByKey) -> dict[Any, Advice]:
    """Graphs are joined and not padded. A padded `edge_index` would add edges to node 0."""
    lengths = {}
    for key, each in values.items():
        with contextlib.suppress(CollateError):
            if type(key) is str and NoneType not in map(type, each):
                axis = int(key == "edge_index")
                lengths[key] = read_arrays(field.child(key, each)).measure((axis,), len(each), "")[1].ravel().tolist()
    edges = lengths.pop("edge_index", None)
    # Of the fields that the indices fit, the nodes have the usual name, or else not the edges' number.
    for nodes in sorted(lengths, key=lambda key: (key not in ("x", "pos"), lengths[key] == edges)):
        advice = {
            key: Advice(Concat(offsets=True), "one entry for each node")
            for key in lengths
            if lengths[key] == lengths[nodes]
        }
        advice |= {
            key: Advice(Concat(offsets=True), "one entry for each edge")
            for key in lengths
            if key not in advice and lengths[key] == edges
        }
        advice[nodes] = Advice(Concat(offsets=True, sample_index=True), "the nodes")
        advice["edge_index"] = Advice(Concat(axis=1, offsets=True, index_into=nodes), f"indices into {nodes!r}")
        with contextlib.suppress(CollateError):
            Collator(rules_of(advice)).from_columns({key: values[key] for key in advice})
            return advice
    return {}


def _advise_arrays(field: Field, notes: list[str]) -> Advice | None:
    options: dict[str, Any] = {"optional": True, "mask": True} if notes else {}
    try:
        column = read_arrays(field)
    except CollateError as error:
        if "no common dtype" not in str(error):
            raise
        column = read_arrays(field, "float32")
        options["dtype"] = "float32"
        notes = [*notes, "its dtypes have no common one, so check dtype="]
    fill = {"f": 0.0, "c": 0.0, "b": False}.get(info(column.dtype).kind, 0)
    sizes = _sizes(column)
    axes = tuple(np.flatnonzero(sizes.min(axis=0) != sizes.max(axis=0)).tolist())
    if not axes:
        rule = Stack(**options, fill=fill if "mask" in options else None)
        return Advice(rule, "; ".join(notes + [placeholder(fill)] * ("mask" in options))) if options else None
    spans = " by ".join(f"{sizes[:, axis].min()} to {sizes[:, axis].max()}" for axis in axes)
    share = 1 - sizes[:, axes].prod(axis=1).mean() / sizes[:, axes].max(axis=0).prod()
    notes = [*notes, f"ragged, {spans}; padding would be {share:.0%}", placeholder(fill)]
    options["mask"] = True
    return Advice(Pad(fill, axis=axes if len(axes) > 1 else axes[0], **options), "; ".join(notes))


def _sizes(column: Column) -> Any:
    shape = column.sample_shape()
    column.require_same_shapes([len(other) == len(shape) for other in column.shapes], "")
    if column.blanks and not shape:
        raise column.differs(column.blanks[0], (0,), "")
    shapes = [*column.shapes, *[(0, *shape[1:])] * len(column.blanks)]
    return np.array(shapes, np.int64).reshape(len(shapes), len(shape))
