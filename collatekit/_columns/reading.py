"""From a field's values, as users bring them, to a column."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend, cache_by_type, library_of
from .._base.dtypes import holds_integer, info, promote
from .._base.errors import CollateError
from .._tree import kind_of
from .column import Column, Declared
from .field import Field
from .numbers import SEQUENCES, Numbers, require_regular, scan, unfold

_REFUSED = {
    "MaskedArray": "a masked array, whose mask would be lost.\nPass filled() and the mask as two fields",
    "MaskedTensor": "a masked tensor, whose mask would be lost.\nPass its data and its mask as two fields",
    "Series": "a pandas Series, whose index would be lost.\nPass to_numpy() or to_dict()",
}


def read(field: Field, dtype: str | None = None, shape: Declared | None = None, kind: str = "i") -> Column:
    """`kind` is the kind of number to assume where every list is empty."""
    refuse_unfaithful(field)
    if np.ndarray in field.types and any(
        [type(value) is np.ndarray and value.dtype.hasobject for value in field.present]
    ):
        field = field.with_values(list(map(as_list, field.values)))
    if all(kind_of(cls) == "array" for cls in field.types) and field.present:
        column = _arrays(field, field.present, field.slots, dtype)
    elif numbers := field.scanned or scan(field):
        field.scanned = None  # the column owns them now
        column = _numbers(field, numbers, field.destination.output(), dtype, kind)
    else:
        column = _mixture(field, dtype)
    if shape is not None:
        column.declared = shape
        for slot, found in zip(column.slots, column.shapes, strict=True):
            if len(found) != len(shape) or any(s not in (None, f) for s, f in zip(shape, found, strict=True)):
                raise field.error(slot, f"shape {tuple(found)}, but the rule's shape= is {shape}.")
    return column


def as_list(value: Any) -> Any:
    """An object array, which is how tables hold nested lists, as a list."""
    return value.tolist() if type(value) is np.ndarray and value.dtype.kind == "O" else value


@cache_by_type
def _refusal(cls: type) -> str | None:
    return next((_REFUSED[base.__name__] for base in cls.__mro__ if base.__name__ in _REFUSED), None)


def refuse_unfaithful(field: Field) -> None:
    for cls in field.types:
        if reason := _refusal(cls):
            slot = next(slot for slot in field.slots if type(field.values[slot]) is cls)
            raise field.error(slot, f"found {reason}, or use Keep().")


def _numbers(field: Field, numbers: Numbers, output: Backend, dtype: str | None, kind: str) -> Column:
    flat, shapes, slots = numbers.flat, numbers.shapes, field.slots
    target = output.resolve_dtype(dtype) if dtype else _default(output, numbers.kind or kind)
    column = Column(field, HOST, output, HOST.dtype_name(flat.dtype), shapes, slots, flat=flat)
    for position, value in numbers.integers:
        if not holds_integer(target, value):
            raise column.misfit(position, value, target)
    if numbers.kind is None:
        column.flat, column.dtype = np.empty(0, HOST.storage(target)), target
    column.convert(target)
    if shapes and shapes[0] and (0,) in shapes:
        column.blanks = [slot for slot, shape in zip(slots, shapes, strict=True) if shape == (0,)]
        column.slots = [slot for slot, shape in zip(slots, shapes, strict=True) if shape != (0,)]
        column.shapes = [shape for shape in shapes if shape != (0,)]
    return column


def _default(output: Backend, kind: str) -> str:
    return "bool" if kind == "b" else output.default_dtype(kind)


def _arrays(field: Field, arrays: Sequence[Array], slots: Sequence[int], dtype: str | None) -> Column:
    output, compute, arrays = _gather(field, arrays, slots)
    if (
        compute is HOST
        and len(field.types) == 1
        and isinstance(arrays[0], np.generic)
        and arrays[0].dtype.kind in "biufc"
    ):
        flat = np.array(arrays)
        column = Column(field, HOST, output, HOST.dtype_name(flat.dtype), [()] * len(slots), slots, flat=flat)
        column.convert(output.resolve_dtype(dtype or column.dtype))
        return column
    found = {array.dtype for array in arrays}
    if compute is HOST and not (field.types == {np.ndarray} and all(each.isnative for each in found)):
        arrays = HOST.lower(arrays)[1]
    shapes = [array.shape for array in arrays]
    try:
        names = {compute.dtype_name(each) for each in found}
    except CollateError as error:
        odd = next(at for at, array in enumerate(arrays) if not compute.knows(array.dtype))
        raise field.error(slots[odd], str(error)) from None
    target = dtype or promote(names)
    if target is None:
        raise _no_common_dtype(field, [compute.dtype_name(array.dtype) for array in arrays], slots)
    target = output.resolve_dtype(target)
    column = Column(field, compute, output, names.pop(), shapes, slots, arrays)
    if names:
        _unify(column, target)
    if compute.name != output.name:
        column.move_to(HOST)
    column.convert(target)
    return column


def _gather(field: Field, arrays: Sequence[Array], slots: Sequence[int]) -> tuple[Backend, Backend, Sequence[Array]]:
    """Where the batch belongs, and the arrays on one backend that can work on them."""
    if field.types == {np.ndarray}:
        return field.destination.output(HOST), HOST, arrays
    examples = {type(array): array for array in arrays} if len(field.types) > 1 else {None: arrays[0]}
    libraries = set(map(library_of, examples.values()))
    library = libraries.pop()
    source = None if libraries or library.refusal(arrays) else library.locate(arrays)
    if source is HOST:
        return field.destination.output(HOST), HOST, arrays
    if source is not None:
        return field.destination.output(source), *source.lower(arrays)
    sources = []
    for slot, each in zip(slots, arrays, strict=True):
        library = library_of(each)
        if reason := library.refusal([each]):
            raise field.error(slot, f"found {reason}, or use Keep().")
        sources.append(library.locate([each]) or library)
    if not field.destination.names_library:
        odd = next(at for at, source in enumerate(sources) if source is not sources[0])
        raise field.error(
            slots[odd],
            f"an array of {sources[odd]}, but sample {field.number(slots[0])} has one of {sources[0]}.\n"
            "Move the samples together, or say where the batch goes with a Collator's backend= and device=.",
        )
    outputs = {field.destination.output(source) for source in sources}
    output = outputs.pop() if len(outputs) == 1 else field.destination.output()
    compute = output if output.keeps_gradients or output.accelerator else HOST
    moved = []
    for each, source in zip(arrays, sources, strict=True):
        name = source.dtype_name(each.dtype)
        moved.append(compute.adopt(each, source, name if compute is HOST else compute.resolve_dtype(name)))
    return output, compute, moved


def _no_common_dtype(field: Field, names: Sequence[str], slots: Sequence[int]) -> CollateError:
    firsts = dict(zip(names[::-1], slots[::-1], strict=True))
    pairs = [(a, b) for a in firsts for b in firsts if firsts[a] < firsts[b] and promote({a, b}) is None]
    one, other = min(pairs, key=lambda pair: firsts[pair[1]])
    return field.error(
        firsts[other],
        f"dtype {other}, but sample {field.number(firsts[one])} has {one}, and they have no common dtype.\n"
        "Convert the samples, or choose one with a rule's dtype=.",
    )


def _unify(column: Column, target: str) -> None:
    """Bring samples of several dtypes to one, with one check and one conversion for each dtype."""
    compute, arrays = column.compute, list(column.arrays())
    column.afford_copy(target)
    groups: dict[str, list[int]] = {}
    for at, each in enumerate(arrays):
        groups.setdefault(compute.dtype_name(each.dtype), []).append(at)
    for name, members in groups.items():
        parts, slots = [arrays[at] for at in members], [column.slots[at] for at in members]
        group = Column(column.field, compute, column.output, name, [part.shape for part in parts], slots, parts)
        group.convert(target)
        for at, part in zip(members, group.arrays(), strict=True):
            arrays[at] = part
    column.parts, column.dtype = arrays, target


def _mixture(field: Field, dtype: str | None) -> Column:
    """Arrays beside Python numbers, lists of arrays, and objects that convert to arrays."""
    values = list(field.values)
    python: list[Any] = [None] * len(values)
    for slot in field.slots:
        if kind_of(type(values[slot])) != "array":
            values[slot] = _as_array(field, slot, dtype)
            if values[slot] is None:
                python[slot] = field.values[slot]
    given, listed = field.with_values(values), field.with_values(python)
    numbers = scan(listed)
    assert numbers is not None
    column = _arrays(given, given.present, given.slots, dtype)
    if dtype is None and numbers.kind and not (numbers.kind == "i" and info(column.dtype).kind in "fc"):
        default = _default(column.output, numbers.kind)
        dtype = promote({column.dtype, default})
        if dtype is None:
            raise _no_common_dtype(field, [column.dtype, default], [given.slots[0], listed.slots[0]])
        column.convert(dtype)
    extra = _numbers(listed, numbers, column.output, column.dtype, "i")
    column.field, column.blanks = field, extra.blanks
    merge(column, extra)
    return column


def merge(column: Column, extra: Column) -> None:
    """Add the samples of another column of the same dtype, which fill other rows."""
    if extra.slots:
        extra.move_to(column.compute)
        parts = dict(zip([*column.slots, *extra.slots], [*column.arrays(), *extra.arrays()], strict=True))
        column.slots = sorted(parts)
        column.parts = [parts[slot] for slot in column.slots]
        column.shapes = [part.shape for part in column.parts]


def _as_array(field: Field, slot: int, dtype: str | None) -> Array:
    """One sample as an array, or None if it is Python numbers."""
    value = field.values[slot]
    sample = unfold(field, slot, SEQUENCES)
    if sample.python:
        return None
    if sample.shape and all(kind_of(cls) in ("array", "number") for cls in sample.types):
        require_regular(field, slot, sample)
        items = read(field.with_values(sample.leaves, [field.number(slot)] * len(sample.leaves)), dtype)
        shape = tuple(items.shapes[0])
        if any(other != shape for other in items.shapes):
            raise field.error(
                slot,
                "its arrays differ in shape, so it is no array.\n"
                f"To pad them: {field.fix('Pad(nested=True)', 'Collator(Pad(nested=True))')}. "
                "To leave it a list: Keep().",
            )
        return items.deliver(items.compute.reshape(items.flatten(), (*sample.shape, *shape)), None)
    if type(value).__module__.partition(".")[0] == "pandas":
        raise field.error(
            slot, f"found a pandas {type(value).__name__}, whose labels or gaps would be lost.\nPass to_numpy()."
        )
    if isinstance(value, array.array | memoryview | bytearray) or any(
        hasattr(value, name) for name in ("__array__", "__array_interface__")
    ):
        return np.asarray(value)
    if sample.shape and any(issubclass(cls, SEQUENCES) for cls in sample.types):
        raise field.error(slot, "its lists are nested unevenly, so it is no array.\nUse Keep().")
    odd = next(leaf for leaf in sample.leaves if kind_of(type(leaf)) != "number")
    name = "None" if odd is None else type(odd).__name__
    raise field.error(
        slot,
        f"found {f'a list that holds {name}' if sample.shape else name}, but expected an array or numbers.\n"
        f"To leave it a list: {field.fix('Keep()', 'Collator(Keep())')}.",
    )
