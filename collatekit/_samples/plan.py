"""The plan for one structure of samples: a step for each field, and one that builds the batch's containers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple, TypeGuard

from .. import _native
from .._backends import kernel
from .._base.errors import CollateError, Path, locate, spell_path
from .._columns.destination import Destination
from .._columns.field import Field, open_field
from .._layouts.rule import Place, Rule
from .._tables.reading import TableRows
from .walk import CarriedKey, Leaf, Record, Structure


class Call:
    """One run of a plan. A step is a function that takes this, and reads or changes it."""

    batch: Any = None
    given: Any = None  # what a recipe passes to its own steps, such as a generator of random numbers
    steps: Sequence[Callable[[Any], None]] = ()
    inputs: Sequence[Any] = ()  # under a compiled plan, each field's values or the core's table of them
    paths: Sequence[Path] = ()  # of those fields

    def __init__(
        self, samples: Any, count: int, row_count: int, sample_indices: Sequence[int] | None, destination: Destination
    ) -> None:
        self.samples = samples
        self.count = count  # of the samples
        self.row_count = row_count  # of the batch, filler rows included
        self.sample_indices = sample_indices
        self.destination = destination
        self.fields: dict[int, Field] = {}
        self.results: list[Any] = [None]  # of all steps so far. The first stands for "no leader".

    def field_at(self, path: Path, values: Any) -> Field:
        """Return a field of this call's samples."""
        return open_field(values, self.destination, path, self.sample_indices, self.row_count)

    def field(self, number: int) -> Field:
        """Return the field of a leaf. Under a compiled plan it is made only for a step that runs in Python."""
        if number in self.fields:
            return self.fields[number]
        found, path = self.inputs[number], self.paths[number]
        if not isinstance(found, _native.core.Table):
            field = self.field_at(path, found)
        elif type(self.samples) is TableRows:
            field = self.field_at(path, reduce(lambda records, key: records.columns[key], path, self.samples))
        else:
            field = Field(found.values, self.destination, path, self.sample_indices, self.row_count)
            if not kernel.ENABLED:  # or the table may lie on a GPU
                field.known_table = found
        self.fields[number] = field
        return field


class Step(NamedTuple):
    """Collates one field by its rule, in Python."""

    rule: Rule
    path: Path
    number: int  # of its field
    siblings: Mapping[Any, Structure]  # all in its container
    in_mapping: bool = False
    relatives: Sequence[int] = ()  # the numbers of the fields whose extents it needs
    extents: Sequence[int] = (0,)  # where those stand among the results
    is_mask: bool = False  # whether its field is a mask that the samples bring for its one relative

    def __call__(self, call: Call) -> None:
        try:
            call.results += self.rule.collate(call.field(self.number), itemgetter(*self.extents)(call.results))
        except CollateError as error:
            locate(error, self.path)
            raise


# Builds a container from some results, and the function that picks those.
_Builder = tuple[Callable[[Any], Any], Callable[[list[Any]], Sequence[Any]]]


def plan_steps(structure: Structure) -> list[Any]:
    """Return the steps that make the batch of samples with this structure."""
    # The user's code comes last, so that it does not run for a batch that another field refuses.
    steps = sorted(_place_rules(structure), key=lambda step: step.rule.runs_user_code)
    slots: dict[tuple[int, str], int] = {}  # where each field's array for each role stands among the results
    count = 1
    for at, step in enumerate(steps):
        slots.update({(step.number, role): slot for slot, role in enumerate(step.rule.roles, count)})
        count += len(step.rule.roles)
        if step.is_mask:
            slots.update({(step.relatives[0], role): slots[step.number, own] for role, own in step.rule.gives.items()})
        steps[at] = step._replace(extents=[slots[number, "extent"] for number in step.relatives] or [0])
    builders: list[_Builder] = []

    def add_builder(build: Callable[[Any], Any], picked: list[int]) -> int:
        start = min(picked, default=0)
        in_a_row = picked == list(range(start, start + len(picked)))  # as one item or none always is
        builders.append((build, itemgetter(slice(start, start + len(picked))) if in_a_row else itemgetter(*picked)))
        return count + len(builders) - 1

    root = _plan_building(structure, False, slots, add_builder)
    return [*steps, partial(_build_batch, builders, root)]


