"""Pack: several samples in each row, so that no compute is spent on padding."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from .._base.errors import CollateError
from .._base.options import choice, integer
from .._collator.batcher import Batcher, Cuttable
from .._collator.sheet import Sheet, check_token_rule
from .._columns.field import Destination, as_samples
from .._planning.bins import Groups, Strategy, check_strategy, group
from .._planning.placement import Pieces, Placement, cut_into_pieces
from .._planning.stream import OVERFLOW_FIX, PackStream
from .._rules import Pad
from .._rules.settings import as_rules, freeze_rules
from .opened import OpenedPack


@dataclass(frozen=True, repr=False, eq=False)
class Pack(Batcher):
    """Packs samples into rows of one length. It is called, unbatches and splits like a `Collator`.

    Args:
        length: The tokens in a row.
        rules: The fields with a `Pad` rule are packed in step; by default that is `input_ids`. Other fields keep
            one entry for each sample. Where one field is packed, a sample may be just that sequence.
        strategy: As in [`plan_packs`][collatekit.plan_packs].
        overflow: What becomes of a sample longer than a row: an `"error"`, `"truncate"` its end, or `"split"` it.
        max_segments: The most samples in a row.
        segment_ids: The key of each token's segment: from 1 in each row, and 0 on padding.
        positions: The key of each token's position: from 0 in each segment, and 0 on padding.
        sample_index: The key of each token's sample. Padding has the number of samples.
        rows: The exact number of packed rows; those left over are empty.
        backend: As in `Collator`.
        device: As in `Collator`.
    """

    length: int
    rules: Mapping[Any, Any] | None = None
    _: KW_ONLY
    strategy: Strategy = "best_fit"
    overflow: Literal["error", "truncate", "split"] = "error"
    max_segments: int | None = None
    segment_ids: str = "segment_ids"
    positions: str = "positions"
    sample_index: str = "sample_index"

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("overflow", self.overflow, "error", "truncate", "split")
        self._set(length=integer("length", self.length, 1), rules=freeze_rules(self.rules))
        self._set(max_segments=check_strategy(self.strategy, self.max_segments))
        if not isinstance(self.rules, Mapping | None) or not self._packed:
            raise CollateError(f"rules must be a dict that gives each packed field a Pad(), but is {self.rules!r}.")
        for key, rule in self._packed.items():
            check_token_rule(key, rule)
        if all(rule.optional for rule in self._packed.values()):
            raise CollateError("every packed field is optional.\nOne must be in every sample, to tell its length.")
        keys = [*self._markers, *self._packed]
        if not all(isinstance(key, str) for key in self._markers) or len(set(keys)) < len(keys):
            raise CollateError(f"segment_ids, positions and sample_index need keys of their own, but all are {keys}.")

    @property
    def _markers(self) -> tuple[str, str, str]:
        return self.segment_ids, self.sample_index, self.positions

    @property
    def _packed(self) -> dict[Any, Pad]:
        rules = {"input_ids": Pad()} if self.rules is None else self.rules
        return {key: rule for key, rule in rules.items() if isinstance(rule, Pad)}

    def _collate(
        self, samples: Any, plan: tuple[Pieces, Groups] | None = None, numbers: Sequence[int] | None = None
    ) -> Any:
        samples, packed = as_samples(samples), self._packed
        first = next(key for key, rule in packed.items() if not rule.optional)
        bare = first if len(packed) == 1 else None
        destination = Destination(self.backend, self.device)
        sheet = Sheet(samples, destination, packed, as_rules(self.rules or {}), len(samples), bare, numbers)
        lead = sheet.ruled(first, packed[first])
        tracks = {key: lead if key == first else sheet.ruled(key, rule, lead) for key, rule in packed.items()}
        if plan is None:
            pieces = cut_into_pieces(lead, self.length, self.overflow, OVERFLOW_FIX)
            plan = pieces, group(pieces.length, self.length, self.strategy, self.max_segments)
        placement = Placement(lead, *plan, self.length, self.rows)
        batch = {key: track.deliver(placement.packed(track)) for key, track in tracks.items()}
        batch[self.segment_ids] = placement.segment_ids(lead.output)
        batch[self.positions] = placement.positions(lead.output)
        batch[self.sample_index] = placement.sample_index(lead.output)
        return sheet.with_others(batch)

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        return OpenedPack(batch, self._packed, self._markers, as_rules(self.rules or {}), like)

    def stream(self, samples: Iterable[Any]) -> PackStream:
        """An iterator of batches of `rows` rows, from any iterable, in bounded memory.

        It looks about four batches ahead. Each batch holds the sample that has waited longest, and the last
        one may have empty rows. `state_dict()` saves its place. `load_state_dict(state)` resumes a new stream,
        which is given the same source from its start.
        """
        if self.rows is None:
            raise CollateError("a stream needs the size of its batches.\nGive Pack rows=.")
        return PackStream(self, self.rows, list(self._packed), samples)
