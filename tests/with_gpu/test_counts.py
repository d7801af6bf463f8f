"""The launches, uploads, waits and memory that docs/gpu.md states, counted on the simulated devices."""

import contextlib
from typing import NamedTuple

import numpy as np
import pytest

import collatekit as ck
from collatekit._backends import kernel
from tests.calls import until_compiled

pytestmark = pytest.mark.simulated
MEDIA = {"rules": {"pixels": ck.Media(token_id=1)}}


class Work(NamedTuple):
    launches: int
    uploads: int
    waits: int


def logged(gpu, call, *arguments):
    """The result and the log of a call that has been made before."""
    for _ in until_compiled():
        call(*arguments)
    with gpu.count() as log:
        result = call(*arguments)
    return result, log


def work_in(log):
    return Work(sum(map(log.number, ("launch", "copy", "memset"))), log.number("upload"), log.number("wait"))


def work_beside_the_join(gpu, call, samples, rows):
    with gpu.on_device():
        join = work_in(logged(gpu, gpu.module.concatenate, rows)[1])
    return Work(*np.subtract(work_in(logged(gpu, call, samples)[1]), join).tolist())


def token_rows(count):
    rng = np.random.default_rng(0)
    return [rng.integers(3, 99, length) for length in rng.integers(5, 60, count)]


def arrays_of(batch):
    return [value for value in batch.values() if hasattr(value, "dtype")]


def ids(row):
    return {"input_ids": row}


def with_prompt(row):
    return {"input_ids": row, "prompt_length": 2, "task": 7}


def with_image(row):
    return {"input_ids": [1, *row], "pixels": np.ones((1, 4), "float32")}


CALLS = {
    "Pad": (lambda **to: ck.Collator({"input_ids": ck.Pad(mask=True, lengths=True)}, **to), with_prompt),
    "Concat": (lambda **to: ck.Collator({"input_ids": ck.Concat(offsets=True, length=4096)}, **to), ids),
    "CausalLM": (lambda **to: ck.CausalLM(0, **to), ids),
    "edited": (lambda **to: ck.CausalLM(0, eos_id=2, shift=True, side="left", position_ids=True, **to), with_prompt),
    "flattened": (lambda **to: ck.CausalLM(0, flatten=True, seq_idx=True, **to), with_prompt),
    "packed": (lambda **to: ck.CausalLM(0, pack=64, cu_seq_lens=True, **to), with_prompt),
    "media": (lambda **to: ck.CausalLM(0, max_length=32, truncate="right", **MEDIA, **to), with_image),
    "MaskedLM": (lambda **to: ck.MaskedLM(0, 1, 100, special_ids=[0], rows=40, **to), ids),
    "Seq2Seq": (lambda **to: ck.Seq2Seq(0, decoder_start_id=1, **to), lambda row: {"input_ids": row, "labels": row}),
    "Preference": (lambda **to: ck.Preference(0, **to), lambda row: {"chosen_ids": row, "rejected_ids": row[1:]}),
    "Pack": (lambda **to: ck.Pack(64, **to), with_prompt),
}


@pytest.mark.parametrize("as_given", [np.asarray, np.ndarray.tolist], ids=["arrays", "lists"])
@pytest.mark.parametrize("name", CALLS)
def test_host_samples_cost_one_upload_for_each_array(gpu, name, as_given):
    make, sample = CALLS[name]
    batch, log = logged(gpu, make(**gpu.options), [sample(as_given(row)) for row in token_rows(32)])
    assert work_in(log) == (0, len(arrays_of(batch)), 0)
    assert log.bytes("upload", "pinned") == sum(array.nbytes for array in arrays_of(batch))


