"""The classes that users have registered, in this process and in those that it starts."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.errors import CollateError
from .forms import Form, form_of

_INHERITED = "collatekit"  # our key among what multiprocessing hands each child


class Registration(NamedTuple):
    form: Form
    static: frozenset[Any]


@dataclass(eq=False)
class Registry:
    version: int = 0  # counts registrations, each of which makes cached plans stale
    _classes: dict[type, Registration] = field(default_factory=dict)

    def add(
        self,
        cls: type,
        open: Callable[..., Any] | None,
        build: Callable[..., Any] | None,
        static: Any,
        added_keys: bool,
    ) -> None:
        if open is None or build is None:
            form = form_of(cls)
        else:
            form = Form(open, lambda cls, fields: build(fields), added_keys)
        if form is None:
            raise CollateError(
                f"nothing tells the fields of {cls.__name__}.\nPass open= and build= to turn it into a dict and back."
            )
        self._classes[cls] = Registration(form, frozenset(static))

    def pass_to_workers(self, cls: type, *arguments: Any) -> None:
        """Pass a registration on to spawned workers, which do not run the code under `if __name__ == "__main__"`."""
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
        """In a worker, repeat the main process's registration of this class, if it made one."""
        try:
            if _name(cls) in handed:
                self.add(cls, *pickle.loads(handed[_name(cls)] or b""))
        except (EOFError, AttributeError, ImportError):
            raise CollateError(
                f"{cls.__name__} is registered in the main process, but its open= and build= cannot reach a worker.\n"
                "Call register at the top level of a module, outside `if __name__ == '__main__'`."
            ) from None


def _name(cls: type) -> str:
    return f"{cls.__module__.replace('__mp_main__', '__main__')}.{cls.__qualname__}"


REGISTRY = Registry()
