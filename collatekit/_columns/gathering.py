"""Reading a field in Python: arrays of any library, numbers, lists, and mixtures of them."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend, library_of
from .._base.distinct import distinct
from .._base.dtypes import holds_integer, info, promote
from .._base.errors import CollateError
from .._base.offsets import Shape
from .._tables.arrays import Arrays
from .._tree import kind_of, refusal_of
from .column import ArrayColumn, Declared, FlatColumn, PartsColumn
from .field import Field
from .foreign import require_faithful
from .numbers import SEQUENCES, Numbers, require_regular, scan, unfold


def read_arrays(
    field: Field, dtype: str | None = None, shape: Declared | None = None, kind: str = "i", defer: bool = False
) -> ArrayColumn:
    """Read the field in Python, without the core. The arguments are those of `read`."""
    whole = field.whole
    if isinstance(whole, Arrays) and (shapes := whole.shape_list()) is not None:
        column = _whole(field, whole, shapes, dtype, defer)
    else:
        column = _values(field, dtype, kind, defer)
    if shape is None:
        return column
    for row, found in zip(column.rows, column.shapes, strict=True):
        if len(found) != len(shape) or any(s not in (None, f) for s, f in zip(shape, found, strict=True)):
            raise field.error(row, f"shape {tuple(found)}, but the rule's shape= is {shape}.")
    return column.replace(declared=shape)


def _values(field: Field, dtype: str | None, kind: str, defer: bool) -> ArrayColumn:
    if field.whole is not None:
        field = field.with_values(list(field.values))
    if field.types != {np.ndarray}:
        refuse_unfaithful(field)
    if np.ndarray in field.types and any(
        [type(value) is np.ndarray and value.dtype.hasobject for value in field.present]
    ):
        field = field.with_values(list(map(as_list, field.values)))
    if set(map(kind_of, field.types)) == {"array"}:
        return _arrays(field, field.present, field.rows, dtype, defer)
    if numbers := field.numbers or scan(field):
        field.numbers = None  # the column owns them now
        return _numbers(field, numbers, field.destination.output(), dtype, kind, defer)
    return _mixture(field, dtype)


def _whole(field: Field, whole: Arrays, shapes: list[Shape], dtype: str | None, defer: bool) -> ArrayColumn:
    """A table's column, by one copy of its buffers."""
    if whole.keeps_dtype:
        chunks = Field(whole.chunks, field.destination, field.path)
        output, compute, arrays = _gather(chunks, whole.chunks, chunks.rows)
        if compute is HOST:
            arrays = HOST.lower(arrays)[1]
    else:
        output, compute, arrays = field.destination.output(), HOST, whole.chunks
    found = compute.dtype_name(arrays[0].dtype)
    column = ArrayColumn(field, compute, output, found, shapes, field.rows)
    column.require_affordable_copy(found)
    if dtype is None and not whole.keeps_dtype:
        dtype = default_dtype_for(output, info(found).kind)
    column = in_wanted_dtype(column.with_flat(compute.flatten(arrays)), output.resolve_dtype(dtype or found), defer)
    return column if whole.keeps_dtype and len(whole.levels) < 2 else _without_blanks(column)


def as_list(value: Any) -> Any:
    """An object array, which is how tables hold nested lists, as a list."""
    return value.tolist() if type(value) is np.ndarray and value.dtype.kind == "O" else value


def refuse_unfaithful(field: Field) -> None:
    for cls in field.types:
        if reason := refusal_of(cls):
            row = next(row for row in field.rows if type(field.values[row]) is cls)
            raise field.error(row, f"found {reason}, or use Keep().")


def _numbers(
    field: Field, numbers: Numbers, output: Backend, dtype: str | None, kind: str, defer: bool = False
) -> ArrayColumn:
    flat, shapes, rows = numbers.flat, numbers.shapes, field.rows
    target = output.resolve_dtype(dtype or default_dtype_for(output, numbers.kind or kind))
    column = FlatColumn(field, HOST, output, HOST.dtype_name(flat.dtype), shapes, rows, flat)
    for position, value in numbers.integers:
        if not holds_integer(target, value):
            raise column.misfit(position, value, target)
    if numbers.kind is None:
        column = column.replace(flat=np.empty(0, HOST.storage(target)), dtype=target)
    return _without_blanks(in_wanted_dtype(column, target, defer))


def _without_blanks(column: ArrayColumn) -> ArrayColumn:
    shapes, rows = column.shapes, column.rows
    if not (shapes and shapes[0] and (0,) in shapes):
        return column
    return column.replace(
        blanks=[row for row, shape in zip(rows, shapes, strict=True) if shape == (0,)],
        rows=[row for row, shape in zip(rows, shapes, strict=True) if shape != (0,)],
        shapes=[shape for shape in shapes if shape != (0,)],
    )


