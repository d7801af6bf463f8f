"""Calls every public name with one argument, one sample or one field of a batch wrong, and prints what goes wrong.

It runs as a script, under caps on memory and time: `python -m tests.hostile numpy,torch`.
"""

import contextlib
import copy
import dataclasses
import inspect
import json
import pickle
import resource
import signal
import sys
import traceback
import warnings

import numpy as np

import collatekit as ck
from tests.calls import Call


class Hang(BaseException):
    pass


def odd_values():
    deep = 1
    for _ in range(64):
        deep = [deep]
    numbers = [None, True, False, -1, 0, 3, 2**40, 2**62, 2**63, 10**400, 1.5, float("nan"), float("inf"), 1j]
    texts = ["", "x", "left", b"x", "cuda"]
    containers = [
        [],
        [1],
        [-1],
        [[1]],
        [[]],
        [None],
        ["x"],
        [2**70],
        [1.5],
        (),
        (0, 1),
        (None, None),
        {},
        {"a": 1},
        {1},
        deep,
    ]
    arrays = [
        np.array(1),
        np.array([1, 2]),
        np.array([1.5]),
        np.zeros((0, 2), int),
        np.array(["x"]),
        np.array([None]),
        np.zeros(2, "i4,i4"),
    ]
    others = [
        object(),
        iter([1]),
        ck.Pad,
        list,
        range(3),
        ...,
        np.float32(2),
        np.datetime64("2020"),
        ck.Pad(),
        {"x": [1]},
    ]
    if torch := sys.modules.get("torch"):
        dense = torch.ones(2, 2)
        jagged = torch.nested.as_nested_tensor([dense, dense[:1]], layout=torch.jagged)
        arrays += [
            torch.tensor(1),
            dense,
            dense.to_sparse(),
            jagged,
            dense.to("meta"),
            dense.bfloat16().requires_grad_(),
        ]
    return [*numbers, *texts, *containers, *arrays, *others]


ROWS = [[1, 2, 3], [4]]
DICTS = [{"input_ids": row, "labels": row, "n": 1} for row in ROWS]
PAIRS = [dict.fromkeys(["prompt_ids", "chosen_ids", "rejected_ids"], row) for row in ROWS]
IMAGES = [(np.ones((2, 2)), 0), (np.ones((2, 2)), 1)]
RULES = {"input_ids": ck.Pad(mask=True), "labels": ck.Concat(offsets=True)}
IMAGE = {"image": ck.Media(4)}
SEEING = {"input_ids": [4, 1], "image": [[1.0]], "position_ids": [[0, 1]] * 3, "assistant_masks": [0, 1]}
STORED = {"input_ids": [1, 2, 3], "seq_lengths": [2, 1], "position_ids": [0, 1, 0], "attention_mask": [1, 1, 1]}
STORED |= {"segment_ids": [1, 1, 2], "sample_index": [0, 0, 1], "n": 1}
BATCH = ck.collate(DICTS, RULES)


def use(batcher, samples):
    repr(batcher), hash(batcher), batcher == copy.copy(batcher)
    for _ in range(3):
        batch = batcher(samples)
    if hasattr(batcher, "unbatch"):
        repr(ck.describe(batch, batcher)), batcher.unbatch(batch), batcher.split(batch, 2, trim=True)
        batcher.join([batch, batcher.take(batch, [-1, 0], trim=True)])


def use_rule(rule):
    samples = [{"x": [1, 2], "y": [1]}] * 2
    use(ck.Collator({"x": rule}), samples)
    use(ck.Collator(rule), [[1, 2]] * 2)


def use_like(like):
    for batcher in (ck.Collator(RULES), ck.Collator({"input_ids": RULES["labels"]}), ck.CausalLM(0, flatten=True)):
        batch = batcher(
            [{"input_ids": row, "labels": row} for row in ROWS]
            if "labels" in repr(batcher)
            else [{"input_ids": row} for row in ROWS]
        )
        batch, options = batch | {"out": batch["input_ids"]}, {"like": {"out": like}}
        with contextlib.suppress(ck.CollateError):
            batcher.unbatch(batch, **options)
        with contextlib.suppress(ck.CollateError):
            batcher.join(batcher.split(batch, 2, trim=True, **options), **options)


@dataclasses.dataclass
class Registered:
    x: object


def use_pack(pack):
    use(pack, ROWS)
    list(pack.stream(ROWS))


def use_sampler(sampler):
    len(sampler), list(sampler), pickle.loads(pickle.dumps(sampler)), json.dumps(sampler.state_dict())


def model(batch):
    return {"out": batch["n"]} if isinstance(batch, dict) else batch