@pytest.mark.parametrize(("short", "is_padded_there"), [(50_000, True), (50_001, False)])
def test_a_large_field_with_much_padding_sends_only_its_values(gpu, short, is_padded_there):
    rows = [np.ones(length, "float32") for length in (100_000, short) * 2]
    collator = ck.Collator({"before": ck.Stack(), "x": ck.Pad(-1)}, **gpu.options)
    batch, log = logged(gpu, collator, [{"before": np.ones(10_000), "x": row} for row in rows])
    assert np.array_equal(gpu.host(batch["x"]), ck.pad(rows, -1).values)
    sent = sum(row.nbytes for row in rows) if is_padded_there else batch["x"].nbytes
    assert 0 <= log.bytes("upload") - sent - batch["before"].nbytes < 1024  # the rest is an index for each row
    assert bool(log.number("launch")) == is_padded_there
    assert not log.number("wait")


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("count", [32, 100])
def test_samples_on_the_device_are_padded_by_a_few_launches(gpu, count, side):
    rows = gpu.each(*token_rows(count))
    collator, samples = ck.Collator({"input_ids": ck.Pad(mask=True, side=side)}), list(map(ids, rows))
    if kernel.ENABLED:
        assert work_in(logged(gpu, collator, samples)[1]) == (1, 1, 0)
    else:
        assert work_beside_the_join(gpu, collator, samples, rows) == (5, 1, 0)


@pytest.mark.parametrize("count", [32, 100])
def test_causal_lm_on_the_device(gpu, count):
    rows = gpu.each(*token_rows(count))
    work = work_beside_the_join(gpu, ck.CausalLM(0), rows, rows)
    assert work.launches <= 14
    assert work.uploads <= 2
    assert work.waits == 0


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"media"}))
def test_no_count_grows_with_the_samples(gpu, name):
    make, sample = CALLS[name]
    few, many = (work_in(logged(gpu, make(), list(map(sample, gpu.each(*token_rows(n)))))[1]) for n in (20, 40))
    assert few == many
    assert bool(few.waits) == (name == "edited")  # eos_id reads each sample's last token


def test_several_padded_axes_cost_one_copy_for_each_sample(gpu):
    def launches(count):
        return work_in(logged(gpu, ck.Collator(ck.Pad(axis=(0, 1))), gpu.each(*[np.ones((2, 3))] * count))[1]).launches

    assert launches(30) - launches(20) == (0 if kernel.ENABLED else 10)


def test_pack_on_the_device_uploads_an_index_for_each_token_and_its_marks(gpu):
    batch, log = logged(gpu, ck.Pack(64), gpu.each(*token_rows(32)))
    cells = batch["input_ids"].shape[0] * 64
    assert 0 <= log.bytes("upload") - cells * (8 + 3 * 4) < 1024


@pytest.mark.parametrize(
    ("shapes", "dtype", "axis", "most"),
    [
        ([(3, 100 + 6 * at, 200 - 5 * at) for at in range(16)], "uint8", (1, 2), 1.1),
        ([(200 + 45 * at, 80) for at in range(32)], "float32", 0, 2),
    ],
    ids=["scenes", "audio"],
)
def test_temporaries_stay_near_the_size_of_the_batch(gpu, shapes, dtype, axis, most):
    samples = [{"x": gpu(np.ones(shape, dtype))} for shape in shapes]
    without_pool = gpu.module.cuda.using_allocator(None) if gpu.name == "cupy" else contextlib.nullcontext()
    with without_pool:
        batch, log = logged(gpu, ck.Collator({"x": ck.Pad(axis=axis, mask=True)}), samples)
    assert 1 <= log.bytes("allocation", "device") / sum(array.nbytes for array in batch.values()) <= most


@pytest.mark.parametrize(
    ("rule", "dtype", "most_bytes"),
    [
        (ck.Stack(dtype="int8"), "int64", 16),
        (ck.Stack(dtype="float16"), "float32", 1),
        (ck.Concat(index_into="x"), "int64", 1),
        (ck.Stack(dtype="int64"), "float32", 8000),
    ],
)
def test_a_check_of_values_reads_the_device_once(gpu, rule, dtype, most_bytes):
    collator = ck.Collator({"x": ck.Concat(), "y": rule})
    _, log = logged(gpu, collator, [{"x": gpu([1]), "y": gpu(np.zeros(1000, dtype))}] * 2)
    assert [event.bytes for event in log.of("download")] == [most_bytes]
