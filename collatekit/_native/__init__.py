"""The compiled core, which is optional. `core` is None where it is not in use, and `absence` then says why."""

from __future__ import annotations

import importlib
import os
from importlib.machinery import EXTENSION_SUFFIXES
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._core import Table, Writer
else:
    Table = Writer = Any  # for annotations, which must import where the core is absent

__all__ = ["Table", "Writer", "absence", "core"]

_INSTALL_AGAIN = "install collatekit again with pip's --no-cache-dir and --force-reinstall"


def _why_not_built() -> str:
    """Return the cause that setup.py noted when the build failed, or else say that no build has run here."""
    folder = os.path.dirname(__file__)
    note = os.path.join(folder, f"_core{EXTENSION_SUFFIXES[0]}.failed")
    if not os.path.exists(note):
        return (
            f"it was not built for this Python in {folder}. "
            "Python started inside a clone imports the clone, where `pip install -e .` builds it."
        )
    with open(note, encoding="utf-8") as file:
        return f"{file.read()}\nWhen that is mended, {_INSTALL_AGAIN}."


core: Any = None
absence: str | None = None

if os.environ.get("COLLATEKIT_NATIVE") == "0":
    absence = "COLLATEKIT_NATIVE=0 turns it off. Unset that variable."
else:
    try:
        core = importlib.import_module(f"{__name__}._core")
    except ModuleNotFoundError:
        absence = _why_not_built()
    except ImportError as error:
        absence = f"it does not load ({error}). To build it anew, {_INSTALL_AGAIN}."
