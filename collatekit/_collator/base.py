"""What the collator, the text recipes and Pack have in common."""

# Annotations are not postponed here, since a subclass's __init__ would look up the fields' types in its own module.

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from .._backends import BackendName, is_array, normalize_destination
from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.options import Value, arguments_of, flag, is_iterable, is_key, optional_integer
from .._base.row_counts import RowCounts, normalize_rows, row_counts
from .._batches.parts import choose_groups, listed, order_of, place
from .._batches.rows import choose_rows
from .._batches.view import BatchView, join_member
from .._columns.destination import MAX_BYTES, require_affordable, result_limited_to
from .._columns.sources import as_samples
from .._fast.view_compiler import compile_view
from .._fast.views import CompiledView, view_key
from .._inference.start import MapOptions, start_map
from .._layouts.positions import Positions
from .._tables.reading import TableRows
from .._tree import kind_of
from .._workers.handover import hand_over
from .extensible import Extensible
from .for_map import collating_of
from .own_code import Edit, OwnCode
from .pickling import LocalDevice, require_spawnable

_MOST_RECENT = 4
_OWN_CODE_ARGUMENTS = ("edit", "seed", "rank", "rename")

C = TypeVar("C", bound="BaseCollator")


def takes_own_code(cls: type[C]) -> type[C]:
    """Give a collator's dataclass the arguments `edit`, `seed`, `rank` and `rename`, without fields of those names.

    Where it has a `seed` and a `rank` already, the edit shares them.
    """
    init: Any = cls.__init__
    shared = [name for name in _OWN_CODE_ARGUMENTS if name in cls.__dataclass_fields__]
    added = [name for name in _OWN_CODE_ARGUMENTS if name not in shared]

    @wraps(init)
    def with_own_code(self: C, *arguments: Any, **options: Any) -> None:
        given = {name: options.pop(name) for name in added if name in options}
        init(self, *arguments, **options)
        if self._own_code is not None:  # from dataclasses.replace
            given = {name: getattr(self._own_code, name) for name in added} | given
        if given:
            code = OwnCode(**given, **{name: getattr(self, name) for name in shared})
            self._set(_own_code=None if arguments_of(code).keys() <= set(shared) else code)

    signature = inspect.signature(init)
    parameters = [each for each in signature.parameters.values() if each.name != "_own_code"]
    parameters += [inspect.signature(OwnCode).parameters[name] for name in added]
    with_own_code.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    cls.__init__ = with_own_code  # type: ignore[assignment,method-assign]
    return cls


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BaseCollator(Extensible):
    """The type of all that makes batches and takes them apart again: a `Collator`, a text recipe or a `Pack`.

    It serves for `isinstance` and for annotations. Each of those classes also takes these arguments.

    Args:
        edit: `edit(sample, rng)` returns the sample to collate. It gets a shallow copy of a mapping, and a NumPy
            `Generator` whose draws differ between samples, batches, epochs, workers and ranks.
        seed: Repeats a run's draws.
        rank: Tells the processes of one run apart.
        rename: New names for top-level keys of the batch. `unbatch` gives the samples' own.

    Examples:
        >>> collator = ck.Collator(edit=lambda sample, rng: {"x": sample + 1}, rename={"x": "inputs"})
        >>> collator([1, 2]), isinstance(collator, ck.BaseCollator)
        ({'inputs': array([2, 3])}, True)
    """

    backend: BackendName | None = None
    device: Any = None
    rows: int | Iterable[int] | None = None
    if TYPE_CHECKING:  # `takes_own_code` adds these arguments, and keeps them in `_own_code`
        edit: Edit | None = None
        seed: int | None = None
        rank: int = 0
        rename: Mapping[Any, Any] | None = None
    _own_code: OwnCode | None = field(default=None, metadata={"is_hidden": True})
    _row_counts: ClassVar[RowCounts] = ()
    _views: ClassVar[Sequence[CompiledView]] = ()  # the latest. Threads need no lock, as each change is one assignment.
    _has_opened: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if type(self) is BaseCollator:
            raise CollateError("BaseCollator is only the type of all collators.\nMake a Collator.")
        self._check_flags()
        backend, device = normalize_destination(self.backend, self.device)
        self._set(backend=backend, device=device)
        if self.rows is not None:
            rows = normalize_rows(self.rows)
            self._set(rows=rows, _row_counts=row_counts(rows))
            require_affordable(8 * self._row_counts[-1])  # even a batch with no data has a length for each row

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if type(self.device).__module__.startswith("jax"):
            state["arguments"]["device"] = LocalDevice(self.device)
        if code := self._own_code:
            require_spawnable(code.edit, "edit")
            state |= {"format": 2, "own_code": code.__getstate__()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(device := state.get("arguments", {}).get("device"), LocalDevice):  # in a copy
            state["arguments"]["device"] = device.device
        super().__setstate__(state)
        if "own_code" in state:  # not through __init__, since a subclass's may not take these arguments
            code = OwnCode.__new__(OwnCode)
            code.__setstate__(state["own_code"])
            self._set(_own_code=code)

    def _shown_arguments(self) -> dict[str, Any]:
        return arguments_of(self._own_code or Value()) | arguments_of(self)

    @property
    def _result_limit(self) -> int:
        """The most bytes that `take` and `join` give."""
        return MAX_BYTES

    def _collate(self, samples: Any) -> Any:
        raise NotImplementedError

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        raise NotImplementedError

    def _collate_seeded(self, samples: Any, seed: int | None) -> Any:
        """Collate as `_collate` does. A recipe with draws of its own takes a call's seed."""
        return self._collate(samples)

    @property
    def _skips_none(self) -> bool:
        return False

    @property
    def _optional_keys(self) -> Collection[Any]:
        """The keys that only some of its batches have."""
        return ()

    def _count_positions(self, samples: Sequence[Any]) -> dict[Any, Positions]:
        """Return the samples' sizes in each field that counts towards their default size in `map`."""
        raise NotImplementedError

    @property
    def _costs_sum(self) -> bool:
        """Whether samples lie end to end, so that sorting them would save no padding."""
        return False

    @property
    def _regroups_samples(self) -> bool:
        """Whether its batches have arrays with other rows than one for each sample."""
        return True

    @property
    def _sample_row_counts(self) -> RowCounts:
        """The numbers of rows that `rows=` fills the samples up to. Empty if it counts packed rows, or is not set."""
        return self._row_counts

    def __call__(self, samples: Iterable[Any], *, seed: int | None = None) -> Any:
        """Return the batch of these samples. With `seed`, the call is pure: it neither reads nor changes any state."""
        if self._own_code is None and seed is None:
            return hand_over(self._collate, samples)
        return hand_over(partial(self._collate_with_own_code, seed), samples)

    def _collate_with_own_code(self, seed: int | None, samples: Any) -> Any:
        code, seed = self._own_code, optional_integer("seed", seed, 0)
        if code is None:
            return self._collate_seeded(samples, seed)
        if code.edit is not None:
            samples = code.edit_all(as_samples(samples), seed, self._skips_none)
        return code.renamed(self._collate_seeded(samples, seed), self._optional_keys)

    def from_columns(self, columns: Any) -> Any:
        """The batch of an Arrow table or record batch, a pandas or polars frame, or a mapping of columns.

        Numbers, lists of them and tensors go from the table's buffers to the batch, with no Python object for a row.

        Examples:
            >>> ck.Collator({"ids": ck.Pad(0)}).from_columns({"ids": [[5, 6], [7]]})["ids"].tolist()
            [[5, 6], [7, 0]]
        """
        return self(TableRows(columns))

    def map(
        self,
        function: Callable[[Any], Any],
        samples: Any,
        *,
        max_rows: int | None = 32,
        budget: float | tuple[float, ...] | None = None,
        size: Callable[[Any], Any] | None = None,
        max_padding: float | None = 0.1,
        like: Any = None,
        buffer: int = 4096,
        progress: bool = False,
    ) -> Iterator[Any]:
        """Run a function on batches of the samples, and iterate over each sample's outputs in the samples' order.

        Samples of like sizes share a batch. The function runs as the results are read, so `no_grad` belongs inside it.
        Each result is a copy, and a sample that `skip_none` leaves out gives None.

        Args:
            function: Takes a batch, and returns an array, or a tuple or a dict of them. Each sample gets that form.
            samples: Any iterable, a dataset that is read by index, or a table as `from_columns` takes it.
            max_rows: The most samples in a batch.
            budget: The most that a batch may cost: its samples times their largest size, or the sum of their sizes
                if they are packed, flattened or joined. A sample over the budget goes alone.
            size: Gives an edited sample's size. By default that is its number of real positions in the padded,
                joined and packed fields, without those that are `like=` another.
            max_padding: The greatest share of a batch that may be padding, before its width is rounded.
            like: The field that each output is laid out like, in the outputs' form: `"input_ids"` for one array, or
                `{"logits": "input_ids"}`. It may be a [`Like`][collatekit.Like] or a
                [`Generated`][collatekit.Generated]. Other outputs are cut by row.
            buffer: How many samples are read and sorted at a time. Their results may all wait in memory.
            progress: Show a bar, which needs tqdm.

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> list(collator.map(lambda batch: batch["ids"] * 10, [{"ids": [5]}, {"ids": [6, 7]}], like="ids"))
            [array([50]), array([60, 70])]
        """
        options = MapOptions(max_rows, budget, size, max_padding, like, buffer, progress)
        return start_map(collating_of(self), function, samples, options)

    def _with_own_code(self, code: OwnCode | None) -> Self:
        """Return a twin with another `edit` and `rename`. It shares our count of calls, and no __init__ runs."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _own_code=code)
        return twin

    def _open_renamed(self, batch: Any) -> BatchView:
        """Return the view of a batch. It has the keys that the rules know, whatever `rename` made of them."""
        return self._open(self._own_code.restored(batch) if self._own_code else batch, None)

    @uncompiled
    def unbatch(self, batch: Any, *, like: Mapping[Any, Any] | None = None) -> list[Any]:
        """The samples of a batch, without their padding and without the keys that rules add.

        Args:
            batch: What this collator made. Keys that it does not know are cut by row.
            like: For model outputs in the batch, the field that each is laid out like, to be trimmed with it:
                `{"logits": "input_ids"}`. An output with other axes or lengths has a
                [`Like`][collatekit.Like], and generated text a [`Generated`][collatekit.Generated].

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> collator.unbatch(collator([{"ids": [5, 6]}, {"ids": [7]}]))
            [{'ids': array([5, 6])}, {'ids': array([7])}]
        """
        like = _checked(like)
        if code := self._own_code:
            batch, like = code.restored(batch), code.restored_like(like)
        for compiled in self._compiled_views(like):
            if (samples := compiled.unbatch(batch)) is not None:
                return samples
        return self._view_to_cut(batch, like).unbatch()

    @uncompiled
    def split(
        self,
        batch: Any,
        parts: int | None = None,
        *,
        size: int | None = None,
        groups: Iterable[Iterable[int]] | None = None,
        even: bool = False,
        trim: bool = False,
        like: Mapping[Any, Any] | None = None,
        devices: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Cut a batch into smaller ones, which hold each row once.

        Args:
            batch: What this collator made.
            parts: The number of parts. They are balanced, contiguous and never empty, so there are at most B.
            size: The rows of each part; the last may have fewer.
            groups: The rows of each part, listed.
            even: Refuse parts of unequal size.
            trim: Narrow each part to the width that its rule would give those samples.
            like: As for `unbatch`.
            devices: One device for each part, which is placed on it.

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> parts = collator.split(collator([{"ids": [5, 6]}, {"ids": [7]}]), 2, trim=True)
            >>> [part["ids"].tolist() for part in parts]
            [[[5, 6]], [[7]]]
        """
        like, trim = _checked(like), flag("trim", trim)
        groups, devices = listed("groups", groups), listed("devices", devices)
        if code := self._own_code:
            batch, like = code.restored(batch), code.restored_like(like)

        def choose(count: int) -> list[Sequence[int]]:
            return choose_groups(count, parts, size, groups, flag("even", even), devices)

        cut = self._take_compiled(batch, choose, trim, like)
        if cut is None:
            view = self._view_to_cut(batch, like, trim)
            cut = [view.take(rows, trim) for rows in choose(view.require_rows())]
        if code:
            cut = list(map(code.renamed, cut))
        return cut if devices is None else list(map(place, cut, devices))

    @uncompiled
    def take(self, batch: Any, rows: Any, *, trim: bool = False, like: Mapping[Any, Any] | None = None) -> Any:
        """A batch of some rows of another. It counts what `split` does: samples, pairs, documents or packed rows.

        Args:
            batch: What this collator made.
            rows: Indices in any order and with repeats, a slice, or a bool mask.
            trim: Narrow the result to the width that its rule would give those samples.
            like: As for `unbatch`.

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> collator.take(collator([{"ids": [5, 6]}, {"ids": [7]}]), [1, 1])["ids"].tolist()
            [[7, 0], [7, 0]]
        """
        trim, like = flag("trim", trim), _checked(like)
        if code := self._own_code:
            return code.renamed(self._take(code.restored(batch), rows, trim, code.restored_like(like)))
        return self._take(batch, rows, trim, like)

    def _take(self, batch: Any, rows: Any, trim: bool, like: Mapping[Any, Any] | None) -> Any:
        if taken := self._take_compiled(batch, lambda count: [choose_rows(rows, count)], trim, like):
            return taken[0]
        view = self._view_to_cut(batch, like, trim)
        chosen = choose_rows(rows, view.require_rows())
        with result_limited_to(self._result_limit):
            return view.take(chosen if isinstance(chosen, range) else chosen.tolist(), trim)

    @uncompiled
    def join(
        self,
        batches: Iterable[Any],
        *,
        groups: Iterable[Iterable[int]] | None = None,
        like: Mapping[Any, Any] | None = None,
    ) -> Any:
        """One batch of all rows of several: the inverse of `split`. Fields are padded again as their rules would.

        Args:
            batches: What this collator made, or parts of that. They must agree in their fields and dtypes.
            groups: The groups that `split` was given. Then each row returns to its place.
            like: As for `unbatch`. Outputs whose widths differ need it.

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> collator.join([collator([{"ids": [5, 6]}]), collator([{"ids": [7]}])])["ids"].tolist()
            [[5, 6], [7, 0]]
        """
        batches, like = _listed_batches(batches), _checked(like)
        if code := self._own_code:
            joined, counts = self._join(list(map(code.restored, batches)), code.restored_like(like), groups is not None)
            joined = code.renamed(self._after_join(joined))
        else:
            joined, counts = self._join(batches, like, groups is not None)
            joined = self._after_join(joined)
        if groups is None:
            return joined
        return self.take(joined, order_of(listed("groups", groups) or [], counts), like=like)

    def _join(self, batches: list[Any], like: Mapping[Any, Any] | None, counted: bool) -> tuple[Any, list[int]]:
        """Return the joined batch and, if they are `counted`, the rows that each batch gave it."""
        for compiled in self._compiled_views(like):
            if found := compiled.join(batches):
                return found
            if views := compiled.open_to_join(batches, like):
                break
        else:
            views = [self._open(batch, like) for batch in batches]
            self._compile_view(views[0], batches[0], like)
        with result_limited_to(self._result_limit):
            joined = join_member([view.root for view in views])[0]
        return joined, [view.require_rows() for view in views if counted]

    def _take_compiled(
        self, batch: Any, choose: Callable[[int], Sequence[Any]], trim: bool, like: Mapping[Any, Any] | None
    ) -> list[Any] | None:
        """Return the parts that `choose` names, if a compiled view can cut all fields."""
        for compiled in self._compiled_views(like):
            if not trim and (parts := compiled.take(batch, choose)):
                return parts
        return None

    def _view_to_cut(self, batch: Any, like: Mapping[Any, Any] | None, trim: bool = False) -> BatchView:
        """Open those of a batch's fields that no compiled view serves. None of those trims."""
        if trim:
            return self._open(batch, like)
        for compiled in self._compiled_views(like):
            if view := compiled.open(batch, like):
                return view
        view = self._open(batch, like)
        self._compile_view(view, batch, like)
        return view

    def _compiled_views(self, like: Mapping[Any, Any] | None) -> Sequence[CompiledView]:
        if not self._views:
            return ()
        key = view_key(like)
        return [view for view in self._views if view.key == key]

    def _compile_view(self, view: BatchView, batch: Any, like: Mapping[Any, Any] | None) -> None:
        """Try first, from now on, to read a batch as this one was. A collator that opens only one pays nothing."""
        if self._has_opened and (compiled := compile_view(view, batch, view_key(like))):
            others = [each for each in self._views if (each.key, each.pattern) != (compiled.key, compiled.pattern)]
            self._set(_views=[compiled, *others][:_MOST_RECENT])
        self._set(_has_opened=True)

    def _after_join(self, batch: Any) -> Any:
        """What a recipe derives from padded fields may have to be derived again."""
        return batch


if TYPE_CHECKING:

    @dataclass(frozen=True, repr=False, eq=False)
    class DictCollator(BaseCollator):
        """For type checkers, a collator whose batches are dicts."""

        def __call__(self, samples: Iterable[Any], *, seed: int | None = None) -> dict[str, Any]: ...
        def from_columns(self, columns: Any) -> dict[str, Any]: ...

else:
    DictCollator = BaseCollator


def _listed_batches(batches: Any) -> list[Any]:
    if type(batches) is not list:
        if not is_iterable(batches) or is_array(batches) or kind_of(type(batches)) not in ("tuple", "list", "object"):
            raise CollateError(f"expected a list of batches, but found {type(batches).__name__}.")
        batches = list(batches)
    if not batches:
        raise CollateError("there is no batch to join; expected at least one.")
    return batches


def _checked(like: Any) -> Mapping[Any, Any] | None:
    if like is not None and not (isinstance(like, Mapping) and all(map(is_key, like.values()))):
        raise CollateError(f"like must map each output to a field, as in {{'logits': 'input_ids'}}, but is {like!r}.")
    return like
