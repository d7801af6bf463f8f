"""Warnings that point at the user's line."""

import sys
import warnings

from .errors import CollateWarning


def warn(message: str) -> None:
    frame, level = sys._getframe(), 1  # noqa: SLF001  Python 3.12's skip_file_prefixes would do this.
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("collatekit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CollateWarning, stacklevel=level)
