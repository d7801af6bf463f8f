"""Removing duplicates by equality alone: the array API standard does not promise that dtypes and devices hash."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def distinct(items: list[T]) -> list[T]:
    """Return each item once, in order. It is meant for lists with few different ones."""
    if items and items.count(items[0]) == len(items):
        return items[:1]
    found: list[T] = []
    for item in items:
        if item not in found:
            found.append(item)
    return found