def use_on(samples):
    return lambda batcher: use(batcher, samples)


# For each name: arguments that are right, and what to do with its result.
CALLS = {
    "stack": ({"arrays": [[1], [2]]}, None),
    "concat": ({"arrays": ROWS}, None),
    "pad": ({"arrays": ROWS}, None),
    "unpad": ({"values": np.ones((2, 3)), "lengths": [3, 1]}, None),
    "length_mask": ({"lengths": [3, 1], "length": 3}, None),
    "segment_mask": ({"segment_ids": [[1, 0]]}, None),
    "pack_time_major": ({"arrays": ROWS}, None),
    "unpack_time_major": ({"packed": ck.pack_time_major(ROWS)}, None),
    "plan_packs": ({"lengths": [3, 1], "capacity": 4, "max_segments": 2}, list),
    "collate": ({"samples": DICTS, "rules": RULES}, None),
    "unbatch": ({"batch": BATCH, "rules": RULES}, None),
    "split": ({"batch": BATCH, "parts": 2, "rules": RULES}, None),
    "describe": ({"batch": BATCH, "collator": ck.Collator(RULES)}, lambda found: (repr(found), found._repr_html_())),
    "suggest": ({"samples": DICTS}, None),
    "Collator": ({"rules": RULES}, use_on(DICTS)),
    "Stack": ({}, use_rule),
    "Pad": ({"mask": True}, use_rule),
    "Concat": ({"offsets": True}, use_rule),
    "Custom": ({"collate": tuple, "unbatch": list}, None),
    "Media": (
        {},
        lambda rule: use(
            ck.CausalLM(0, pack=4, rules={"labels": ck.Drop(), "n": rule}), [{"input_ids": [1, 3], "n": [1]}] * 2
        ),
    ),
    "check": (
        {
            "collator": ck.Collator(RULES),
            "model": model,
            "samples": DICTS,
        },
        None,
    ),
    "Generated": ({"field": "input_ids"}, use_like),
    "Like": ({"field": "input_ids"}, use_like),
    "move": ({"batch": BATCH, "float_dtype": "float16"}, None),
    "plan_splits": ({"lengths": [3, 1], "parts": 2}, None),
    "register": ({"cls": Registered}, lambda _: ck.register(Registered) and ck.unbatch(ck.collate([Registered(1)]))),
    "Keep": ({}, use_rule),
    "Drop": ({}, use_rule),
    "CausalLM": ({"pad_id": 0}, use_on(DICTS)),
    "Seq2Seq": ({"pad_id": 0, "decoder_start_id": 1}, use_on(DICTS)),
    "Preference": ({"pad_id": 0}, use_on(PAIRS)),
    "MaskedLM": (
        {"pad_id": 0, "mask_id": 1, "vocab_size": 9, "special_ids": [], "probability": 1, "seed": 0},
        use_on(ROWS * 20),
    ),
    "MixUp": ({"alpha": 1, "num_classes": 2}, use_on(IMAGES)),
    "CutMix": ({"alpha": 1, "num_classes": 2}, use_on(IMAGES)),
    "Pack": ({"length": 4, "rows": 2}, use_pack),
    "batch_by_budget": ({"samples": [[1], [2, 3]], "size": lambda _: 2, "budget": 4}, list),
    "TokenBatchSampler": ({"lengths": [3, 1], "max_tokens": 4}, use_sampler),
}
VARIANTS = {
    "CausalLM": [
        {"flatten": True, "eos_id": 2},
        {"flatten": True, "align": 2, "multiple_of": 4},
        {"pack": 8},
        {"pack": 2, "strategy": "wrap", "align": 2, "cu_seq_lens": True},
        {"side": "left", "position_ids": True},
    ],
    "plan_splits": [{"parts": None, "max_tokens": 3}, {"parts": None, "max_tokens": 4, "even": True}],
    "TokenBatchSampler": [{"groups": ["a", "b"], "max_padding": 0.1}],
    "batch_by_budget": [{"group": repr, "max_padding": 0.1}],
    "check": [{"collator": ck.Collator(RULES).then(dict)}],
    "Pad": [{"mode": "wrap", "side": "center"}],
    "CutMix": [{"masks": (1,)}],
    "plan_packs": [{"strategy": "sequential"}, {"strategy": "first_fit"}],
    "Pack": [{"strategy": "sequential", "overflow": "split", "rows": None}, {"strategy": "wrap", "align": 2}],
    "Seq2Seq": [{"source": "n", "rules": {"input_ids": ck.Pad()}}],
}
NO_CHECKS = {
    "BaseCollator",
    "CollateWarning",
    "CollateError",
    "Padded",
    "Ragged",
    "TimeMajor",
    "release_memory",
}  # they only hold their arguments


