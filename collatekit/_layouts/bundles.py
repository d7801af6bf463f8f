"""The named tuples that hold a field together with the arrays that its rule adds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar


class SomeArray(Protocol):
    """What type checkers take for an array. Lists, NumPy's scalars and tables lack one of these."""

    @property
    def dtype(self) -> Any: ...

    @property
    def ndim(self) -> int: ...

    def __len__(self) -> int: ...


if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13, and every type checker brings this module
    import typing_extensions

    ArrayType = typing_extensions.TypeVar("ArrayType", covariant=True, default=Any)
else:
    ArrayType = TypeVar("ArrayType", covariant=True)
A = TypeVar("A", bound=SomeArray)  # the samples' type, which a result has too


class Padded(NamedTuple, Generic[ArrayType]):
    """A padded batch. It is generic in its arrays' type, as in `Padded[torch.Tensor]`.

    Attributes:
        values: The samples and the fill, of shape `(B, ...)`.
        mask: Bool, True on real data, of shape `(B, *padded sizes)`.
        lengths: Of shape `(B,)`, or `(B, k)` for a tuple of k axes.

    Examples:
        >>> values, mask, lengths = ck.pad([[5, 6], [7]])
        >>> values[mask].tolist(), lengths.tolist()
        ([5, 6, 7], [2, 1])
    """

    values: ArrayType
    mask: ArrayType
    lengths: ArrayType


class Ragged(NamedTuple, Generic[ArrayType]):
    """A joined batch. Sample `i` lies from `offsets[i]` to `offsets[i + 1]` on the joined axis.

    Attributes:
        values: The samples, one after another.
        offsets: Of shape `(B + 1,)`.

    Examples:
        >>> ck.pad(ck.Ragged(np.array([5, 6, 7]), np.array([0, 2, 3]))).values.tolist()
        [[5, 6], [7, 0]]
    """

    values: ArrayType
    offsets: ArrayType
