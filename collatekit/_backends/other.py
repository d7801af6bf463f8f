"""Any other library of the array API standard, version 2024.12. Its dtypes and devices are only ever compared.

Real libraries lack parts of the standard, so whatever one refuses becomes an error that names it and the function.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from .._base import dtypes
from .._base.errors import CollateError, library_limit
from .standard import Array, Backend

# How libraries say that they cannot do something. RuntimeError includes NotImplementedError.
_REFUSALS = (AttributeError, BufferError, LookupError, RuntimeError, TypeError, ValueError)


@contextlib.contextmanager
def calling(library: str, function: str) -> Iterator[None]:
    """Turn the library's refusal within this block into a `CollateError` that names the function."""
    try:
        yield
    except CollateError:
        raise
    except _REFUSALS as error:
        problem = (
            f"{library} lacks {function} as the array API standard has it ({type(error).__name__}: {error}).\n"
            f"Collate NumPy arrays, and convert the finished batch with move(batch, backend={library})."
        )
        raise library_limit(CollateError(problem)) from error


class Namespace:
    """A library's dtypes, and its functions, each called within `calling`."""

    def __init__(self, library: str, module: Any) -> None:
        self.library, self.module = library, module

    def __getattr__(self, name: str) -> Any:
        with calling(self.library, name):
            found = getattr(self.module, name)
        if name.startswith(dtypes.NATIVE):
            return found

        def guarded_call(*arguments: Any, **options: Any) -> Any:
            with calling(self.library, name):
                return found(*arguments, **options)

        return guarded_call


class OtherLibrary(Backend):
    def __init__(self, name: str, xp: Namespace, device: Any) -> None:
        super().__init__(name, xp)
        self.device = device
        self.siblings: list[Any] = [self]
        self._known: list[tuple[Any, str]] = []

    def at(self, device: Any) -> Self:
        if not any(each.device == device for each in self.siblings):
            other = type(self)(self.name, self.xp, device)
            other.siblings = self.siblings
            self.siblings.append(other)
        return next(each for each in self.siblings if each.device == device)  # the first, if two threads added one

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        if any(None in array.shape for array in arrays):
            return f"an array of {self.name} whose shape is not known yet.\nCompute it first"
        return None

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with super().scope(), calling(self.name, "an operator of arrays"):
            yield

    def dtype_name(self, dtype: Any) -> str:
        for known, name in self._known:
            if known == dtype:
                return name
        name = dtypes.name_of(dtype, self.xp.module)
        self._known.append((dtype, name))
        return name

    def default_dtype(self, kind: str) -> str:
        with calling(self.name, "__array_namespace_info__().default_dtypes"):
            return super().default_dtype(kind)

    def resolve_dtype(self, name: str) -> str:
        with calling(self.name, "__array_namespace_info__().dtypes"):
            return super().resolve_dtype(name)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        with calling(self.name, "__dlpack__"):
            return super().to_host(array)

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        with calling(self.name, "to_device"):
            return super().move(array, batch_axis)

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        with calling(self.name, "__getitem__"):
            return super().slice(array, index)


def other_library(module: Any) -> OtherLibrary:
    """Return the backend of an array API namespace, on its default device."""
    name = getattr(module, "__name__", str(module))
    xp = Namespace(name, module)
    with calling(name, "the attribute device"):
        return OtherLibrary(name, xp, xp.asarray(0).device)
