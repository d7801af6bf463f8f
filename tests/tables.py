"""Drawn Arrow tables, each with the Python rows that it was built from and rules for them."""

import dataclasses
import datetime
import decimal
import random

import numpy as np
import pyarrow as pa

import collatekit as ck

NUMBERS = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
LARGE = {"int32": 2**24 + 1, "int64": 2**53 + 1, "uint64": 2**63 + 1, "float64": 1e39}
OBJECTS = [
    (pa.string(), ["", "a", "bc"]),
    (pa.date32(), [datetime.date(2020, 1, 2)]),
    (pa.decimal128(5, 2), [decimal.Decimal("1.25")]),
    (pa.list_(pa.string()), [[], ["a", "b"]]),
    (pa.list_(pa.struct([("n", pa.int8())])), [[], [{"n": 1}]]),
]


@dataclasses.dataclass
class Column:
    """`draw()` gives what Arrow is built from. `seen(value)` is what a collator must take that row for."""

    type: object
    draw: object
    rule: object = None
    seen: object = lambda value: value
    wrap: object = lambda array: array


class Table:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.columns = {name: self.column(top=True) for name in "abc"[: rng.choice([1, 1, 2, 3])]}
        self.rules = {name: column.rule for name, column in self.columns.items() if column.rule is not None}
        self.options = self.some(
            0.12, rows=[7], default=[ck.Pad(mask=True)], lists=["transpose"], types=[{list: tuple}]
        )

    def some(self, chance, **choices):
        return {name: self.rng.choice(options) for name, options in choices.items() if self.rng.random() < chance}

    def nullable(self, draw, chance):
        return draw if self.rng.random() > chance else lambda: None if self.rng.random() < 0.25 else draw()

    def number(self, dtype):
        rng, large = self.rng, self.rng.random() < 0.15
        kind = np.dtype(dtype).kind
        small = {"b": [True, False], "f": [0.5, -2.0, 3.0], "u": [0, 1, 200], "i": [0, 1, -7, 100]}[kind]
        return lambda: LARGE[dtype] if large and dtype in LARGE and rng.random() < 0.2 else rng.choice(small)

    def column(self, top=False):
        form = self.rng.choice([self.scalars] * 2 + [self.lists] * 6 + [self.tensors, self.struct, self.objects])
        column = form(top)
        column.draw = self.nullable(column.draw, 0.25)
        if self.rng.random() < 0.1:
            column.rule = self.rng.choice([ck.Keep(), ck.Drop(), ck.Keep(optional=True), tuple])
        return column

    def array_rule(self, ndim):
        common = self.some(0.15, dtype=["int32", "float32", "uint8"]) | self.some(0.7, optional=[True])
        common |= self.some(0.05, shape=[(None,) * ndim, (None, 2)])
        rules = [None, ck.Stack(fill=1, **common, **self.some(0.3, mask=[True], axis=[-1]))]
        if ndim:
            width = self.rng.choice(
                [{}, {}, {"multiple_of": 4}, {"max_length": 2, "truncate": "left"}, {"side": "left"}]
            )
            rules += [ck.Pad(1, **common, **width, **self.some(0.5, mask=[True], lengths=[True]))] * 3
            rules += [ck.Concat(offsets=True, **common), ck.Pad(axis=tuple(range(ndim)), mask=True, **common)]
            rules += [ck.Pad(nested=True, mask=True, **common, **width)] * (2 * ndim - 1)
        return self.rng.choice(rules)

    def scalars(self, top):
        dtype, encoded = self.rng.choice(NUMBERS), self.rng.random() < 0.15
        column = Column(pa.from_numpy_dtype(dtype), self.number(dtype), self.array_rule(0))
        if encoded and dtype not in ("bool", "float16"):
            column.wrap = lambda array: array.dictionary_encode(self.rng.choice(["mask", "encode"]))
        elif top and dtype not in ("bool", "float16"):
            column.seen = np.dtype(dtype).type
        return column

    def lists(self, top):
        rng, dtype, depth = self.rng, self.rng.choice(NUMBERS), self.rng.choice([1, 1, 1, 2, 2, 3])
        kind, draw = pa.from_numpy_dtype(dtype), self.number(dtype)
        for level in range(depth):
            form, item = rng.choice(["list", "list", "large", "fixed"]), self.nullable(draw, 0.06)
            sizes = (
                [2] if form == "fixed" else rng.choice([[2], [0, 1, 2, 3], [1, 3]] + [[2]] * 2 * (level < depth - 1))
            )
            kind = pa.large_list(kind) if form == "large" else pa.list_(kind, 2 if form == "fixed" else -1)

            def draw(item=item, sizes=sizes):
                return [item() for _ in range(rng.choice(sizes))]

        return Column(kind, draw, self.array_rule(depth))

    def tensors(self, top):
        dtype, number = self.rng.choice(["uint8", "int32", "float32"]), self.number("uint8")
        shape, order = self.rng.choice([((2, 3), [0, 1]), ((2, 3), [1, 0]), ((3,), [0]), ((1, 2, 3), [2, 0, 1])])
        kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(dtype), shape, permutation=order)
        if not top:
            return self.lists(top)
        return Column(
            kind.storage_type,
            lambda: [number() for _ in range(np.prod(shape))],
            self.array_rule(len(shape)),
            lambda value: np.array(value, dtype).reshape(shape).transpose(order),
            lambda array: pa.ExtensionArray.from_storage(kind, array),
        )

    def struct(self, top):
        fields = {name: self.column() for name in "xy"[: self.rng.randint(1, 2)]}
        rules = {name: field.rule for name, field in fields.items() if field.rule is not None}
        kind = pa.struct([(name, field.type) for name, field in fields.items()])
        return Column(kind, lambda: {name: field.draw() for name, field in fields.items()}, rules or None)

    def objects(self, top):
        kind, values = self.rng.choice(OBJECTS)
        column = Column(kind, lambda: self.rng.choice(values))
        if kind == pa.string() and self.rng.random() < 0.5:
            column.wrap = lambda array: array.dictionary_encode()
        return column

    def chunked(self, column, values):
        """In chunks, some of them empty, that are slices of longer arrays."""
        rng = self.rng
        ends = sorted(rng.choices(range(len(values) + 1), k=rng.choice([0, 0, 1, 4])))
        chunks = []
        for start, stop in zip([0, *ends], [*ends, len(values)], strict=True):
            before, after = ([column.draw() for _ in range(rng.choice([0, 1, 9]))] for _ in range(2))
            array = column.wrap(pa.array([*before, *values[start:stop], *after], column.type))
            chunks.append(array.slice(len(before), stop - start))
        return pa.chunked_array(chunks)

    def draw(self):
        """A table, and its rows."""
        count = self.rng.choice([1, 2, 3, 5])
        values = {name: [column.draw() for _ in range(count)] for name, column in self.columns.items()}
        table = pa.table({name: self.chunked(column, values[name]) for name, column in self.columns.items()})
        rows = [
            {name: None if (it := values[name][at]) is None else each.seen(it) for name, each in self.columns.items()}
            for at in range(count)
        ]
        return table, rows
