"""The laws."""

import copy
import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import collatekit as ck
from tests.cases import Case, arrays_in, assert_matches, check, fields_of

randoms = st.randoms(use_true_random=True)
rows = st.lists(st.lists(st.integers(0, 2), max_size=6), min_size=1, max_size=5)


def accepted(rng, lib):
    case = Case(rng, lib)
    assume(not case.refused)
    return case


@given(randoms)
def test_same_answer_in_any_order(lib, rng):
    case = Case(rng, lib)
    samples = [sample for sample in case.samples if sample is not None]
    order = rng.sample(range(case.count), case.count)
    if case.refused:
        with pytest.raises(ck.CollateError):
            case.collator([samples[at] for at in order])
    else:
        batch = case.collator([samples[at] for at in order])
        assert_matches(lib, case.collator.unbatch(batch), [case.back[at] for at in order])


@given(rows)
def test_stays_on_the_device(lib, lists):
    collator = ck.Collator({"x": ck.Pad(mask=True, lengths=True), "z": ck.Concat(sample_index=True)}, rows=5)
    batch = collator([{"y": 1.5, "x": lib(row, "int32"), "z": row} for row in lists])
    arrays = arrays_in([batch, collator.unbatch(batch), collator.split(batch, 2, trim=True)])
    assert all(lib.host(array) is not None for array in arrays)  # host() checks the library and the device


INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
edges = st.builds(
    lambda sign, bits, step: sign * 2**bits + step, st.sampled_from([1, -1]), st.integers(0, 65), st.integers(-1, 1)
)


@given(edges, st.sampled_from(INTEGERS), st.sampled_from(["fill", "list", "array"]))
def test_no_integer_changes_in_silence(lib, number, dtype, way):
    target = np.dtype(lib.dtype(dtype))
    if target.kind == "f":
        fits = int(target.type(number)) == number
    else:
        fits = number in (0, 1) if target.kind == "b" else np.iinfo(target).min <= number <= np.iinfo(target).max
    assume(way != "array" or -(2**63) <= number < 2**64)
    sample = [] if way == "fill" else [number] if way == "list" else np.array([number])
    collator = ck.Collator(ck.Pad(number if way == "fill" else 0, length=1, dtype=dtype), **lib.options)
    if fits:
        assert lib.plain(collator([sample])) == [[number]]
    else:
        with pytest.raises(ck.CollateError):
            collator([sample])


@given(randoms)
def test_reversible(lib, rng):
    check(accepted(rng, lib))


@given(randoms)
def test_joining_batches_is_collating_all_their_samples(lib, rng):
    case = accepted(rng, lib)
    samples = [sample for sample in case.samples if sample is not None]
    assume(case.rows is None and "optional=True" not in repr(case.collator))
    ends = sorted({0, len(samples), *rng.choices(range(len(samples)), k=2)})
    batches = [case.collator(samples[start:stop]) for start, stop in itertools.pairwise(ends)]
    for _ in range(2):
        assert_matches(lib, case.collator.join(batches), case.batch)


@given(rows, st.integers(0, 2), st.sampled_from(["left", "right"]))
def test_masks_come_from_lengths(lib, lists, fill, side):
    padded = ck.pad(lib.each(*lists, dtype="int32"), fill, side=side)
    values, mask, lengths = lib.plain(padded)
    assert lengths == list(map(len, lists))
    assert [[x for x, real in zip(*pair, strict=True) if real] for pair in zip(values, mask, strict=True)] == lists


@given(randoms)
def test_samples_are_untouched_and_unshared(lib, rng):
    case = accepted(rng, lib)

    def host(array):
        return array if isinstance(array, np.ndarray) else lib.host(array)

    given = list(map(host, arrays_in(case.samples)))
    before = copy.deepcopy(given)
    first, second = (list(map(host, arrays_in(case.collator(case.samples)))) for _ in range(2))
    assert all(map(np.array_equal, given, before))
    for at, array in enumerate(second):
        assert not any(np.shares_memory(array, other) for other in (*given, *first, *second[:at]))


def structure(tree):
    if hasattr(tree, "dtype"):
        return tree.ndim, str(tree.dtype)
    if isinstance(tree, list) or fields_of(tree) is None:
        return type(tree)
    return type(tree), {key: structure(value) for key, value in fields_of(tree).items()}


@given(randoms)
def test_rules_decide_the_structure(lib, rng):
    case = accepted(rng, lib)
    collator = dataclasses.replace(case.collator, rows=None)
    samples = [sample for sample in case.samples if sample is not None]
    assume("optional=True" not in repr(collator))
    assert structure(collator([samples[0]] * 2)) == structure(collator(samples))
