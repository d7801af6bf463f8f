"""The standard lets dtypes and devices be compared, but does not promise that they hash."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def distinct(items: list[T]) -> list[T]:
    """Each item once. It is meant for lists with few different ones."""
    if items and items.count(items[0]) == len(items):
        return items[:1]
    found: list[T] = []
    for item in items:
        if item not in found:
            found.append(item)
    return found
