"""Draw calls from the options of each rule, recipe and operation, and list those that cost most over their neighbour.

A call's neighbour is the same call less one option or field. Run `python -m bench.sweep`.
"""

import argparse
import random
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import collatekit as ck

from .harness import seconds

ROWS = 32
FORMS = {"NumPy": np.asarray, "torch": torch.tensor, "lists": np.ndarray.tolist}

# An option is the keyword arguments that make one change. `field` and `extra` add a field to the samples or the batch.
FIELDS = [{"field": 3}, {"field": 0.5}, {"field": "text"}]
DESTINATIONS = [{"backend": "torch"}, {"rows": 40}]
COLLATOR = [*FIELDS, *DESTINATIONS, {"skip_none": True}]
WIDTHS = [
    {"side": "left"},
    {"length": 256},
    {"multiple_of": 8},
    {"buckets": (64, 128, 256)},
    {"max_length": 100, "truncate": "right"},
    {"max_length": 100, "truncate": "left"},
]
TEXT = [*FIELDS, *DESTINATIONS, *WIDTHS]
ARRAYS = [*COLLATOR, {"optional": True}, {"dtype": "float32"}, {"dtype": "float16"}, {"dtype": "int32"}]
PACKING = [{"strategy": "next_fit"}, {"overflow": "split"}, {"max_segments": 4}, {"align": 8}]
BATCHES = [{"extra": 7}, {"field": 3}, {"field": "text"}, {"side": "left"}, {"lengths": True}, {"multiple_of": 8}]


def each_of(**choices):
    """One option for each value of each keyword."""
    return [{name: value} for name, values in choices.items() for value in values]


def tokens(rng):
    return {"input_ids": rng.integers(5, 1000, rng.integers(16, 129))}


def vectors(rng):
    return {"input_ids": rng.integers(5, 1000, 64)}


def translations(rng):
    return tokens(rng) | {"labels": tokens(rng)["input_ids"]}


def preferences(rng):
    return {key: tokens(rng)["input_ids"] for key in ("prompt_ids", "chosen_ids", "rejected_ids")}


def images(rng):
    return {"image": rng.random((3, 16, 16), np.float32), "label": np.array(rng.integers(10))}


def by_rule(rule):
    def prepare(samples, **options):
        shared = {name: options.pop(name) for name in ("backend", "rows", "skip_none") if name in options}
        return ck.Collator({"input_ids": rule(**options)}, **shared), samples

    return prepare


def by_recipe(recipe, *arguments, **fixed):
    return lambda samples, **options: (recipe(*arguments, **fixed, **options), samples)


def by_operation(name, **fixed):
    def prepare(samples, extra=None, **options):
        of_rule = {key: options.pop(key) for key in ("side", "lengths", "multiple_of") if key in options}
        collator = ck.Collator({"input_ids": ck.Pad(mask=True, **of_rule)})
        batch = collator(samples)
        if extra is not None:
            batch["step"] = extra
        if name == "join":
            return collator.join, collator.split(batch, 4, **options)
        return partial(getattr(collator, name), **fixed | options), batch

    return prepare


class Subject(NamedTuple):
    name: str
    sample: Callable[[np.random.Generator], dict[str, np.ndarray]]
    prepare: Callable[..., tuple[Callable[[Any], Any], Any]]  # from samples and options, a call and its argument
    options: list[dict[str, Any]]


