"""The saved state of samplers and streams: plain data, with its format and the settings that it fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.errors import CollateError

STATE_FORMAT = 1


def save(kind: str, settings: dict[str, Any], **place: Any) -> dict[str, Any]:
    return {"format": STATE_FORMAT, "kind": kind, "settings": settings, **place}


def check(state: Any, kind: str, settings: dict[str, Any]) -> None:
    if not isinstance(state, Mapping) or state.get("kind") != kind:
        raise CollateError(f"this is not the state of a {kind}.\nPass what its state_dict() returned.")
    if state["format"] > STATE_FORMAT:
        raise CollateError(
            f"the state has format {state['format']}, but this release reads up to {STATE_FORMAT}.\nUpgrade collatekit."
        )
    for name, value in settings.items():
        saved = state["settings"].get(name)
        if saved != value:
            cause = "for other lengths" if name == "lengths" else f"with {name}={saved!r}, but now it is {value!r}"
            raise CollateError(f"the state was saved {cause}.\nResume with the same data and settings, or start anew.")
