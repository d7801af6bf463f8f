"""The saved state of samplers and streams: plain data, with its format and the settings that it fits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._base.errors import CollateError
from .._base.options import integer

STATE_FORMAT = 2


def save(kind: str, settings: dict[str, Any], **place: Any) -> dict[str, Any]:
    return {"format": STATE_FORMAT, "kind": kind, "settings": settings, **place}


def check(state: Any, kind: str, settings: dict[str, Any]) -> None:
    if not isinstance(state, Mapping) or not isinstance(state.get("kind"), str) or state["kind"] != kind:
        raise CollateError(f"this is not the state of a {kind}.\nPass what its state_dict() returned.")
    if count_in(state, "format") > STATE_FORMAT:
        raise CollateError(
            f"the state has format {state['format']}, but this release reads up to {STATE_FORMAT}.\nUpgrade collatekit."
        )
    if not isinstance(state.get("settings"), Mapping):
        raise damaged("settings")
    for name, value in settings.items():
        saved = state["settings"].get(name)
        if saved != value:
            cause = "for other lengths" if name == "lengths" else f"with {name}={saved!r}, but now it is {value!r}"
            raise CollateError(f"the state was saved {cause}.\nResume with the same data and settings, or start anew.")


def count_in(state: Mapping[str, Any], key: str) -> int:
    try:
        return integer(key, state.get(key), 0)
    except CollateError:
        raise damaged(key) from None


def counts(values: Iterable[Any]) -> list[int]:
    return [integer("", value, 0) for value in values]


@contextlib.contextmanager
def reading(key: str) -> Iterator[None]:
    """For a block that takes this part of a state apart."""
    try:
        yield
    except (KeyError, TypeError, ValueError):
        raise damaged(key) from None


def damaged(key: str) -> CollateError:
    return CollateError(f"the state's {key!r} is missing or damaged.\nPass all that state_dict() returned, unchanged.")
