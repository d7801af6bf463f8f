"""Real libraries that have only a part of the array API standard: each call is right, or names what is missing."""

import ndonnx
import numpy as np
import pytest
import sparse

import collatekit as ck

PADDING = ck.Collator({"x": ck.Pad(mask=True)})
STACKING = ck.Collator()


def ragged(xp):
    return [xp.asarray(np.array(row)) for row in ([1, 2, 3], [4])]


def stacked(xp):
    return STACKING([{"x": xp.asarray(np.array(row)), "y": 1, "z": 0.5} for row in ([1.0, 0], [3.0, 4])])


def padded(xp):
    return ck.collate([{"x": [1, 2, 3]}, {"x": [4]}], {"x": ck.Pad(mask=True)}, backend=xp)


# Each call, and the function for want of which each library is refused, if it is.
CALLS = {
    "stack": (stacked, {}),
    "concat": (lambda xp: ck.concat(ragged(xp)), {}),
    "lists": (padded, {}),
    "move there": (lambda xp: ck.move({"x": np.ones(2, "float32")}, backend=xp), {}),
    "unbatch stacked": (lambda xp: STACKING.unbatch(stacked(xp)), {}),
    "split": (lambda xp: ck.split(stacked(xp), 2), {}),
    "join": (lambda xp: STACKING.join([stacked(xp), stacked(xp)]), {}),
    "unpad": (lambda xp: ck.unpad(padded(xp)["x"], [3, 1]), {}),
    "pad": (lambda xp: ck.pad(ragged(xp), -1, side="left"), {sparse: "take"}),
    "take": (lambda xp: STACKING.take(stacked(xp), [1, 0]), {sparse: "take"}),
    "pack": (lambda xp: ck.Pack(4)(ragged(xp))["input_ids"], {sparse: "take"}),
    "causal": (lambda xp: ck.CausalLM(0)(ragged(xp)), {sparse: "take"}),
    "masked": (
        lambda xp: ck.MaskedLM(0, 1, 9, special_ids=[2], probability=1, seed=0)(ragged(xp)),
        {sparse: "searchsorted"},
    ),
    "segment mask": (lambda xp: ck.segment_mask(xp.asarray(np.array([[1, 2]]))), {sparse: "arange"}),
    "end tokens": (lambda xp: ck.CausalLM(0, eos_id=2)(ragged(xp)), {ndonnx: "__dlpack__", sparse: "take"}),
    "unbatch padded": (lambda xp: PADDING.unbatch(padded(xp)), {ndonnx: "__dlpack__", sparse: "__dlpack__"}),
    "move back": (lambda xp: ck.move(stacked(xp), backend="numpy"), {ndonnx: "__dlpack__", sparse: "__dlpack__"}),
    "narrow": (
        lambda xp: ck.collate(ragged(xp), ck.Concat(dtype="int8")),
        {ndonnx: "__dlpack__", sparse: "__dlpack__"},
    ),
}


def plain(tree, xp):
    """The same tree with each array's values and dtype, after checking that it is of this library."""
    if isinstance(tree, dict):
        return {key: plain(value, xp) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [plain(value, xp) for value in tree]
    assert tree.__array_namespace__() is xp
    if xp is ndonnx:
        tree = tree.unwrap_numpy()
    elif xp is sparse:
        tree = tree.todense()
    return tree.tolist(), tree.dtype


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("xp", [ndonnx, sparse], ids=["ndonnx", "sparse"])
def test_a_call_gives_numpys_result_or_names_what_is_missing(xp, name):
    call, missing = CALLS[name]
    if xp in missing:
        with pytest.raises(ck.CollateError, match=f"{xp.__name__} lacks {missing[xp]} as the array API standard"):
            call(xp)
    else:
        assert plain(call(xp), xp) == plain(call(np), np)


def test_the_error_keeps_the_librarys_own_as_its_cause():
    with pytest.raises(ck.CollateError, match=r"field \['x'\]: ndonnx lacks __dlpack__") as caught:
        PADDING.unbatch(padded(ndonnx))
    assert isinstance(caught.value.__cause__, BufferError)


def test_an_array_of_unknown_shape_is_refused():
    unknown = ndonnx.argument(shape=("N",), dtype=ndonnx.int64)
    with pytest.raises(ck.CollateError, match="sample 0: found an array of ndonnx whose shape is not known"):
        ck.pad([unknown])
    for call in (lambda: STACKING.unbatch({"x": unknown}), lambda: ck.unpad(unknown, [1])):
        with pytest.raises(ck.CollateError):
            call()


@pytest.mark.parametrize("xp", [ndonnx, sparse], ids=["ndonnx", "sparse"])
def test_lengths_that_cannot_be_read_are_not_taken_for_another_layout(xp):
    """Both batches have as many rows as samples in every array, so cutting them by row would raise nothing."""
    by_default = ck.Collator(default=ck.Pad(mask="mask"), backend=xp)
    nested = ck.Collator({"inner": ck.Collator({"x": ck.Concat(lengths=True)}, backend=xp)})
    samples = [{"x": [1, 2]}, {"x": []}]
    for collator, given in ((by_default, samples), (nested, [{"inner": sample} for sample in samples])):
        batch = collator(given)
        with pytest.raises(ck.CollateError, match="lacks __dlpack__"):
            collator.unbatch(batch)


def test_a_graphs_input_is_padded_but_cannot_be_read():
    ids = ndonnx.argument(shape=(3,), dtype=ndonnx.int64)
    assert ck.pad([ids], length=4).values.shape == (1, 4)
    with pytest.raises(ck.CollateError, match="ndonnx lacks"):
        ck.CausalLM(0, eos_id=2)([ids])