def _build_batch(builders: Sequence[_Builder], root: int, call: Call) -> None:
    results = call.results
    for build, pick in builders:  # the innermost first
        results.append(build(pick(results)))
    call.batch = results[root]


def _plan_building(node: Structure, in_mapping: bool, slots: dict[Any, int], add_builder: Callable[..., int]) -> int:
    """Return where this node's value will stand among the results."""
    if isinstance(node, Leaf):
        assert node.rule is not None
        if in_mapping or not node.rule.added_keys(""):
            return slots[node.number, "values"]
        return add_builder(node.rule.bundle._make, [slots[node.number, role] for role in node.rule.bundle._fields])
    in_mapping, entries = node.container.is_mapping, {}
    for key, child in zip(node.keys, node.children, strict=True):
        if isinstance(child, Record):
            entries[key] = _plan_building(child, in_mapping, slots, add_builder)
        elif child.rule is None:
            # A mapping gets a carried mask as an added key. Any other container keeps it where it was.
            if not in_mapping and not isinstance(key, CarriedKey):
                entries[key] = slots[child.number, "values"]
        elif not child.rule.drops:
            entries[key] = _plan_building(child, in_mapping, slots, add_builder)
            if in_mapping:
                entries |= {name: slots[child.number, role] for role, name in child.rule.added_keys(key).items()}
        elif not (in_mapping or node.container.is_positional):
            entries[key] = 0  # it cannot lose a field, and gets None
    seen = set(node.keys[: node.seen])
    build = node.container.builder(tuple(entries))
    build = node.container.with_added_keys(build, [key for key in entries if key not in seen])
    return add_builder(build, list(entries.values()))


def _place_rules(root: Structure) -> list[Step]:
    """Return a step for each leaf, after those of the fields that it names, with its rule fitted to its `Place`."""
    if isinstance(root, Leaf):
        assert root.rule is not None
        if root.rule.drops:
            raise CollateError("Drop() as the rule of the whole sample leaves no batch.", path=())
        place = Place(in_mapping=False, targets=[None] * len(root.rule.targets))
        return [_placed(Step(root.rule, (), root.number, {}), place)]

    unplaced = {step.number: step for step in _unplaced_steps(root, ())}
    named = {number: [_find(root, step, name) for name in step.rule.relatives] for number, step in unplaced.items()}
    order = _in_order(unplaced, named)
    followers: dict[int | None, list[Rule]] = {}
    firsts: dict[int | None, int] = {}  # of each chain of like=, the field that sets the width
    spared = set()
    for number in order:
        rule, relatives = unplaced[number].rule, named[number]
        firsts[number] = number if rule.leader is None else firsts.get(relatives[0], number)
        for relative in relatives:
            followers.setdefault(relative, []).append(rule)
        if rule.targets and unplaced[firsts[number]].rule.adds_filler:
            spared |= {firsts.get(target) for target in relatives[-len(rule.targets) :]}

    steps: dict[int, Step] = {}
    placed: dict[int | None, Rule] = {}
    for number in order:
        step = unplaced[number]._replace(relatives=[each for each in named[number] if each is not None])
        targets = list(map(placed.get, named[number]))
        leader = None if step.rule.leader is None else targets.pop(0)
        mask, padding = _carried_mask(step, "mask"), _carried_mask(step, "padding_mask")
        carried = bool(mask or padding)
        keys = (key for key, node in step.siblings.items() if not _is_carried(node))
        place = Place(step.in_mapping, carried, leader, followers.get(number, ()), keys, targets, number in spared)
        step = steps[number] = _placed(step, place)
        placed[number] = step.rule
        if mask:
            rule = step.rule.carried_mask_rule()
            steps[mask.number] = step._replace(rule=rule, number=mask.number, relatives=[number], is_mask=True)
        if padding:
            rule, owner = step.rule.carried_padding_rule(bool(mask)), (mask or step).number
            steps[padding.number] = step._replace(rule=rule, number=padding.number, relatives=[owner], is_mask=True)
    return list(steps.values())


