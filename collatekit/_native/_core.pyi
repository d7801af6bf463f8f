from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from .._base.offsets import Ints
from .patterns import Pattern

class Table:
    """One field of all samples: where each lies in memory. All share a library, a dtype and a number of axes."""

    library: Literal["python", "numpy", "torch"]
    dtype: str
    ndim: int
    kind: int  # those three, the device and whether the samples are lists of arrays, as one number
    count: int  # of the samples
    absent: int  # how many samples are None
    values: Any  # what it was read from

    def headers(self) -> Ints:
        """For each sample: 0 if it is absent, then its address, its shape, and its strides in bytes.

        Of a list of arrays only the shape means anything.
        """

    def lengths(self) -> Ints | None:
        """Each sample's size on axis 0. None if there is no such axis, or if the samples differ on another."""

    def give_integers(self) -> Ints | None:
        """The table's own copy of flat lists of Python integers, end to end. Only the first caller gets it."""

    def cut(self, shapes: Ints | None, absent: Any, as_python: bool, /) -> Table | None:
        """Of a table of a column's chunks: that of its rows, which lie in the chunks one after another.

        `shapes` has those of the rows that are not `absent`, with negative inner sizes for an empty list. Without them,
        the rows are the entries of axis 0 of one chunk. With `as_python` they stand for Python's numbers.
        """

    def sizes(self, axis: int, /) -> list[int]:
        """Each sample's size on an axis."""

    def joined_shape(self, has_fill: bool, /) -> tuple[int, ...] | None:
        """Of a table of batches: that of all their rows. With a fill they may differ on axis 1, and else on none."""

    def join(self, fill: bytes, left: bool, out: Any, count_threads: Callable[[], int] | None, /) -> bool:
        """Write those rows into `out`. False to decline."""

    def mask_lengths(self, left: bool, /) -> list[int] | None:
        """Of a table of one mask: the ones in each row. None unless they lie at one end, and the rest is zeros."""

    def within(self, low: float, high: float, digits: int = 0, /) -> bool:
        """Whether all values are whole numbers strictly between the bounds.

        With `digits`, floats are to be rounded to that many significant bits. Then the finite ones need only be below
        `high` in magnitude, and Python's ints among them at most `2**digits`.
        """

class Writer:
    """Writes the arrays of one field from tables of one kind. It is immutable.

    Args:
        form: A block is stacked or padded.
        table: An example of the kind.
        outputs: Each array's role, its dtype, the bytes of its fill (or of a mask's True), and None or its receiver.
        ragged: For each padded or joined axis: its number, the longest that fits, and None or what gives the width.
        declared: The size that each axis must have, or -1.
        bounds: As for `Table.within`, where the values are converted to a dtype that may not hold them.
        allocate: Gives the memory for an array of `large` bytes or more.
        count_threads: Says how many threads a long copy may use. Without it, that is one.
        sides: Where each ragged axis of a block is padded; by default on the right.
        follows: Whether a joined field takes the lengths and the width that it is given, and holds no indices.
        launch: Has the CUDA kernel write a block, which a table on a device needs. It takes what `plan_launch` gives
            and the block's shape, and returns the values, the mask and the lengths.
        sparse: If not 0, a block of more bytes than this is declined where a quarter of it or more is padding.
    """

    def __init__(
        self,
        form: Literal["block", "joined", "packed"],
        table: Table,
        outputs: tuple[tuple[str, str, bytes, Callable[[Any], Any] | None], ...],
        ragged: tuple[tuple[int, int, Callable[[int], int] | None], ...],
        declared: tuple[int, ...],
        bounds: tuple[float, float] | tuple[float, float, int] | None,
        allocate: Callable[[tuple[int, ...], np.dtype[Any]], np.ndarray[Any, Any]],
        large: int,
        count_threads: Callable[[], int] | None,
        batch_axis: int = 0,
        sides: tuple[str, ...] = ...,
        mode: str = "constant",
        truncate: Literal["left", "right"] | None = None,
        lengths_by_axis: bool = False,
        spare: bool = False,
        follows: bool = False,
        first_position: int = 0,
        align: int = 1,
        launch: Callable[[tuple[int, int, Ints], tuple[int, ...]], Sequence[Any]] | None = None,
        sparse: int = 0,
    ) -> None: ...
    def __call__(self, table: Table, rows: int, given: object, bytes_left: int, results: list[Any], /) -> int:
        """Append the arrays to `results`, and return the bytes that are then left, or -1 to decline.

        `given` is None, the extent of the field that this one follows or indexes into, or the pieces to pack.
        """

def read(values: Sequence[Any], most_bytes: int, tuples: bool, any_device: bool, /) -> Table | None:
    """The table of arrays, tensors, NumPy scalars, Python numbers or lists of those numbers, with None where absent.

    With `tuples`, a tuple counts as a list, and a list of equally shaped arrays on the host as one array.
    """

def read_arrow(stream: object, most_bytes: int, /) -> Table | None:
    """The table of a column of numbers or of lists of them, from what its `__arrow_c_stream__` gave."""

def view(cells: np.ndarray[Any, Any], lengths: Ints, /) -> Table | None:
    """The table of sequences that lie one after another on axis 0."""

def rows(array: Any, rows: Sequence[int], lengths: Sequence[int] | None, left: bool, /) -> list[Any] | None:
    """Views of these entries of a NumPy array. `lengths` has, for every entry, what it keeps of the next axis."""

def blend(array: Any, partners: Ints, share: float, out: Any, count_threads: Callable[[], int] | None, /) -> bool:
    """Fill `out` with `share` of each row and the rest from its partner. False to decline."""

def take_runs(cells: np.ndarray[Any, Any], starts: Ints, sizes: Ints, out: np.ndarray[Any, Any], /) -> bool:
    """Fill `out` with these stretches of axis 0, one after another. False to decline."""

def match(
    pattern: Pattern, leaves: int, samples: Sequence[Any], most_bytes: int, columns: bool = False, /
) -> list[Any] | None:
    """Each leaf's table, or the tuple of its values. None unless every sample fits the pattern.

    With `columns` there is one sample, whose arrays all have a row for each of the real ones.
    """

def plan_launch(
    headers: Ints, dense: bool, shape: tuple[int, ...], axes: tuple[int, ...], fill: bytes, left: bool, masked: bool, /
) -> tuple[int, int, Ints] | None:
    """The kernel's word in bytes, its threads and its table.

    `headers` is as a table's, with 2 for a sample that is there. The strides of `dense` samples are not read.
    """

def use_torch(
    tensor: type,
    parameter: type,
    exchange_api: object,
    runs_eagerly: Callable[[], bool],
    is_grad_enabled: Callable[[], bool],
    function_modes: tuple[Callable[[], bool], Callable[[], Any]] = ...,
    /,
) -> bool:
    """Let tensors be read from now on. False for a torch that lacks DLPack's exchange API.

    `function_modes` has a function that tells whether a torch function mode is on, and a context manager's class that
    turns them all off.
    """
