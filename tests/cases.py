"""Drawn sample trees with their rules and options, and what the oracle expects of each."""

import collections
import dataclasses
import itertools
import random
from functools import cache, partial

import numpy as np

import collatekit as ck
from tests import oracle
from tests.libraries import GPU_DTYPES
from tests.oracle import Grid

DTYPES = ["bool", "uint8", "uint16", "int8", "int32", "int64", "uint64", "float32", "float64", "complex64"]
ABSENT = object()


@dataclasses.dataclass
class Drawn:
    """One field: its rule, each sample's value, the batch, and what unbatch gives."""

    rule: object
    values: list
    batch: object
    back: list
    extras: dict = dataclasses.field(default_factory=dict)  # in the batch, by the suffix of their keys
    given: dict = dataclasses.field(default_factory=dict)  # in the samples, by suffix
    returned: dict = dataclasses.field(default_factory=dict)  # by unbatch, by suffix
    follower: object = None
    masks: dict = dataclasses.field(default_factory=dict)  # each sample's, with holes or without, by suffix


@cache
def container(kind, names):
    if kind == "named tuple":
        return collections.namedtuple("Sample", names)
    return dataclasses.make_dataclass("Sample", names, frozen=True, slots=True)


def as_role(role, masks):
    return masks if role == "mask" else list(map(oracle.complement, masks))