def default_dtype_for(output: Backend, kind: str) -> str:
    """Return the dtype that Python numbers of this kind become there."""
    return "bool" if kind == "b" else output.default_dtype(kind.replace("u", "i"))


def _arrays(
    field: Field, arrays: Sequence[Array], rows: Sequence[int], dtype: str | None, defer: bool = False
) -> ArrayColumn:
    output, compute, arrays = _gather(field, arrays, rows)
    if (
        compute is HOST
        and len(field.types) == 1
        and isinstance(arrays[0], np.generic)
        and arrays[0].dtype.kind in "biufc"
    ):
        flat = np.array(arrays)
        scalars = FlatColumn(field, HOST, output, HOST.dtype_name(flat.dtype), [()] * len(rows), rows, flat)
        return scalars.converted(output.resolve_dtype(dtype or scalars.dtype))
    dtypes, shapes = compute.headers(arrays)
    found = distinct(dtypes)
    if compute is HOST and not (field.types == {np.ndarray} and all(each.isnative for each in found)):
        arrays = HOST.lower(arrays)[1]
    try:
        names = {compute.dtype_name(each) for each in found}
    except CollateError:  # again, to name the sample
        names = {_dtype_name(field, row, compute, array) for row, array in zip(rows, arrays, strict=True)}
    target = dtype or promote(names)
    if target is None:
        raise _no_common_dtype(field, [compute.dtype_name(array.dtype) for array in arrays], rows)
    target = output.resolve_dtype(target)
    column: ArrayColumn = PartsColumn(field, compute, output, names.pop(), shapes, rows, arrays)
    if names:
        column = _unified(column, target)
    return in_wanted_dtype(column, target, defer)


def in_wanted_dtype(column: ArrayColumn, dtype: str, defer: bool = False) -> ArrayColumn:
    """Convert the column. With `defer`, only note the dtype as its `wanted`."""
    if defer:
        return column.replace(wanted=dtype)
    if column.compute.name != column.output.name:  # another library gets its arrays through NumPy
        column = column.moved(HOST)
    return column.converted(dtype)


def _gather(field: Field, arrays: Sequence[Array], rows: Sequence[int]) -> tuple[Backend, Backend, Sequence[Array]]:
    """Return where the batch belongs, one backend that can work on all the arrays, and the arrays there."""
    if field.types == {np.ndarray}:
        return field.destination.output(HOST), HOST, arrays
    libraries = {library_of(array) for array in dict(zip(map(type, arrays), arrays, strict=True)).values()}
    library = libraries.pop()
    source = None if libraries or library.refusal(arrays) else library.locate(arrays)
    if source is HOST:
        return field.destination.output(HOST), HOST, arrays
    if source is not None:
        return field.destination.output(source), *source.lower(arrays)
    sources = []
    for row, each in zip(rows, arrays, strict=True):
        library = library_of(each)
        if reason := library.refusal([each]):
            raise field.error(row, f"found {reason}, or use Keep().")
        sources.append(library.locate([each]) or library)
    if field.destination.named is None:
        odd = next(at for at, source in enumerate(sources) if source is not sources[0])
        raise field.error(
            rows[odd],
            f"an array of {sources[odd]}, but sample {field.sample_index(rows[0])} has one of {sources[0]}.\n"
            "Move the samples together, or say where the batch goes with a Collator's backend= and device=.",
        )
    outputs = {field.destination.output(source) for source in sources}
    output = outputs.pop() if len(outputs) == 1 else field.destination.output()
    compute: Backend = HOST
    if output.accelerator and any(source.accelerator for source in sources):
        compute = output
    elif output.keeps_gradients:  # host samples for an accelerator are sent as one batch
        compute = output.at("cpu")
    names = [_dtype_name(field, *each) for each in zip(rows, sources, arrays, strict=True)]
    if compute is not HOST and any(compute.resolve_dtype(name) != name for name in set(names)):
        compute = compute.at("cpu")  # the device would narrow them before they are checked
    return output, compute, list(map(compute.adopt, arrays, sources, names))


def _dtype_name(field: Field, row: int, source: Backend, array: Array) -> str:
    try:
        return source.dtype_name(array.dtype)
    except CollateError as error:
        raise field.error(row, str(error)) from None


