"""Samples into batches and back, on the library and device that the samples use.

The examples in the docstrings assume `import collatekit as ck` and `import numpy as np`.
"""

from ._backends.memory import release_memory
from ._base.errors import CollateError, CollateWarning
from ._base.public import publish as _publish
from ._batches.moving import move
from ._collator.base import BaseCollator
from ._collator.collator import Collator, collate, split, unbatch
from ._inspect.check import check
from ._inspect.describe import describe
from ._inspect.suggest import suggest
from ._layouts.bundles import Padded, Ragged
from ._layouts.called import Custom
from ._layouts.concat.rule import Concat, concat
from ._layouts.generated import Generated
from ._layouts.like import Like
from ._layouts.packed.attention import segment_mask
from ._layouts.pad.functions import length_mask, pad, unpad
from ._layouts.pad.rule import Pad
from ._layouts.plain import Drop, Keep
from ._layouts.stack.rule import Stack, stack
from ._layouts.time_major import TimeMajor, pack_time_major, unpack_time_major
from ._planning.bins import plan_packs
from ._planning.sampler import TokenBatchSampler
from ._planning.splits import plan_splits
from ._recipes.causal import CausalLM
from ._recipes.masked import MaskedLM
from ._recipes.media.rule import Media
from ._recipes.mixing import CutMix, MixUp
from ._recipes.pack import Pack
from ._recipes.preference import Preference
from ._recipes.seq2seq import Seq2Seq
from ._streams.budget_stream import batch_by_budget
from ._tree.register import register

__version__ = "0.3.0"

__all__ = [
    "BaseCollator",
    "CausalLM",
    "CollateError",
    "CollateWarning",
    "Collator",
    "Concat",
    "Custom",
    "CutMix",
    "Drop",
    "Generated",
    "Keep",
    "Like",
    "MaskedLM",
    "Media",
    "MixUp",
    "Pack",
    "Pad",
    "Padded",
    "Preference",
    "Ragged",
    "Seq2Seq",
    "Stack",
    "TimeMajor",
    "TokenBatchSampler",
    "batch_by_budget",
    "check",
    "collate",
    "concat",
    "describe",
    "length_mask",
    "move",
    "pack_time_major",
    "pad",
    "plan_packs",
    "plan_splits",
    "register",
    "release_memory",
    "segment_mask",
    "split",
    "stack",
    "suggest",
    "unbatch",
    "unpack_time_major",
    "unpad",
]

for _name in __all__:
    _publish(globals()[_name], __name__)
del _name
# A pickle of what `then` returns names this method.
BaseCollator.then.__module__, BaseCollator.then.__qualname__ = __name__, "BaseCollator.then"
