"""Pack: several samples in each row, so that no compute is spent on padding."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.options import choice, integer
from .._batches.packed import open_packed
from .._batches.view import BatchView
from .._collator.batcher import Batcher
from .._columns.field import as_samples
from .._planning.bins import Groups, Strategy, check_strategy, group
from .._planning.pieces import Pieces, cut_into_pieces, lay_out
from .._planning.stream import OVERFLOW_FIX, PackStream
from .._rules import Pad
from .._rules.packed import PackedRule, check_token_options, padded_options
from .._rules.settings import as_rules, freeze_rules
from .fields import SampleReader
from .tokens import read_per_token, write_all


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

    _packed: ClassVar[dict[Any, PackedRule]]
    _lead: ClassVar[Any]  # the key of the packed field that tells the lengths
    _reader: ClassVar[SampleReader]

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        choice("overflow", self.overflow, "error", "truncate", "split")
        self._set(length=integer("length", self.length, 1), rules=freeze_rules(self.rules))
        self._set(max_segments=check_strategy(self.strategy, self.max_segments))
        rules = as_rules({"input_ids": Pad()} if self.rules is None else self.rules)
        pads = padded_options(rules)
        if not pads:
            raise CollateError(f"rules must be a dict that gives each packed field a Pad(), but is {self.rules!r}.")
        for key, options in pads.items():
            check_token_options(key, options)
        required = [key for key, options in pads.items() if not options.optional]
        if not required:
            raise CollateError("every packed field is optional.\nOne must be in every sample, to tell its length.")
        marks = {"segment_ids": self.segment_ids, "positions": self.positions, "sample_index": self.sample_index}
        keys = [self.segment_ids, self.sample_index, self.positions, *pads]
        if not all(isinstance(key, str) for key in marks.values()) or len(set(keys)) < len(keys):
            raise CollateError(f"segment_ids, positions and sample_index need keys of their own, but all are {keys}.")
        lead = required[0]
        packed = {key: PackedRule(each, self.length, marks if key == lead else None) for key, each in pads.items()}
        reader = SampleReader(packed, rules, lead if len(packed) == 1 else None, self.backend, self.device)
        self._set(_packed=packed, _lead=lead, _reader=reader)

    def _collate(
        self, samples: Any, plan: tuple[Pieces, Groups] | None = None, sample_indices: Sequence[int] | None = None
    ) -> Any:
        fields = self._reader.open(as_samples(samples), None, sample_indices)
        lead = read_per_token(fields, self._lead, self._packed[self._lead])
        columns = {
            key: lead if key == self._lead else read_per_token(fields, key, rule, lead)
            for key, rule in self._packed.items()
        }
        if plan is None:
            pieces = cut_into_pieces(lead, self.length, self.overflow, OVERFLOW_FIX)
            plan = pieces, group(pieces.length, self.length, self.strategy, self.max_segments)
        batch, marks = write_all(self._packed, columns, lay_out(*plan, self.rows))
        return fields.with_others(batch | marks)

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        keys = list(dict.fromkeys([self._lead, *self._packed]))
        return open_packed(batch, keys, self._packed[self._lead], self._reader.rules, like)

    def stream(self, samples: Iterable[Any]) -> PackStream:
        """An iterator of batches of `rows` rows, from any iterable, in bounded memory.

        It looks about four batches ahead. Each batch holds the sample that has waited longest, and the last
        one may have empty rows. `state_dict()` saves its place. `load_state_dict(state)` resumes a new stream,
        which is given the same source from its start.
        """
        if self.rows is None:
            raise CollateError("a stream needs the size of its batches.\nGive Pack rows=.")
        return PackStream(self, self._packed, self._collate, samples)