def wrong_arguments(name, function, right, then, without=()):
    parameters = inspect.signature(function).parameters.values()
    for parameter in [each.name for each in parameters if each.kind != each.VAR_KEYWORD and each.name not in without]:
        for value in odd_values():
            arguments = right | {parameter: value}
            yield f"{name}({parameter}={value!r:.30})", lambda a=arguments: (then or id)(function(**a))


def wrong_calls(backends):
    assert {*CALLS, *NO_CHECKS} == set(ck.__all__)
    backends = backends[1:] or backends  # NumPy has a run of its own
    for name, (right, then) in CALLS.items():
        for variant in [{}, *VARIANTS.get(name, ())]:
            for backend in backends if "backend" in inspect.signature(getattr(ck, name)).parameters else [None]:
                yield from wrong_arguments(
                    name, getattr(ck, name), right | variant | ({"backend": backend} if backend else {}), then
                )
    collator, sampler, pack = ck.Collator(RULES), ck.TokenBatchSampler([3, 1], 4), ck.Pack(4, rows=1)
    yield from wrong_arguments("from_columns", collator.from_columns, {}, None)
    yield from wrong_arguments("unbatch", collator.unbatch, {"batch": BATCH}, None)
    yield from wrong_arguments("take", collator.take, {"batch": BATCH, "rows": [1]}, None)
    yield from wrong_arguments("take", ck.Collator().take, {"batch": {"x": np.ones(2)}, "rows": [1]}, None)
    yield from wrong_arguments("join", collator.join, {"batches": [BATCH] * 2, "groups": [[0, 3], [1, 2]]}, None)
    for right in ({"parts": 2}, {"size": 1}, {"groups": [[0], [1]]}, {"devices": ["cpu"]}):
        yield from wrong_arguments("split", collator.split, {"batch": BATCH} | right, None)
    yield from wrong_arguments("stream", pack.stream, {"samples": ROWS}, list)
    yield from wrong_arguments("stream", ck.CausalLM(0, pack=4, rows=1).stream, {"samples": ROWS}, list)
    yield from wrong_arguments("set_epoch", sampler.set_epoch, {}, lambda _: list(sampler))
    for batcher in collator, ck.Pack(4, {"input_ids": ck.Pad(), "labels": ck.Pad()}):
        right = {"function": lambda batch: batch["input_ids"], "samples": DICTS, "like": "input_ids"}
        yield from wrong_arguments("map", batcher.map, right, list, without=["progress"])
        for value in odd_values():
            for like in None, "input_ids", ck.Generated("input_ids"):
                options = right | {"function": lambda _, value=value: value, "like": like}
                yield f"map that gives {value!r:.30}", lambda a=(batcher, options): list(a[0].map(**a[1]))
            options = right | {"size": lambda _, value=value: value}
            yield f"map with the size {value!r:.30}", lambda a=(batcher, options): list(a[0].map(**a[1]))
    yield from wrong_arguments("then", collator.then, {}, None)
    yield from wrong_arguments("call", ck.Collator(RULES, edit=lambda sample, rng: sample), {"samples": DICTS}, None)
    yield from wrong_arguments("MixUp call", ck.MixUp(1), {"samples": IMAGES}, None)
    for make in (
        lambda: ck.TokenBatchSampler([3, 1], 4),
        lambda: pack.stream(ROWS * 9),
        lambda: ck.batch_by_budget(ROWS * 9, len, 4, buffer=3, world_size=2),
    ):
        used = make()
        next(iter(used))
        for at, state in enumerate(damaged(used.state_dict())):
            yield (
                f"state {at} of {type(used).__name__}: {state!r:.200}",
                lambda state=state, make=make: resume(make(), state),
            )


def resume(resumed, state):
    resumed.load_state_dict(state)
    list(resumed)


def damaged(whole):
    """A dict with one entry wrong or missing, or something else in its place."""
    yield from odd_values()
    for key in whole:
        yield {other: value for other, value in whole.items() if other != key}
        yield from (whole | {key: value} for value in odd_values())


