"""Giving the public classes and functions their public address."""

from __future__ import annotations

from typing import Any


class _Address(str):
    """A class's `__module__`, which reads as the package's name but finds the defining module in `sys.modules`.

    Pickles, tracebacks and torch's list of safe globals go by its text, and must never see a private module, which
    may move. `inspect.getsource` and `typing.get_type_hints` look it up, and need the file that defines the class.
    A plain string can serve only one of these two uses, and released programs have both.
    """

    defining: str

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defining)

    def __hash__(self) -> int:
        return hash(self.defining)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return str, (str(self),)


def publish(value: Any, package: str) -> None:
    """Make a class or a function report `package` as its module."""
    if not isinstance(value, type):  # a function's code knows its own file
        value.__module__ = package
        return
    address, line = _Address(package), vars(value).get("__firstlineno__")
    address.defining = value.__module__
    value.__module__ = address
    if line is not None:  # Python 3.13 finds a class by it, and drops it when the module is set
        value.__firstlineno__ = line  # type: ignore[attr-defined]
