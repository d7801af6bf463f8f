"""The saved state of samplers and streams: plain data, with its format and the settings that it fits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._base.errors import CollateError
from .._base.options import integer

STATE_FORMAT = 3
# A state with none of these entries and settings has format 2, which earlier releases read too.
_SINCE_FORMAT_3 = {"draws", "source_epoch", "groups", "group", "max_padding"}


def save(kind: str, settings: dict[str, Any], **position: Any) -> dict[str, Any]:
    """Return a state, marked with the oldest format that can hold it. Newer settings that are None are left out."""
    settings = {name: value for name, value in settings.items() if value is not None or name not in _SINCE_FORMAT_3}
    return {
        "format": 2 if _SINCE_FORMAT_3.isdisjoint([*settings, *position]) else STATE_FORMAT,
        "kind": kind,
        "settings": settings,
        **position,
    }


def check(state: Any, kind: str, settings: dict[str, Any]) -> None:
    """Raise unless the state is of this kind, in a known format, and saved with these settings."""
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
            cause = f"with {name}={saved!r}, but now it is {value!r}"
            if name in ("lengths", "groups"):  # these are digests
                cause = f"for other {name}"
            raise CollateError(f"the state was saved {cause}.\nResume with the same data and settings, or start anew.")


def count_in(state: Mapping[str, Any], key: str) -> int:
    """Return the state's entry `key`, which must be an integer of at least 0."""
    with reading(key):
        return integer(key, state.get(key), 0)


def counts(values: Iterable[Any]) -> list[int]:
    return [integer("", value, 0) for value in values]


@contextlib.contextmanager
def reading(key: str) -> Iterator[None]:
    """Report any error in the block as damage to the state's entry `key`."""
    try:
        yield
    except (KeyError, TypeError, ValueError):
        raise damaged(key) from None


def damaged(key: str) -> CollateError:
    return CollateError(f"the state's {key!r} is missing or damaged.\nPass all that state_dict() returned, unchanged.")