def _no_common_dtype(field: Field, names: Sequence[str], rows: Sequence[int]) -> CollateError:
    firsts = dict(zip(names[::-1], rows[::-1], strict=True))
    pairs = [(a, b) for a in firsts for b in firsts if firsts[a] < firsts[b] and promote({a, b}) is None]
    one, other = min(pairs, key=lambda pair: firsts[pair[1]])
    return field.error(
        firsts[other],
        f"dtype {other}, but sample {field.sample_index(firsts[one])} has {one}, and they have no common dtype.\n"
        "Convert the samples, or choose one with a rule's dtype=.",
    )


def _unified(column: ArrayColumn, target: str) -> ArrayColumn:
    """Bring samples of several dtypes to one, with one check and one conversion for each dtype."""
    compute, arrays = column.compute, list(column.as_parts())
    column.require_affordable_copy(target)
    groups: dict[str, list[int]] = {}
    for at, each in enumerate(arrays):
        groups.setdefault(compute.dtype_name(each.dtype), []).append(at)
    for name, members in groups.items():
        parts, rows = [arrays[at] for at in members], [column.rows[at] for at in members]
        group = PartsColumn(column.field, compute, column.output, name, [part.shape for part in parts], rows, parts)
        for at, part in zip(members, group.converted(target).as_parts(), strict=True):
            arrays[at] = part
    return column.with_parts(arrays).replace(dtype=target)


def _mixture(field: Field, dtype: str | None) -> ArrayColumn:
    """Arrays beside Python numbers, lists of arrays, and objects that convert to arrays."""
    values = list(field.values)
    python: list[Any] = [None] * len(values)
    for row in field.rows:
        if kind_of(type(values[row])) != "array":
            values[row] = _as_array(field, row, dtype)
            if values[row] is None:
                python[row] = field.values[row]
    given, listed = field.with_values(values), field.with_values(python)
    numbers = scan(listed)
    assert numbers is not None
    column = _arrays(given, given.present, given.rows, dtype)
    if dtype is None and numbers.kind and not (numbers.kind == "i" and info(column.dtype).kind in "fc"):
        default = default_dtype_for(column.output, numbers.kind)
        dtype = promote({column.dtype, default})
        if dtype is None:
            raise _no_common_dtype(field, [column.dtype, default], [given.rows[0], listed.rows[0]])
        column = column.converted(dtype)
    extra = _numbers(listed, numbers, column.output, column.dtype, "i")
    return merged(column.replace(field=field, blanks=extra.blanks), extra)


def merged(column: ArrayColumn, extra: ArrayColumn) -> ArrayColumn:
    """Add the samples of another column of the same dtype, which fill other rows."""
    if not extra.rows:
        return column
    arrays = [*column.as_parts(), *extra.moved(column.compute).as_parts()]
    by_row = dict(zip([*column.rows, *extra.rows], arrays, strict=True))
    rows = sorted(by_row)
    return column.with_parts([by_row[row] for row in rows]).replace(rows=rows)


def _as_array(field: Field, row: int, dtype: str | None) -> Array:
    """Return one sample as an array, or None if it is Python numbers."""
    value = field.values[row]
    sample = unfold(field, row, SEQUENCES)
    if sample.python:
        return None
    if sample.shape and all(kind_of(cls) in ("array", "number") for cls in sample.types):
        require_regular(field, row, sample)
        items = read_arrays(field.with_values(sample.leaves, [field.sample_index(row)] * len(sample.leaves)), dtype)
        shape = tuple(items.shapes[0])
        if any(other != shape for other in items.shapes):
            raise field.error(
                row,
                "its arrays differ in shape, so it is no array.\n"
                f"To pad them: {field.fix('Pad(nested=True)', 'Collator(Pad(nested=True))')}. "
                "To leave it a list: Keep().",
            )
        stacked = items.compute.reshape(items.as_flat(), (*sample.shape, *shape))
        return stacked if items.output.uploads_from(items.compute) else items.deliver(stacked, None)
    if type(value).__module__.partition(".")[0] == "pandas":
        raise field.error(
            row, f"found a pandas {type(value).__name__}, whose labels or gaps would be lost.\nPass to_numpy()."
        )
    if isinstance(value, array.array | memoryview | bytearray) or any(
        hasattr(value, name) for name in ("__array__", "__array_interface__")
    ):
        require_faithful(field, row)
        return np.asarray(value)
    if sample.shape and any(issubclass(cls, SEQUENCES) for cls in sample.types):
        raise field.error(row, "its lists are nested unevenly, so it is no array.\nUse Keep().")
    odd = next(leaf for leaf in sample.leaves if kind_of(type(leaf)) != "number")
    name = type(odd).__name__.replace("NoneType", "None")
    if sample.shape:
        name = f"a list that holds {name}"
    raise field.error(
        row,
        f"found {name}, but expected an array or numbers.\n"
        f"To leave it a list: {field.fix('Keep()', 'Collator(Keep())')}.",
    )
