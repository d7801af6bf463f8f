"""The classes that users have registered, in this process and in those that it starts."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._base.errors import CollateError
from .forms import Form, form_of

_INHERITED = "collatekit"  # our key among what multiprocessing hands each child


class Registration(NamedTuple):
    form: Form
    static: frozenset[Any]


class Registry:
    def __init__(self) -> None:
        self.version = 0  # what was planned under another no longer holds
        self._classes: dict[type, Registration] = {}

    def add(self, cls: type, open: Callable[..., Any] | None, build: Callable[..., Any] | None, static: Any) -> None:
        form = form_of(cls) if open is None or build is None else Form(open, lambda cls, fields: build(fields))
        if form is None:
            raise CollateError(
                f"nothing tells the fields of {cls.__name__}.\nPass open= and build= to turn it into a dict and back."
            )
        self._classes[cls] = Registration(form, frozenset(static))

    def hand_down(self, cls: type, *arguments: Any) -> None:
        """A spawned worker does not run what stands under `if __name__ == "__main__"`, and would leave such a list."""
        import multiprocessing

        try:
            packed = pickle.dumps(arguments)
        except (pickle.PicklingError, AttributeError, TypeError):
            packed = None
        settings = multiprocessing.current_process()._config  # type: ignore[attr-defined]  # noqa: SLF001
        settings[_INHERITED] = settings.get(_INHERITED, {}) | {_name(cls): packed}

    def find(self, cls: type) -> Registration | None:
        multiprocessing = sys.modules.get("multiprocessing")
        if cls not in self._classes and multiprocessing and multiprocessing.parent_process():
            self._inherit(cls, multiprocessing.current_process()._config.get(_INHERITED, {}))  # noqa: SLF001
        return self._classes.get(cls)

    def _inherit(self, cls: type, handed: dict[str, bytes | None]) -> None:
        if _name(cls) not in handed:
            return
        try:
            self.add(cls, *pickle.loads(handed[_name(cls)] or b""))
        except (EOFError, AttributeError, ImportError):
            raise CollateError(
                f"{cls.__name__} is registered in the main process, but its open= and build= cannot reach a worker.\n"
                "Call register at the top level of a module, outside `if __name__ == '__main__'`."
            ) from None


def _name(cls: type) -> str:
    return f"{cls.__module__.replace('__mp_main__', '__main__')}.{cls.__qualname__}"


REGISTRY = Registry()