class Case:
    def __init__(self, rng, lib):
        self.rng, self.lib, self.refused = rng, lib, False
        # Rarer layouts are drawn apart, so that a seed's case stays the same unless it gets one.
        self.rare = random.Random(hash(rng.getstate()[1]))
        self.dtypes = GPU_DTYPES if lib.is_gpu or lib.name == "mlx" else DTYPES
        count = self.count = rng.randint(1, 4)
        kind = rng.choice(["dict", "dict", "dict", "tuple", "named tuple", "dataclass", "lone"])
        self.rows = count + rng.randint(0, 2) if kind == "dict" and rng.random() < 0.3 else None
        self.total = self.rows or count
        root = self.leaf(False) if kind == "lone" else self.record(kind, 0)
        self.samples, self.batch, self.back = root.values, root.batch, root.back
        if self.rows:
            self.batch["row_mask"] = oracle.vector([row < count for row in range(self.rows)], "bool")
        self.rules, self.options = root.rule, {**lib.options, "rows": self.rows}
        if rng.random() < 0.15:
            self.options["skip_none"] = True
            self.samples.insert(rng.randint(0, count), None)
        self.collator = ck.Collator(self.rules, **self.options)

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def record(self, kind, depth):
        named, rng = kind == "dict", self.rng
        fields = {}
        for at in range(rng.randint(1, 3)):
            key = at if kind == "tuple" else f"f{at}"
            nested = depth < 2 and self.maybe(0.15)
            fields[key] = self.record(rng.choice(["dict", "tuple"]), depth + 1) if nested else self.leaf(named)
            if named and fields[key].follower:
                fields[f"{key}like"] = fields[key].follower(key)
        if named and self.maybe(0.1):
            fields["dropped"] = Drawn(ck.Drop(), [object()] * self.count, ABSENT, [ABSENT] * self.count)

        def build(pick, extra=lambda field: {}, shuffle=False):
            items = [(key, pick(field)) for key, field in fields.items()]
            items += [(f"{key}_{end}", it) for key, field in fields.items() for end, it in extra(field).items()]
            if named:
                items = [(key, value) for key, value in items if value is not ABSENT]
                return dict(rng.sample(items, len(items)) if shuffle else items)
            values = [None if value is ABSENT else value for _, value in items]
            return tuple(values) if kind == "tuple" else container(kind, tuple(fields))(*values)

        def rows(name, extra, shuffle=False):
            return [
                build(
                    lambda field, at=at: getattr(field, name)[at],
                    lambda field, at=at: {end: each[at] for end, each in getattr(field, extra).items()},
                    shuffle,
                )
                for at in range(self.count)
            ]

        rules = {key: field.rule for key, field in fields.items()}
        rules = tuple(rules.values()) if kind == "tuple" else rules
        batch = build(lambda field: field.batch, lambda field: field.extras)
        return Drawn(rules, rows("values", "given", True), batch, rows("back", "returned"))

    def leaf(self, named):
        kinds = [self.number, self.text, self.stacked, self.padded, self.padded, self.padded, self.joined]
        kind = self.rng.choice(kinds)
        if kind == self.padded and named and not self.rows and self.rare.random() < 0.2:
            return self.sequence_rows()
        return kind(named)

    def grid(self, shape, dtype):
        top = 1 if dtype == "bool" else 100
        scale = 0.5 if dtype.startswith(("float", "bfloat", "complex")) else 1
        return Grid.of(shape, self.lib.dtype(dtype), lambda at: self.rng.randint(0, top) * scale)

    def arrays(self, grids):
        """As users bring them: in the library or in NumPy, where also strided, big-endian or as lists."""
        on_host, found = self.maybe(0.3), []
        for grid in grids:
            array = np.array(grid.flat, grid.dtype).reshape(grid.shape)
            form = self.rng.choice(["plain", "plain", "strided", "swapped", "fortran", "list"])
            if form == "list" and array.size and grid.dtype in (self.lib.int, self.lib.float, "bool"):
                array = array.tolist()
            elif not on_host:
                array = self.lib(array)
            elif form == "strided" and array.ndim:
                array = np.repeat(array[::-1], 2, axis=0)[::-2]
            elif form == "swapped" and array.dtype.isbuiltin == 1:
                array = array.astype(array.dtype.newbyteorder())
            elif form == "fortran":
                array = np.array(array, order="F")
            found.append(array)
        return found

    def absences(self, named):
        present = self.rng.randrange(self.count)
        optional = named and self.maybe(0.25)
        return optional, [optional and at != present and self.maybe() for at in range(self.count)]

    def without(self, values, absent):
        return [self.rng.choice([None, ABSENT]) if gone else it for it, gone in zip(values, absent, strict=True)]

    def number(self, named):
        dtype = self.rng.choice([self.lib.int, self.lib.float, "bool"])
        grids = [self.grid((), dtype) for _ in range(self.count)]
        values = [np.array(grid.flat[0], dtype).item() for grid in grids]
        filler = [Grid.of((), dtype, lambda at: 0)] * (self.total - self.count)
        return Drawn(None, values, oracle.stack(grids + filler), grids)

    def text(self, named):
        values = [self.rng.choice(["a", "", b"b", ["c", "d"]]) for _ in range(self.count)]
        rule = ck.Keep() if self.maybe() else None
        return Drawn(rule, values, values + [None] * (self.total - self.count), list(values))

    def stacked(self, named):
        shape = [self.rng.randint(0, 3) for _ in range(self.rng.randint(0, 2))]
        dtype, axis = self.rng.choice(self.dtypes), self.rng.randint(0, len(shape))
        optional, absent = self.absences(named)
        grids = [self.grid(shape, dtype) for _ in range(self.count)]
        filler = Grid.of(shape, grids[0].dtype, lambda at: 1)
        back = [filler if gone else grid for grid, gone in zip(grids, absent, strict=True)]
        batch = oracle.stack(back + [filler] * (self.total - self.count), axis)
        rule = ck.Stack(axis - (len(shape) + 1) * self.maybe(), fill=1, optional=optional)
        return Drawn(rule, self.without(self.arrays(grids), absent), batch, back)

    def ragged(self, axes, shape, dtype, absent):
        grids = []
        for gone in [*absent, *[True] * (self.total - self.count)]:
            sizes = [(0 if gone else self.rng.randint(0, 5)) if at in axes else it for at, it in enumerate(shape)]
            grids.append(self.grid(sizes, dtype))
        return grids

    def padded(self, named, by_sequence=False):
        rng, rare, lib, count = self.rng, self.rare, self.lib, self.count
        shape = [rng.randint(0, 3) for _ in range(rng.choice([1, 1, 2, 3]))]
        axes = tuple(sorted(rng.sample(range(len(shape)), rng.randint(1, min(2, len(shape))))))
        several = len(axes) > 1 or self.maybe(0.2)
        options = rng.choice([{}, {}, {"length": 4}, {"max_length": 3}, {"multiple_of": 4}, {"buckets": [2, 4]}])
        options = {
            **options,
            "side": rng.choice(["left", "right", "center"]),
            "truncate": rng.choice([None, "left", "right"]),
        }
        if several and rare.random() < 0.4:
            options["side"] = tuple(rare.choice(["left", "right", "center"]) for _ in axes)
        optional, absent = self.absences(named and not by_sequence)
        grids, fill = self.ragged(axes, shape, rng.choice(self.dtypes), absent), rng.randint(0, 1)
        mode = rng.choice(["constant"] * 6 + ["edge", "wrap", "reflect"])
        if any(not gone and not grid.shape[axis] for gone, grid in zip(absent, grids, strict=False) for axis in axes):
            self.refused |= mode != "constant"
        expected = dict(options)
        try:
            oracle.pad(grids, fill, axes, **options)
        except oracle.Refused:
            self.refused, expected["truncate"] = True, "right"
        padded, kept = oracle.pad(grids, fill, axes, mode=mode, **expected)
        masks = [Grid.of([grid.shape[axis] for axis in axes], "bool", lambda at: True) for grid in grids]
        drawn = Drawn(None, self.without(self.arrays(grids[:count]), absent), None, kept[:count])
        carried = named and self.maybe(0.25)
        roles = ["mask"]  # of the masks that the rule may add
        if named and rare.random() < 0.3:
            roles = rare.choice([["padding_mask"], ["mask", "padding_mask"]])
        if carried:
            masks = [self.grid(mask.shape, "bool") for mask in masks]
            for role in rare.sample(roles, rare.randint(1, len(roles))):
                given = [lib(np.array(it.flat, bool).reshape(it.shape)) for it in as_role(role, masks[:count])]
                drawn.given[role] = self.without(given, absent)
        masks, kept_masks = oracle.pad(masks, False, range(len(axes)), **expected)
        for role in roles if carried else ():
            drawn.masks[role] = as_role(role, kept_masks)
            pairs = zip(kept_masks, drawn.masks[role], strict=True)
            drawn.returned[role] = [ABSENT if all(mask.flat) else own for mask, own in pairs]
        index_dtype = rare.choice([None] * 6 + ["int32", "int64", "uint8", "float32"])
        counted_in = lib.dtype(index_dtype or lib.int)
        lengths = [oracle.vector([grid.shape[axis] for axis in axes], counted_in) for grid in kept]
        lengths = oracle.stack(lengths) if several else oracle.vector([each.flat[0] for each in lengths], counted_in)
        batch_first = axes != (0,) or by_sequence or self.maybe(0.8)
        drawn.batch = oracle.stack(padded, 0 if batch_first else 1)
        mask = carried or self.maybe()
        with_lengths = not mask or carried or several or self.maybe() or index_dtype is not None
        if named:
            drawn.extras = {role: oracle.stack(as_role(role, masks)) if mask else ABSENT for role in roles}
            drawn.extras["lengths"] = lengths if with_lengths else ABSENT
        else:
            drawn.batch = ck.Padded(drawn.batch, oracle.stack(masks), lengths)
        axis = tuple(each - len(shape) * (batch_first and self.maybe(0.2)) for each in axes)
        drawn.rule = ck.Pad(
            fill,
            axis=axis if several else axis[0],
            batch_first=batch_first,
            **dict.fromkeys(roles, mask),
            index_dtype=index_dtype,
            lengths=with_lengths,
            optional=optional,
            mode=mode,
            **options,
        )

        def follower(key):
            own = axes * 2 if len(axes) == 1 and self.maybe(0.3) else axes  # pair features
            others = [self.grid([grid.shape[axis] for axis in own], "int32") for grid in grids]
            padded, kept = oracle.pad(others, -100, range(len(own)), **expected)
            rule = ck.Pad(-100, like=key, axis=tuple(range(len(own))))
            return Drawn(rule, self.arrays(others[:count]), oracle.stack(padded), kept[:count])

        drawn.follower = follower if self.maybe(0.3) else None
        return drawn

    def sequence_rows(self):
        """A `Pad` with flatten=True is a plain one whose samples are the sequences."""
        optional, lacks = self.absences(True)
        counts = [0 if gone else self.rng.randint(1, 3) for gone in lacks]
        absent = [gone and self.maybe() for gone in lacks]  # the others have an empty list

        def by_sample(draw, *arguments):
            samples, self.count, self.total = self.count, sum(counts), sum(counts)
            drawn = draw(*arguments)
            self.count = self.total = samples
            drawn.rule = dataclasses.replace(drawn.rule, nested=True, flatten=True, optional=optional)
            drawn.values = self.without(oracle.grouped(drawn.values, counts), absent)
            drawn.back = oracle.grouped(drawn.back, counts)
            drawn.given = {role: self.without(oracle.grouped(it, counts), absent) for role, it in drawn.given.items()}
            for role, masks in drawn.masks.items():
                pairs = zip(oracle.grouped(masks, counts), oracle.grouped(drawn.returned[role], counts), strict=True)
                drawn.returned[role] = [ABSENT if all(it is ABSENT for it in holed) else own for own, holed in pairs]
            return drawn

        drawn = by_sample(self.padded, True, True)
        drawn.extras["counts"] = oracle.vector(counts, self.lib.dtype(drawn.rule.index_dtype or self.lib.int))
        if drawn.follower:
            drawn.follower = partial(by_sample, drawn.follower)
        return drawn

    def joined(self, named):
        rng, lib = self.rng, self.lib
        shape = [rng.randint(0, 3) for _ in range(rng.randint(1, 2))]
        axis, (optional, absent) = rng.randrange(len(shape)), self.absences(named)
        grids = self.ragged([axis], shape, rng.choice(self.dtypes), absent)
        options = rng.choice([{}, {}, {"length": 12}, {"multiple_of": 4}, {"buckets": [4, 20]}])
        lengths = [grid.shape[axis] for grid in grids]
        size = oracle.width(sum(lengths), **options)
        self.refused |= size < sum(lengths)
        batch = oracle.grow(oracle.concat(grids, axis), axis, size, 1)
        offsets = oracle.vector([0, *itertools.accumulate(lengths)], lib.int)
        owners = [row for row, length in enumerate(lengths) for _ in range(length)]
        extras = {
            "offsets": offsets,
            "lengths": oracle.vector(lengths, lib.int),
            "sample_index": oracle.vector(owners + [self.total] * (size - len(owners)), lib.int),
            "mask": oracle.vector([at < len(owners) for at in range(size)], "bool"),
        }
        asked = [rng.choice(["offsets", "lengths"]), *rng.sample(list(extras), 2)] if named else ["offsets"]
        if self.maybe(0.2):
            options["index_dtype"] = dtype = rng.choice(["int32", "uint8", "float32"])
            extras |= {role: oracle.vector(extras[role].flat, dtype) for role in ("offsets", "lengths", "sample_index")}
            offsets = extras["offsets"]
        if len(shape) == 2 and not axis and batch.dtype != "bool" and self.maybe():
            options["index_column"], batch = True, oracle.with_index_column(batch, extras["sample_index"].flat)
        rule = ck.Concat(axis, fill=1, optional=optional, **options, **dict.fromkeys(asked, True))
        values, back = self.without(self.arrays(grids[: self.count]), absent), grids[: self.count]
        if not named:
            return Drawn(rule, values, ck.Ragged(batch, offsets), back)

        def follower(key):
            others = [self.grid([2, length], "int32") for length in lengths]
            joined = oracle.grow(oracle.concat(others, 1), 1, size, -1)
            return Drawn(
                ck.Concat(1, like=key, fill=-1), self.arrays(others[: self.count]), joined, others[: self.count]
            )

        drawn = Drawn(rule, values, batch, back, {role: extras[role] for role in asked})
        drawn.follower = follower if self.maybe(0.3) else None
        return drawn