def _placed(step: Step, place: Place) -> Step:
    try:
        return step._replace(rule=step.rule.placed(place))
    except CollateError as error:
        locate(error, step.path)
        raise


def _is_carried(node: Structure | None) -> TypeGuard[Leaf]:
    return isinstance(node, Leaf) and node.rule is None


def _carried_mask(step: Step, role: str) -> Leaf | None:
    """Return the sibling that holds the mask which this step's rule adds, if the samples bring that."""
    key = step.rule.added_keys(step.path[-1]).get(role)
    node = step.siblings.get(key)
    if not (_is_carried(node) or step.in_mapping):
        node = step.siblings.get(CarriedKey(key))
    return node if key is not None and _is_carried(node) else None


def _unplaced_steps(record: Record, path: Path) -> Iterator[Step]:
    nodes, container = dict(zip(record.keys, record.children, strict=True)), record.container
    if container.is_mapping:
        _refuse_clashes(nodes, path)
    for key, node in nodes.items():
        own_path = (*path, container.step(key))
        if isinstance(node, Record):
            yield from _unplaced_steps(node, own_path)
        elif node.rule is not None:
            if container.needs_rows and not node.rule.rows_first:
                raise CollateError(
                    f"a TensorDict has a row for each sample on axis 0, which {node.rule} does not give.\n"
                    "Use Pad, or make the samples dicts with to_dict().",
                    path=own_path,
                )
            yield Step(node.rule, own_path, node.number, nodes, container.is_mapping)


def _find(root: Structure, step: Step, name: Any) -> int | None:
    """Return the number of a sibling or, for a tuple that is no sibling's key, of the field at that path."""
    node = step.siblings.get(name)
    if node is None and isinstance(name, tuple):
        node = root
        for key in name:
            node = node.children[node.keys.index(key)] if isinstance(node, Record) and key in node.keys else None
    return node.number if isinstance(node, Leaf) and node.rule else None


def _in_order(steps: dict[int, Step], named: dict[int, list[int | None]]) -> list[int]:
    """Return the fields in their own order, but each after those that it names."""
    done: dict[int, None] = {}
    for start in steps:
        waiting = {start: None}
        while waiting:
            number = next(reversed(waiting))
            needed = next((each for each in named[number] if each is not None and each not in done), None)
            if needed is None:
                done[waiting.popitem()[0]] = None
            elif needed in waiting:
                circle = ", ".join(spell_path(steps[each].path) for each in waiting)
                raise CollateError(f"the rules of {circle} follow each other in a circle.", path=steps[start].path)
            else:
                waiting[needed] = None
    return list(done)


def _refuse_clashes(nodes: Mapping[Any, Structure], path: Path) -> None:
    """Raise if a key that a rule adds is another field's."""
    rules = {key: node.rule for key, node in nodes.items() if isinstance(node, Leaf) and node.rule}
    taken = {key for key, node in nodes.items() if isinstance(node, Record) or (node.rule and not node.rule.drops)}
    for key, rule in rules.items():
        for role, name in rule.added_keys(key).items():
            if name in taken:
                fix = f"Name another key ({role}='...'), or Drop() that field."
                if role == "counts":  # no option names that key
                    fix = "Give that field another key in the samples, or Drop() it."
                raise CollateError(
                    f"its {role} would take the key {name!r}, which another field has.\n{fix}", path=(*path, key)
                )
            taken.add(name)