def wrong_data(backends):
    batchers = [
        (ck.Collator(RULES), DICTS),
        (
            ck.Collator(
                {"input_ids": ck.Pad(lengths=True, batch_first=False), "labels": ck.Pad(like="input_ids")}, rows=3
            ),
            DICTS,
        ),
        (ck.Collator({"x": ck.Pad(nested=True, mask=True)}), [{"x": ROWS}] * 2),
        (
            ck.Collator({"x": ck.Concat(sample_index=True, mask=True), "e": ck.Concat(index_into="x", lengths=True)}),
            [{"x": [1], "e": [0]}] * 2,
        ),
        (ck.CausalLM(0), [{"input_ids": [1, 2], "attention_mask": [1, 0], "prompt_length": 0}] * 2),
        (ck.CausalLM(0, flatten=True), DICTS),
        (ck.CausalLM(0, pack=4), DICTS),
        (ck.Seq2Seq(0, decoder_start_id=1), DICTS),
        (ck.Preference(0), PAIRS),
        (ck.Preference(0, rules=IMAGE, max_length=2, truncate="left"), [PAIRS[1] | {"image": [1.0]}] * 2),
        (ck.CausalLM(0, flatten=True, align=2), [STORED] * 2),
        (ck.CausalLM(0, pack=4, cu_seq_lens=True), [STORED] * 2),
        (ck.CausalLM(0, pack=4, rules=IMAGE), [SEEING] * 2),
        (ck.CausalLM(0, rules=IMAGE), [SEEING] * 2),
        (ck.Pack(4, rows=2, overflow="split"), [{"input_ids": row, "n": 1} for row in ROWS]),
        (ck.MixUp(1, keys=("x", "y"), num_classes=2), [{"x": [1.0], "y": 1}] * 2),
    ]
    for batcher, samples in batchers:
        for sample in damaged(samples[0]):
            for wrong in ([sample], [samples[0], sample]):
                yield f"{batcher} on {wrong!r:.200}", lambda a=(batcher, wrong): use(*a)
                yield f"suggest on {wrong!r:.200}", lambda wrong=wrong: ck.suggest(wrong)
                if hasattr(batcher, "map") and len(wrong) > 1:
                    yield f"map of {wrong!r:.200}", lambda a=(batcher, wrong): list(a[0].map(lambda _: {}, a[1]))
                if isinstance(batcher, ck.Pack):
                    yield f"stream of {wrong!r:.200}", lambda a=(batcher, wrong): list(a[0].stream(a[1]))
            if hasattr(batcher, "from_columns"):
                yield f"{batcher} on columns {sample!r:.200}", lambda a=(batcher, sample): a[0].from_columns(a[1])
        for batch in damaged(batcher(samples)) if hasattr(batcher, "unbatch") else ():
            name = f"{batcher} with {batch!r:.300}"
            yield f"unbatch of {name}", lambda a=(batcher, batch): a[0].unbatch(a[1])
            yield f"split of {name}", lambda a=(batcher, batch): a[0].split(a[1], size=1, trim=True)
            yield f"take of {name}", lambda a=(batcher, batch): a[0].take(a[1], [1, 1])
            yield f"join of {name}", lambda a=(batcher, batch): a[0].join([a[1]] * 2)
            yield f"join with {name}", lambda a=(batcher, batch, samples): a[0].join([a[0](a[2]), a[1]])
            yield f"move of {name}", lambda batch=batch: ck.move(batch, backend=backends[-1], float_dtype="float16")
            yield f"describe of {name}", lambda a=(batcher, batch): repr(ck.describe(a[1], a[0]))
        for value in odd_values() if hasattr(batcher, "unbatch") else ():
            batch, key = batcher(samples), next(iter(batcher(samples)))
            yield (
                f"{batcher} like {value!r:.30}",
                lambda a=(batcher, batch | {"out": value}, key): a[0].unbatch(a[1], like={"out": a[2]}),
            )
            yield (
                f"{batcher} like={value!r:.30}",
                lambda a=(batcher, batch, value, key): a[0].unbatch(a[1], like={a[3]: a[2]}),
            )
    for seed in range(500):
        call = Call(seed, backends)
        for samples in call.batches()[2:]:
            yield f"Call({seed})", lambda call=call, samples=samples: call.make(ck)(samples, **call.call_options)


def main(backends):
    def hang(*_):
        raise Hang

    for name in backends:
        ck.collate([1], backend=name)
    with open("/proc/self/statm") as file:
        cap = int(file.read().split()[0]) * resource.getpagesize() + (2 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    signal.signal(signal.SIGALRM, hang)
    warnings.simplefilter("ignore")
    faults = {}
    for name, call in (*wrong_calls(backends), *wrong_data(backends)):
        signal.alarm(5)
        try:
            call()
        except ck.CollateError:
            pass
        except (Exception, Hang) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "collatekit/" in frame.filename]
            where = f"{frames[-1].filename.rpartition('/')[2]}:{frames[-1].lineno}" if frames else "the caller"
            faults.setdefault(where, f"{where}: {error!r:.90} from {' '.join(name.split())}")
    signal.alarm(0)
    for line in sorted(faults.values()):
        print(line)


if __name__ == "__main__":
    main(sys.argv[1].split(","))
