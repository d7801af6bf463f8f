"""The compiled core, which is optional. `core` is None where it is not in use, and `absence` then says why."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._core import Table, Writer
else:
    Table = Writer = Any  # for annotations, which must import where the core is absent

__all__ = ["Table", "Writer", "absence", "core"]

core: Any = None
absence: str | None = None

if os.environ.get("COLLATEKIT_NATIVE") == "0":
    absence = "COLLATEKIT_NATIVE=0 turns it off. Unset that variable."
else:
    try:
        core = importlib.import_module(f"{__name__}._core")
    except ModuleNotFoundError:
        absence = (
            f"it was not built in {os.path.dirname(__file__)}. Install a C compiler and Python's headers, then install "
            "collatekit again with pip's --no-cache-dir and --force-reinstall; -v shows the compiler's messages. "
            "Python started inside a clone imports the clone, where `pip install -e .` builds it."
        )
    except ImportError as error:
        absence = (
            f"it does not load ({error}). Install collatekit again with pip's --no-cache-dir and --force-reinstall."
        )
