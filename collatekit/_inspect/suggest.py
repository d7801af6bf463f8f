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

from .._backends import is_array, is_array_type
from .._base.dtypes import info
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._base.names import IGNORE_INDEX, fill_for
from .._base.options import integer
from .._collator.collator import Collator
from .._columns.column import TAKE_FIRST, ArrayColumn
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import read_arrays
from .._columns.numbers import scan
from .._columns.sources import as_samples, is_map_style, iterate
from .._layouts.batch_array import BatchArray
from .._layouts.concat.rule import Concat
from .._layouts.pad.rule import Pad
from .._layouts.plain import Keep
from .._layouts.rule import rule_for
from .._layouts.settings import Settings
from .._layouts.stack.rule import Stack
from .._layouts.width import normalize_axes
from .._recipes.advice import is_per_token
from .._samples.classify import KEEP, classify
from .._samples.walk import ValuesByKey, common_container, open_records
from .._tables.arrays import Arrays
from .._tables.reading import TableRows, is_table, table_kind
from .._tables.whole import Records
from .._tree import Container, kind_of, willing_container
from .advice import Advice, Code, code_lines, extract_default, pads, placeholder, rules_of, simplify, with_options
from .graphs import advise_graphs, advise_graphs_tuples, is_graph, is_graphs_tuple


def suggest(samples: Any, *, limit: int = 256) -> str:
    """Code for a collator that takes these samples, with notes on what is ragged or absent, and on waste.

    A fill of 0 is a placeholder, and is marked as one: only you know your pad id. Labels get -100.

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
    by_index = is_map_style(samples)
    if table_kind(type(samples))[1] == "table" or (is_table(samples) and not by_index):
        table = TableRows(samples, limit)
        advice = _keep_narrow(table, _advise(Field(table.rows, Destination(), ())))
        return _code(f"From {len(table)} rows; others may differ. Give the table to its from_columns.", advice, table)
    if by_index:
        samples = [samples[at] for at in range(min(limit, len(samples)))]
    taken = as_samples(islice(iterate(samples), limit))
    kept = as_samples([sample for sample in taken if sample is not None])
    advice = _advise(Field(kept, Destination(), ()))
    return _code(f"From {len(taken)} samples; others may differ.", advice, kept, len(taken) - len(kept))


def _keep_narrow(column: Any, advice: Any) -> Any:
    """Add `dtype=` for Arrow's lists of narrow floats and bytes, which would otherwise widen as Python's do."""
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


def _code(heading: str, advice: Any, samples: Any, skipped: int = 0) -> str:
    """Return the collator's code, after simplifying its rules until it takes the samples."""
    default = extract_default(advice)
    while error := _error_of(advice, default, samples):
        advice = simplify(advice, error.path or (), error)
    lines = [] if advice is None else code_lines(advice, "", "    ")
    if default:
        lines += code_lines(default, "default=", "    ")
    if skipped:
        lines.append(f"    skip_none=True,  # {skipped} samples are None")
    body = "\n".join(["", *lines, ""]) if lines else ""
    return Code(f"# {heading}\nck.Collator({body})")


def _error_of(advice: Any, default: Advice | None, samples: Any) -> CollateError | None:
    try:
        Collator(rules_of(advice), default=rules_of(default))(samples)
    except CollateError as error:
        return error
    return None


def _advise(field: Field) -> Advice | dict[Any, Any] | None:
    """Return the advice for a field, or None if it needs no rule."""
    if len(field.path or ()) > MAX_DEPTH:
        raise field.error(0, TOO_DEEP)
    count, absent = len(field.values), len(field.values) - len(field.present)
    notes = [f"absent in {absent} of {count} samples"] if absent else []
    given = field.with_values(field.present, field.rows)
    if len(given.types) == 1 and is_graphs_tuple(type(given.values[0])) and not absent:
        return advise_graphs_tuples(given.values, field.path or ())
    if len(given.types) == 1 and is_graph(type(given.values[0])) and not absent:
        return _prefix_paths(field.path or (), advise_graphs(given.values))
    try:
        rule = classify(Settings(), given)
        if rule is KEEP and not absent and (container := _object_with_data(given)):
            return _advise_record(field, container) or {}
        if rule is KEEP and given.types == {list} and _are_numeric_mappings(given):
            notes.append("lists of mappings; a dict of rules would batch their fields")
        if rule is KEEP and given.present and all(map(_converts_to_array, given.types)):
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


