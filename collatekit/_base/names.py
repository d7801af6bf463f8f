"""Guesses from a field's name. They only word advice and warnings, and never decide a batch."""

from __future__ import annotations

from typing import Any

IGNORE_INDEX = -100


def fill_for(key: Any, kind: str) -> Any:
    """Return the fill to advise for a field whose name says that 0 would count as data, or else None."""
    if kind == "b" and any(part in str(key) for part in ("is_pad", "padding_mask")):
        return True
    if kind == "i" and key == "labels":
        return IGNORE_INDEX
    return None


def may_say_what_to_score(key: Any) -> bool:
    """Return whether the name suggests a mask or weights that choose the tokens in the loss."""
    return isinstance(key, str) and ("mask" in key or "weight" in key)
