"""`python -m collatekit` says what is installed, for a first look and for bug reports."""

from __future__ import annotations

import sys
from importlib.metadata import packages_distributions, version

from . import __version__, _native

_BACKENDS = ("numpy", "torch", "jax", "cupy", "mlx")


def report() -> str:
    """Return the report. Versions come from metadata, so that no backend is imported and no GPU is touched."""
    core = "in use" if _native.core else f"not in use, because {_native.absence}"
    lines = [f"collatekit {__version__}", f"compiled core: {core}"]
    distributions = packages_distributions()
    for name in _BACKENDS:
        found = [each for each in distributions.get(name, ()) if each.lower().startswith(name)]
        lines.append(f"{name}: {version(min(found, key=len)) if found else 'not installed'}")
    return "\n".join(lines)


if __name__ == "__main__":
    # A path or a compiler's message may have characters that the encoding of a pipe on Windows lacks.
    print(report().encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