def _prefix_paths(path: Path, advice: Any) -> Any:
    """Make the paths in a graph's rules start at the top of the sample, which holds the graph at `path`."""
    if isinstance(advice, dict):
        return {key: _prefix_paths(path, each) for key, each in advice.items()}
    into = getattr(advice.rule, "index_into", None)
    if not path or not isinstance(into, tuple | list):
        return advice
    if isinstance(into, tuple):
        return with_options(advice, index_into=(*path, *into))
    return with_options(advice, index_into=[(*path, *it) if isinstance(it, tuple) else it for it in into])


def _object_with_data(field: Field) -> Container | None:
    """Return the container of objects that hold numbers and can be opened, but stay a list without a rule."""
    if not field.only_type() or (container := willing_container(field.values[0])) is None:
        return None
    values = container.open(field.values[0]).values()
    return container if any(is_array(value) or kind_of(type(value)) in ("number", "list") for value in values) else None


def _are_numeric_mappings(field: Field) -> bool:
    first = next((items[0] for items in field.values if items), None)
    return isinstance(first, Mapping) and any(kind_of(type(it)) in ("number", "array", "list") for it in first.values())


def _converts_to_array(cls: type) -> bool:
    """Return whether NumPy converts this class, as it does PIL's images. Without a rule they stay a list."""
    return (hasattr(cls, "__array_interface__") or hasattr(cls, "__array__")) and not is_array_type(cls)


def _advise_record(field: Field, container: Any) -> dict[Any, Any] | None:
    columns = {key: values for key, values in open_records(field, container)[0].items() if key not in container.static}
    found = {key: _advise(field.child(key, values)) for key, values in columns.items()}
    if container.is_mapping:
        _use_own_masks(found, columns)
        _use_own_padding_masks(found, columns)
        if "input_ids" in columns:
            found |= _advise_labels(found, columns)
        if not container.needs_rows and "edge_index" in columns:
            found |= _advise_graph(field, columns)
    return {key: advice for key, advice in found.items() if advice is not None} or None


def _use_own_masks(found: dict[Any, Any], columns: ValuesByKey) -> None:
    """Where the samples have a field with a mask's name, advise it as that mask, or else rename the mask."""
    for key in columns:
        advice, name = found[key], f"{key}_mask"
        if key == "input_ids" and "attention_mask" in columns and pads(advice):
            name = "attention_mask"  # as tokenizers call it
            advice = with_options(advice, mask=name)
        if isinstance(advice, Advice) and getattr(advice.rule, "mask", False) and name in columns:
            try:
                Collator({key: advice.rule}).from_columns({key: columns[key], name: columns[name]})
                if pads(advice) and f"{key}_lengths" not in columns and _has_holes(columns[name], advice.rule.nested):
                    advice = with_options(advice, lengths=True)
                found[name] = None
                found[key] = advice._replace(note=f"{advice.note}; the samples carry {name!r}")
            except CollateError:
                while name in columns:
                    name += "_"
                found[key] = with_options(advice, mask=name)


def _use_own_padding_masks(found: dict[Any, Any], columns: ValuesByKey) -> None:
    """Where the samples have bools with a padding mask's name and a padded field's lengths, advise them as that."""
    for key in columns:
        for name in (f"{key}_padding_mask", f"{key}_is_pad", "padding_mask"):
            if name == key or found.get(name) is None or not pads(found[key]) or found[key].rule.padding_mask:
                continue
            with contextlib.suppress(CollateError):
                if advice := _with_padding_mask(found[key], key, name, columns):
                    found[key], found[name] = advice, None


def _with_padding_mask(advice: Advice, key: Any, name: str, columns: ValuesByKey) -> Advice | None:
    """Return the advice with the field `name` as its padding mask. None unless it is bool; a misfit raises."""
    axes = tuple(range(len(normalize_axes(advice.rule.axis))))
    marks = BatchArray(Collator(Pad(axis=axes, nested=advice.rule.nested, optional=True))(columns[name]))
    if marks.dtype != "bool":  # integers under such a name are as often 1 on real data
        return None
    mask = rule_for(advice.rule).added_keys(key).get("mask")
    advice = with_options(advice, padding_mask=name == f"{key}_padding_mask" or name)
    if mask not in columns:
        advice = with_options(advice, mask=False)
    if f"{key}_lengths" not in columns and marks.host().any():  # then the mask may not tell a sample's length
        advice = with_options(advice, lengths=True)
    Collator({key: advice.rule}).from_columns({each: columns[each] for each in (key, name, mask) if each in columns})
    return advice._replace(note=f"{advice.note}; the samples carry {name!r}, True on padding by its name")