ON, TRIM = [True], {"trim": True}
MIXED = {"keys": ("image", "label"), "seed": 0}
STACK = each_of(axis=[1], shape=[(64,)], fill=[0], mask=ON)
PAD = each_of(fill=[-1], side=["center"], batch_first=[False], mask=ON, lengths=ON, mode=["edge", "reflect", "wrap"])
CONCAT = each_of(offsets=ON, lengths=ON, sample_index=ON, length=[4096], multiple_of=[64], mask=ON)
CAUSAL = each_of(eos_id=[2], shift=ON, position_ids=ON, flatten=ON, pack=[512], ignore_index=[-1])
SEQ2SEQ = each_of(decoder_start_id=[2], label_length=[256], ignore_index=[-1])
SUBJECTS = [
    Subject("Stack", vectors, by_rule(ck.Stack), ARRAYS + STACK),
    Subject("Pad", tokens, by_rule(ck.Pad), [*ARRAYS, *WIDTHS, *PAD, {"mask": True, "mask_dtype": "int64"}]),
    Subject("Concat", tokens, by_rule(ck.Concat), ARRAYS + CONCAT),
    Subject("Keep", tokens, by_rule(ck.Keep), COLLATOR + each_of(convert=ON, optional=ON)),
    Subject("Drop", translations, by_rule(ck.Drop), [{"optional": True}, *FIELDS]),
    Subject("CausalLM", tokens, by_recipe(ck.CausalLM, 0), TEXT + CAUSAL),
    Subject("MaskedLM", tokens, by_recipe(ck.MaskedLM, 0, 3, 1000, special_ids=[0]), [*TEXT, {"probability": 0.4}]),
    Subject("Seq2Seq", translations, by_recipe(ck.Seq2Seq, 0), TEXT + SEQ2SEQ),
    Subject("Preference", preferences, by_recipe(ck.Preference, 0), TEXT),
    Subject("Pack", tokens, by_recipe(ck.Pack, 512), FIELDS + DESTINATIONS + PACKING),
    Subject("MixUp", images, by_recipe(ck.MixUp, 0.4, **MIXED), [*FIELDS, {"num_classes": 10}]),
    Subject("CutMix", images, by_recipe(ck.CutMix, 1.0, **MIXED), [*FIELDS, {"num_classes": 10}, {"axes": (-1,)}]),
    Subject("unbatch", tokens, by_operation("unbatch"), BATCHES),
    Subject("take", tokens, by_operation("take", rows=[5, 3, 8, 1]), [*BATCHES, TRIM, {"rows": slice(4)}]),
    Subject("split", tokens, by_operation("split", parts=4), [*BATCHES, TRIM, {"even": True}]),
    Subject("join", tokens, by_operation("join"), [*BATCHES, TRIM]),
]


class Finding(NamedTuple):
    ratio: float
    added_us: float
    plain: str
    change: str


def prepared(subject, samples, options):
    """The call with its argument, after enough calls for it to have planned."""
    options = dict(options)
    if "field" in options:
        value = options.pop("field")
        samples = [sample | {"other": value} for sample in samples]
    call, argument = subject.prepare(samples, **options)
    for _ in range(4):
        call(argument)
    return call, argument


def spelled(options):
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def draw(chooser):
    """Time a drawn call beside its neighbour. Return None if the drawn options do not go together."""
    subject, form = chooser.choice(SUBJECTS), chooser.choice(list(FORMS))
    change, *others = chooser.sample(subject.options, chooser.randint(1, 3))
    plain = {name: value for option in others if not option.keys() & change.keys() for name, value in option.items()}
    rng = np.random.default_rng(chooser.getrandbits(32))
    samples = [{key: FORMS[form](array) for key, array in subject.sample(rng).items()} for _ in range(ROWS)]
    try:
        calls = [prepared(subject, samples, options) for options in (plain, plain | change)]
    except ck.CollateError:
        return None
    rounds = [[seconds(*call) for call in calls] for _ in range(21)]
    before, after = map(statistics.median, zip(*rounds, strict=True))
    return Finding(after / before, (after - before) * 1e6, f"{subject.name}({spelled(plain)}), {form}", spelled(change))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--worst", type=int, default=10, help="how many to print")
    options = parser.parse_args()
    torch.set_num_threads(1)  # as in a loader's worker; threads that wait for a core would drown these small calls
    warnings.simplefilter("ignore", ck.CollateWarning)  # drawn options may truncate all labels
    chooser, start = random.Random(options.seed), time.perf_counter()
    findings = sorted(filter(None, (draw(chooser) for _ in range(options.draws))), reverse=True)
    print(f"{len(findings)} valid calls of {options.draws}, in {time.perf_counter() - start:.0f} s")
    print(f"median ratio {statistics.median(finding.ratio for finding in findings):.2f}\n\n ratio  added µs")
    worst = {}
    for finding in findings:  # one line for each change to each subject
        worst.setdefault((finding.plain.partition("(")[0], finding.change), finding)
    for finding in list(worst.values())[: options.worst]:
        print(f"{finding.ratio:6.1f}{finding.added_us:10.0f}  {finding.plain}  +  {finding.change}")


if __name__ == "__main__":
    main()