def fields_of(tree):
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return tree if isinstance(tree, dict) else dict(enumerate(tree)) if isinstance(tree, tuple | list) else None


def assert_matches(lib, found, expected, path=()):
    if isinstance(expected, Grid):
        array = lib.host(found)
        assert (array.shape, array.dtype.name, array.ravel().tolist()) == (
            expected.shape,
            expected.dtype,
            expected.flat,
        ), path
    elif fields_of(expected) is None:
        assert found == expected, path
    else:
        assert type(found) is type(expected) and fields_of(found).keys() == fields_of(expected).keys(), path
        for key, value in fields_of(expected).items():
            assert_matches(lib, fields_of(found)[key], value, (*path, key))


def arrays_in(tree):
    if hasattr(tree, "dtype"):
        return [tree]
    return [array for value in (fields_of(tree) or {}).values() for array in arrays_in(value)]


def check(case):
    """The batch, its samples, the samples of its parts, and the parts joined again."""
    lib, rng, collator = case.lib, case.rng, case.collator
    try:
        batch = collator(case.samples)
    except ck.CollateError:
        if case.refused:
            return
        raise
    assert not case.refused
    assert_matches(lib, batch, case.batch)
    collator(case.samples)  # the second call compiles the plan, if the core is in use
    assert_matches(lib, collator(case.samples), case.batch)
    assert_matches(lib, collator.unbatch(batch), case.back)
    rows = rng.sample(range(case.total), case.total)
    cut = rng.randint(1, case.total)
    how = rng.choice([{"parts": cut}, {"size": cut}, {"groups": [each for each in (rows[:cut], rows[cut:]) if each]}])
    parts = collator.split(batch, trim=rng.random() < 0.5, **how)
    order = [row for row in rows if row < case.count] if "groups" in how else range(case.count)
    found = [sample for part in parts for sample in collator.unbatch(part)]
    assert_matches(lib, found, [case.back[row] for row in order])
    for _ in range(2):
        assert_matches(lib, collator.join(parts, groups=how.get("groups")), case.batch)
    check_take(case, batch)


def check_take(case, batch):
    lib, rng, collator = case.lib, case.rng, case.collator
    for _ in range(2):
        rows = rng.choices(range(case.total), k=rng.randint(0, 3))
        try:
            taken = collator.take(batch, rows, trim=rng.random() < 0.3)
        except ck.CollateError as error:  # repeats may outgrow a joined field's limit
            assert len(set(rows)) < len(rows) and "the rows need" in str(error)
            continue
        assert_matches(lib, collator.unbatch(taken), [case.back[row] for row in rows if row < case.count])