def _advise_labels(found: dict[Any, Any], columns: ValuesByKey) -> dict[Any, Advice]:
    """Make the fields that are padded with -100 follow `input_ids` where they can, and name a fitting recipe."""
    padded = {key: each for key, each in found.items() if pads(each)}
    labels = {}
    for key, (rule, note, _) in padded.items():
        if rule.fill != IGNORE_INDEX or key == "input_ids" or f"{key}_mask" in columns:
            continue
        ids = padded.get("input_ids")
        if ids and rule.axis == ids.rule.axis == 0 and not ids.rule.nested and is_per_token(columns, key, "input_ids"):
            rule = replace(rule, like="input_ids", mask=False)
            recipe = "for a language model, ck.CausalLM(pad_id)"
        else:
            recipe = "for an encoder and a decoder, ck.Seq2Seq(pad_id)"
        labels[key] = Advice(rule, f"{note}; {recipe} builds this batch" if key == "labels" else note)
    return labels


def _has_holes(masks: Sequence[Any], is_nested: bool) -> bool:
    """Return whether any mask holds a False. Such a mask may not tell its sample's length."""
    if is_nested:
        return not BatchArray(Collator(Pad(1, nested=True, optional=True))(masks)).host().all()
    column = read_arrays(Field(masks, Destination("numpy")), kind="b")
    return not column.compute.to_host(column.as_flat()).all()


def _advise_graph(field: Field, values: ValuesByKey) -> dict[Any, Advice]:
    """Return rules that join graphs, or none if none fit. A padded `edge_index` would add edges to node 0."""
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
    """Return a `Stack` or a `Pad` for a numeric field, or None if it stacks without a rule."""
    options: dict[str, Any] = {"optional": True, "mask": True} if notes else {}
    try:
        column = read_arrays(field)
    except CollateError:
        if not _fails_by_type(field):
            raise
        column = read_arrays(field, "float32")
        options["dtype"] = "float32"
        notes = [*notes, "its dtypes have no common one, so check dtype="]
    sizes = _sizes(column)
    axes = tuple(np.flatnonzero(sizes.min(axis=0) != sizes.max(axis=0)).tolist())
    if not (axes or "optional" in options):
        return Advice(Stack(**options), "; ".join(notes)) if options else None
    if "optional" in options or column.blanks:  # a batch may then have no sample that tells these
        shape = tuple(None if axis in axes else size for axis, size in enumerate(sizes[0].tolist()))
        options |= {"dtype": column.dtype, "shape": shape}
    fill, why = _fill(column)
    if fill == IGNORE_INDEX and info(column.dtype).kind == "u":
        options["dtype"] = "int64"
    if not axes:
        return Advice(Stack(**options, fill=fill), "; ".join([*notes, why]))
    spans = " by ".join(f"{sizes[:, axis].min()} to {sizes[:, axis].max()}" for axis in axes)
    share = 1 - sizes[:, axes].prod(axis=1).mean() / sizes[:, axes].max(axis=0).prod()
    notes = [*notes, f"ragged, {spans}; padding would be {share:.0%}", why]
    if column.looks_tokenized:
        notes.append(TAKE_FIRST)
    options["mask"] = True
    return Advice(Pad(fill, axis=axes if len(axes) > 1 else axes[0], **options), "; ".join(notes))


def _fails_by_type(field: Field) -> bool:
    """Return whether the field is unreadable even with its Python numbers zeroed, and so not for one's size."""
    zeros = {"b": False, "i": 0, "f": 0.0, "c": 0j}
    values = list(field.values)
    with contextlib.suppress(CollateError):
        for row in field.rows:
            if (numbers := scan(field.with_values([values[row]]))) and numbers.kind:
                values[row] = zeros[numbers.kind]
        read_arrays(field.with_values(values))
        return False
    return True


def _fill(column: ArrayColumn) -> tuple[Any, str]:
    """Return the fill to advise, and a note that explains it."""
    kind, path, compute = info(column.dtype).kind, column.field.path, column.compute
    fill = fill_for(path[-1], kind.replace("u", "i")) if path else None
    if fill is True:
        return fill, "True on padding, as its name says"
    if fill is None and kind == "i" and compute.has_values and IGNORE_INDEX in compute.to_host(column.as_flat()):
        fill = IGNORE_INDEX
    if fill is not None:
        return fill, f"{fill} keeps padding out of the loss"
    fill = {"f": 0.0, "c": 0.0, "b": False}.get(kind, 0)
    return fill, placeholder(fill)


def _sizes(column: ArrayColumn) -> Any:
    """Return the samples' shapes as the rows of an array."""
    shape = column.sample_shape()
    column.require_same_shapes([len(other) == len(shape) for other in column.shapes], "")
    if column.blanks and not shape:
        raise column.differs(column.blanks[0], (0,), "")
    shapes = [*column.shapes, *[(0, *shape[1:])] * len(column.blanks)]
    return np.array(shapes, np.int64).reshape(len(shapes), len(shape))
