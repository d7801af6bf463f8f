"""A table of a batch's fields, as text and as HTML."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from .._backends import is_array, library_of, place_of
from .._base.dtypes import info
from .._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError, Path, spell_path
from .._collator.base import BaseCollator
from .._collator.inside import own_code_of, view_of
from .._layouts.bundles import Padded
from .._tree import LIST, kind_of, willing_container
from .._tree.forms import Hidden

_HEADINGS = ("field", "shape", "dtype", "device", "bytes", "padding")
_SIDES = ("left", "left", "left", "left", "right", "right")  # at which each column is aligned

_MARKS = {0: ".", 1: "#"}  # by the share of real data; any other share is a "+"


class _Entry(NamedTuple):
    cells: tuple[str, ...]
    nbytes: int = 0
    real: Any = None  # (rows, positions), the share of real data at each; None where unknown


class Description:
    """What `describe` returns: text in a terminal, a table in a notebook."""

    def __init__(self, entries: list[_Entry], note: str) -> None:
        self._entries = entries
        self._footer = f"{sum(entry.nbytes for entry in entries):,} bytes in all.{note}"

    def __repr__(self) -> str:
        table = [_HEADINGS, *(entry.cells for entry in self._entries)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if side == "right" else cell.ljust(width)
                for side, cell, width in zip(_SIDES, row, widths, strict=True)
            ).rstrip()
            for row in table
        ]
        lines.append(self._footer)
        pictures: dict[str, list[str]] = {}
        for entry in self._entries:
            if entry.real is not None and entry.real.shape[1] > 1 and entry.real.min() < 1:
                rows = ["".join(_MARKS.get(share, "+") for share in row) for row in _shrink(entry.real, 8, 48).tolist()]
                pictures.setdefault("\n".join(f"  {row}" for row in rows), []).append(entry.cells[0])
        for picture, names in pictures.items():
            lines += ["", f"{', '.join(names)}: # real, + partly, . padding", picture]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from html import escape  # here, since it loads a table of all entities

        def row(tag: str, cells: tuple[str, ...], picture: str) -> str:
            aligned = zip([*_SIDES, "left"], [*map(escape, cells), picture], strict=True)
            style = "padding:2px 10px;white-space:pre;text-align:"
            return "<tr>" + "".join(f'<{tag} style="{style}{side}">{cell}</{tag}>' for side, cell in aligned) + "</tr>"

        body = "".join(row("td", entry.cells, _svg(entry.real)) for entry in self._entries)
        return (
            f'<table style="font-family:monospace"><thead>{row("th", _HEADINGS, "real data (blue)")}</thead>'
            f"<tbody>{body}</tbody></table><p>{escape(self._footer)}</p>"
        )


def describe(batch: Any, collator: Any = None) -> Description:
    """A table of each field's path, shape, dtype, device, bytes and share of padding, with a picture of it.

    Args:
        batch: Any batch.
        collator: The collator, recipe or `Pack` that made it, which tells where the padding is. Without it
            only a `Padded` does: nothing is inferred from key names or values.

    Examples:
        >>> ck.describe({"x": np.zeros((2, 3), "float32")})
        field  shape   dtype    device  bytes  padding
        ['x']  (2, 3)  float32  numpy      24
        24 bytes in all. Pass the collator to see the padding.
    """
    if collator is not None and not isinstance(collator, BaseCollator):
        raise CollateError(f"collator must be a Collator, a text recipe or a Pack, but is {type(collator).__name__}.")
    real, note = {}, ""
    try:
        real = {} if collator is None else _valid_masks(batch, collator)
    except CollateError as error:
        note = f" The padding is unknown: {' '.join(str(error).splitlines())}"
    entries = [_entry(path, value, real.get(path)) for path, value in _leaves(batch, (), real)]
    return Description(entries, note if real or collator else " Pass the collator to see the padding.")


def _leaves(value: Any, path: Path, real: dict[Path, Any]) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of each field. Add the mask of each `Padded` on the way to `real`."""
    if len(path) > MAX_DEPTH:
        raise CollateError(TOO_DEEP, path=path)
    if isinstance(value, Padded) and library_of(value.mask).locate([value.mask]).can_read(value.mask):  # type: ignore[union-attr]
        real.setdefault((*path, Attribute("values")), library_of(value.mask).to_host(value.mask) != 0)
    whole_record = isinstance(value, list) and not path and any(map(is_array, value))
    container = LIST if whole_record else willing_container(value)
    fields = {} if container is None else container.open(value)
    holds_data = any(is_array(it) or isinstance(it, dict) for it in fields.values())
    if container is not None and (holds_data or kind_of(type(value)) != "object"):
        for key, item in fields.items():
            if key is not Hidden.DATA:
                yield from _leaves(item, (*path, container.step(key)), real)
    else:
        yield path, value


def _entry(path: Path, value: Any, real: Any) -> _Entry:
    name = spell_path(path) or "(batch)"
    if getattr(value, "is_nested", False) is True:
        return _Entry(
            (name, f"({value.size(0)}, ragged)", str(value.dtype).removeprefix("torch."), str(place_of(value)), "", "")
        )
    if isinstance(value, list):
        held = " | ".join(sorted({type(item).__name__ for item in value}))
        return _Entry((name, f"({len(value)},)", f"list of {held}" if held else type(value).__name__, "", "", ""))
    if not is_array(value):
        return _Entry((name, "", type(value).__name__, "", "", ""))
    library = library_of(value)
    dtype = library.dtype_name(value.dtype)
    nbytes, share = math.prod(value.shape) * info(dtype).itemsize, ""
    if real is not None and real.size:
        share = f"{1 - real.mean():.1%}"
        real = real.reshape(len(real), -1, real.shape[-1] if real.ndim > 1 else 1).mean(axis=1)
    elif real is not None:
        share, real = "0.0%", None
    cells = (name, str(tuple(value.shape)), dtype, str(library.locate([value])), f"{nbytes:,}", share)
    return _Entry(cells, nbytes, real)


def _shrink(real: Any, *most: int) -> Any:
    """Average over blocks, so that the picture has at most this many rows and columns."""
    for axis, count in enumerate(most):
        size = real.shape[axis]
        edges = np.arange(min(count, size) + 1) * size // min(count, size)
        real = np.add.reduceat(real, edges[:-1], axis) / np.expand_dims(np.diff(edges), 1 - axis)
    return real


def _svg(real: Any) -> str:
    if real is None:
        return ""
    small = _shrink(real, 24, 80).round(1)
    shapes = []
    for y, row in enumerate(small.tolist()):
        x = 0
        for share, run in groupby(row):
            width = len(list(run))
            shapes.append(f'<rect x="{x}" y="{y}" width="{width}" height="1" fill="#2a6fdb" opacity="{share}"/>')
            x += width
    return (
        f'<svg width="160" height="{min(6 * len(small), 48)}" viewBox="0 0 {small.shape[1]} {len(small)}" role="img" '
        'aria-label="real data against padding" preserveAspectRatio="none" shape-rendering="crispEdges" '
        f'style="background:#ddd;display:block">{"".join(shapes)}</svg>'
    )


def _valid_masks(batch: Any, collator: BaseCollator) -> dict[Path, Any]:
    """Return where each field holds real data, by its path in the renamed batch."""
    names, masks = own_code_of(collator).new_names, view_of(batch, collator).valid_masks()
    return {(*[names.get(key, key) for key in path[:1]], *path[1:]): mask for path, mask in masks.items()}
