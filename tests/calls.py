"""Drawn calls of every collator, recipe and array function, on batches that differ a little and are often wrong.

There is no oracle here. These are for showing that two ways give the same outcome, errors included.
"""

import collections
import dataclasses
import functools
import random
import warnings

import numpy as np

import collatekit as ck

DTYPES = ["bool", "uint8", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64", "complex64"]
ODD_NUMBERS = [2**24 + 1, 2**31, 2**53 + 1, 2**63, -(2**63) - 1, -1, 300, 0.5, -0.0, 1e39, float("nan"), True, 1j]
ODD_VALUES = [None, "text", [], [[]], ["a"], [{"a": 1}], [1, "a"], [(1, 2)], (1, 2), {"a": 1}, np.array(["a"]), 3]
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Point:
    a: object
    b: object


class Subclass(np.ndarray):
    pass


def snapshot(value):
    """All that a result shows, in a form that `==` compares."""
    if hasattr(value, "dtype"):
        host = value.get() if type(value).__module__ == "cupy" else value
        if hasattr(host, "detach"):
            host = (host.float() if "bfloat16" in str(host.dtype) else host).numpy(force=True)
        return type(value).__name__, str(value.dtype), tuple(value.shape), repr(np.asarray(host).tolist())
    if hasattr(value, "items"):
        return type(value).__name__, [(repr(key), snapshot(item)) for key, item in value.items()]
    if dataclasses.is_dataclass(value):
        return snapshot(vars(value))
    return (type(value).__name__, list(map(snapshot, value))) if isinstance(value, list | tuple) else repr(value)


def outcome(call, *arguments, **options):
    try:
        return snapshot(call(*arguments, **options))
    except Exception as error:
        return type(error).__name__, str(error), getattr(error, "path", None), getattr(error, "sample", None)


def odd_layout(rng, array):
    """The same values, laid out in memory as users sometimes have them."""
    form = rng.choice(["strided", "reversed", "fortran", "unaligned", "read-only", "big-endian", "subclass"])
    if form == "strided" and array.ndim:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if form == "reversed" and array.ndim:
        return array[::-1].copy()[::-1]
    if form == "unaligned":
        return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    if form == "read-only":
        return np.broadcast_to(array, array.shape)
    if form == "big-endian":
        return array.astype(array.dtype.newbyteorder())
    return array.view(Subclass) if form == "subclass" else np.array(array, order="F")


@dataclasses.dataclass
class Kind:
    """What a field holds. `shape` has None on the axes that take the sample's length."""

    library: str
    dtype: str
    shape: tuple
    top: int = 100
    absent: float = 0

    def value(self, rng, length):
        if rng.random() < self.absent:
            return None
        if self.library == "text":
            return ["word"] * length if self.shape else "word"
        shape = [length if size is None else size for size in self.shape]
        values = [
            rng.randint(0, max(self.top if self.top >= 0 else length - 1, 0)) for _ in range(np.prod(shape, dtype=int))
        ]
        array = np.reshape(values, shape).astype(self.dtype)
        if self.library == "python":
            return array.tolist()
        if self.library == "torch":
            import torch

            tensor = torch.from_numpy(array).to(torch.bfloat16 if self.dtype == "float16" and self.top == 99 else None)
            return tensor.mT.contiguous().mT if array.ndim > 1 and rng.random() < 0.3 else tensor
        if self.library == "scalar":
            return array[()]
        return odd_layout(rng, array) if rng.random() < 0.05 else array


class Call:
    """`make(ck)` gives a new collator or function, and `batches()` what to call it on."""

    def __init__(self, seed, backends, destination=None):
        self.rng = rng = random.Random(seed)
        self.backends = backends
        self.libraries = ["python", "numpy", "numpy", "scalar", *["torch"] * 2 * ("torch" in backends)]
        self.container = dict
        self.place = self.some(backend=backends, rows=[2, 5]) | (destination or {})
        rng.choice([self.collator] * 5 + [self.function, self.recipe, self.recipe, self.pack, self.drop_in])()

    def some(self, chance=0.25, **choices):
        return {name: self.rng.choice(options) for name, options in choices.items() if self.rng.random() < chance}

    def kind(self, shapes, dtypes=DTYPES, **options):
        options.setdefault("top", self.rng.choice([99, 100]))
        return Kind(self.rng.choice(self.libraries), self.rng.choice(dtypes), self.rng.choice(shapes), **options)

    def widths(self):
        width = self.rng.choice([{}, {}, {"length": 4}, {"max_length": 3}, {"multiple_of": 4}, {"buckets": (2, 6)}])
        return width | self.some(0.5, side=["left", "left", "center"], truncate=["left", "right"])

    def field(self, key):
        """Some fields that belong together, each with its kind and its rule's name and options."""
        rng, form = self.rng, self.rng.choice(["plain", "text", "Stack", "Pad", "Pad", "Pad", "Concat", "other"])
        common = self.some(0.15, dtype=DTYPES, optional=[True], fill=[1, -1, 0.5, (1, 0)], shape=[(None,), (None, 2)])
        absent = 0.3 * ("optional" in common)
        if form in ("plain", "text", "other"):
            kind = Kind("text", "", rng.choice([(), (None,)])) if form == "text" else self.kind([(), (), (2,), (2, 3)])
            rule = rng.choice([("Keep", {}), ("Keep", {"convert": True}), ("Drop", {"optional": True}), tuple])
            return {key: (kind, rule if form == "other" else None)}
        if form == "Stack":
            options = common | self.some(axis=[1, -1], mask=[True])
            fields = {key: (self.kind([(), (2,), (3, 2), (0,)], absent=absent), (form, options))}
            mask, follower = self.kind([()], ["bool"]), None
        elif form == "Pad":
            shape, axis = rng.choice([((None,), 0)] * 3 + [((None, 2), 0), ((2, None), -1), ((None, 2, None), (0, 2))])
            extras = self.some(0.4, mask=[True], lengths=[True]) | self.some(0.08, batch_first=[False], nested=[True])
            extras |= self.some(0.15, mode=["edge", "wrap", "reflect"])
            extras |= self.some(mask_dtype=["int64", "float16"]) if "mask" in extras else {}
            fields = {
                key: (self.kind([shape], absent=absent), (form, common | extras | self.widths() | {"axis": axis}))
            }
            mask = self.kind([(None,) * shape.count(None)], ["bool", "int64"], top=1, absent=rng.choice([0, 0, 0.3]))
            follower = (self.kind([shape], absent=absent), (form, common | {"like": key, "axis": axis}))
        else:
            shape, axis = rng.choice([((None,), 0), ((None, 2), 0), ((2, None), 1)])
            extras = self.some(0.4, offsets=[True], lengths=[True], sample_index=[True], mask=[True])
            width = rng.choice([{}, {}, {"length": 12}, {"multiple_of": 4}])
            fields = {key: (self.kind([shape], absent=absent), (form, common | extras | width | {"axis": axis}))}
            mask = self.kind([(None,)], ["bool"], top=1)
            indices = self.kind([(2, None)], ["int64", "int32", "uint8"], top=-1)
            options = rng.choice(
                [width | {"index_into": key, "offsets": True}, {"like": key}, {"like": key, "index_into": key}]
            )
            follower = (indices, (form, options | {"axis": 1}))
        if rng.random() < 0.2:
            fields[f"{key}_mask"] = (mask, None)
        if follower and rng.random() < 0.3:
            fields[f"{key}_too"] = follower
        return fields

    def use(self, fields):
        """Take these fields' kinds, and give what makes their rules."""
        self.kinds = {key: kind for key, (kind, _) in fields.items()}
        rules = {key: rule for key, (_, rule) in fields.items() if rule}
        return lambda ck: {
            key: rule if rule is tuple else getattr(ck, rule[0])(**rule[1]) for key, rule in rules.items()
        }

    def collator(self):
        rng = self.rng
        fields = self.field("a") | self.field("b")
        if len(fields) == 2:
            self.container = rng.choice([dict, dict, tuple, list, Pair, Point, collections.UserDict, "nested"])
        rules = self.use(fields)
        options = self.place | self.some(0.08, max_bytes=[150, 400], skip_none=[True], lists=["transpose"])
        default, by_type = rng.random() < 0.15, rng.choice([None] * 20 + [int, list, np.ndarray])

        self.by_type = by_type

        def make(ck):
            tree = rules(ck)
            if self.container in (tuple, list):
                tree = (tree.get("a"), tree.get("b")) if tree else None
            elif self.container == "nested":
                tree = {"outer": tree}
            types = by_type and {by_type: ck.Keep() if default else ck.Stack(dtype="float32")}
            return ck.Collator(tree, default=ck.Pad(mask=True) if default else None, types=types, **options)

        self.make = make

    def function(self):
        name = self.rng.choice(["stack", "concat", "pad", "pad"])
        self.container = None
        self.kinds = {"a": self.kind([(2, 3), ()] if name == "stack" else [(None,), (None, 2), (2, None)])}
        options = self.some(axis=[1, -1])
        if name == "pad":
            options |= self.widths() | self.some(fill=[1, -1, 0.0, -0.0, True], batch_first=[False], max_bytes=[100])
        self.make = lambda ck: functools.partial(getattr(ck, name), **options)

    def drop_in(self):
        if "torch" not in self.backends:
            return self.collator()
        self.kinds = {key: self.rng.choice([self.kind([(), (), (2,), (2, 2)]), Kind("text", "", ())]) for key in "ab"}
        self.container = self.rng.choice([dict, tuple, list, Pair, collections.OrderedDict, "nested"])
        self.make = lambda ck: __import__(f"{ck.__name__}.torch").torch.default_collate

    def tokens(self, **options):
        return self.kind([(None,)], ["int64", "int64", "int32", "uint16"], **options), None

    def recipe(self):
        rng, name = self.rng, self.rng.choice(["CausalLM"] * 4 + ["Seq2Seq", "Preference", "MaskedLM"])
        fields, options = {"input_ids": self.tokens(top=5)}, self.widths()
        if name == "CausalLM":
            options = rng.choice(
                [options, options, {"flatten": True, "seq_idx": True}, {"pack": 6, "truncate": "left"}]
            )
            options |= self.some(eos_id=[2], shift=[True], position_ids=[True], first_position=[2])
            source = rng.choice([None, "labels", "completion_mask", "prompt_length"])
            fields |= (
                {
                    source: (self.kind([()], ["int64"], top=-1), None)
                    if source == "prompt_length"
                    else self.tokens(top=1)
                }
                if source
                else {}
            )
        elif name == "Seq2Seq":
            fields["labels"] = self.tokens()
            options |= self.some(0.4, decoder_start_id=[7], max_label_length=[4])
        elif name == "Preference":
            fields = {key: self.tokens() for key in ("prompt_ids", "chosen_ids", "rejected_ids")}
        else:
            options |= {"mask_id": 3, "vocab_size": 9, "special_ids": [1], "probability": 0.6}
        if name != "Preference":
            fields |= self.some(attention_mask=[self.tokens(top=20)], token_type_ids=[self.tokens()])
            weights = ("Pad", {"like": rng.choice(["input_ids", "labels"]), "fill": 1, "optional": True})
            fields |= self.some(weights=[(self.kind([(None,), (None, 2)], absent=0.2), weights)])
        rules = self.use(fields | (self.field("a") if rng.random() < 0.3 else {}))
        self.make = lambda ck: getattr(ck, name)(0, rules=rules(ck), **options, **self.place)
        self.call_options = {"seed": 1} if name == "MaskedLM" else {}

    def pack(self):
        fields = {"ids": (self.kind([(None,), (None, 2)]), ("Pad", self.some(dtype=DTYPES, fill=[1])))}
        fields |= self.some(0.5, more=[(self.kind([(None,)], absent=0.2), ("Pad", {"fill": 1, "optional": True}))])
        rules = self.use(fields | self.some(number=[(self.kind([()]), None)]))
        options = self.some(0.5, strategy=["first_fit", "sequential"], overflow=["split", "truncate"], max_segments=[2])
        length = self.rng.choice([3, 8])
        self.make = lambda ck: ck.Pack(length, rules(ck), **options, **self.place)

    by_type = None  # the class that has a rule in types=
    call_options: dict = {}  # noqa: RUF012

    def wrap(self, fields):
        container = self.container
        if container is None:
            return next(iter(fields.values()), None)
        if container == "nested":
            return {"outer": fields, "n": 1}
        if container in (Pair, Point):
            return container(*[*fields.values(), None, None][:2])
        return container(fields.values() if container in (tuple, list) else fields)

    def batch(self, change):
        rng, kinds = self.rng, dict(self.kinds)
        key = rng.choice(list(kinds))
        other = self.kind([kinds[key].shape, kinds[key].shape, (), (None,), (None, 2)], top=kinds[key].top)
        if change in ("library", "dtype", "shape") and kinds[key].library != "text":
            kinds[key] = dataclasses.replace(kinds[key], **{change: getattr(other, change)})
        lengths = [
            rng.choice([0, 1, 2, 3, 5] if change == "empty" else [1, 2, 3, 3, 5]) for _ in range(rng.randint(1, 4))
        ]
        samples = [{name: kind.value(rng, length) for name, kind in kinds.items()} for length in lengths]
        odd, value = rng.choice([[rng.choice(samples)], samples]), rng.choice(ODD_VALUES)
        for sample in odd:
            if change == "missing":
                del sample[key]
            elif change == "order":
                sample[key] = sample.pop(key)
            elif change == "key":
                sample[rng.choice([1, True, 1.0, "more", f"{key}_mask"])] = 1
            elif change == "value":
                sample[key] = rng.choice([value, other.value(rng, 2)])
            elif change == "number" and isinstance(sample[key], list) and sample[key]:
                sample[key][-1] = rng.choice(ODD_NUMBERS)
            elif change == "number":
                sample[key] = np.full(np.shape(sample[key]), rng.choice(ODD_NUMBERS[:-1]))
        samples = [
            self.wrap(
                {
                    key: it
                    for key, it in each.items()
                    if it is not None or rng.random() < 0.5 or self.container is not dict
                }
            )
            for each in samples
        ]
        if change == "sample":
            samples[-1] = rng.choice([None, (1, 2), collections.OrderedDict(a=1, b=2)])
        return samples

    def batches(self):
        """Two of one structure, after which a plan is compiled, and then those that could fool it."""
        changes = ["library", "dtype", "shape", "empty", "missing", "order", "key", "value", "number", "sample"]
        return [self.batch(change) for change in [None] * 3 + self.rng.choices([*changes, None], k=5)]

    def outcomes(self, batches, fresh=False, module=ck):
        """Each batch's result, by one collator or by a new one for each."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            get = (lambda: self.make(module)) if fresh else functools.cache(lambda: self.make(module))
            return [outcome(lambda samples=samples: get()(samples, **self.call_options)) for samples in batches]


def warm(call, *arguments, **options):
    """Repeat a call until its plan or view is compiled, and return the outcome that each repeat had."""
    first, *later = [outcome(call, *arguments, **options) for _ in range(3)]
    assert later == [first, first]
    return first


def until_compiled():
    """The repeats of a call, for a loop. The last is the first that a compiled plan or view serves."""
    return range(3)
