"""Opening a container into its fields, and building one like it."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from .._backends.registry import plain_type
from .._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError
from .._base.memo import Memo
from .._native.patterns import BY_ATTRIBUTE, BY_KEY, BY_POSITION
from .forms import ATTRIBUTES, WITH_OWN_DATA, Form, Hidden, form_of, marked_static, open_attributes
from .kinds import RECORDS, is_array, is_built_in, kind_of
from .registry import REGISTRY
from .tensordicts import TENSORDICT, build_with, is_tensordict


def children(record: Any) -> dict[Any, Any]:
    """A container's fields by key. The result may be the record itself, so it is only read."""
    if type(record) is dict:
        return record
    kind = kind_of(type(record))
    if kind == "mapping":
        return TENSORDICT.open(record) if is_tensordict(type(record)) else {key: record[key] for key in record}
    if kind == "named tuple":
        return dict(zip(record._fields, record, strict=True))
    if kind == "dataclass":
        return open_attributes(record)
    return container_of(record).open(record) if kind == "registered" else dict(enumerate(record))


class Container(NamedTuple):
    """How to open and build containers like a sample's. It holds nothing of that sample."""

    cls: type[Any]
    default_factory: Any = None
    form: Form | None = None  # of any that Python does not have built in
    static: frozenset[Any] = frozenset()  # the fields that a batch holds once

    @property
    def is_mapping(self) -> bool:
        """Whether it takes the keys that rules add."""
        return issubclass(self.cls, dict) if self.form is None else self.form.takes_keys

    @property
    def needs_rows(self) -> bool:
        """Whether each of its fields must have a row for each sample, on axis 0."""
        return self.form is TENSORDICT

    @property
    def is_positional(self) -> bool:
        return self.cls in (tuple, list)

    def open(self, record: Any) -> dict[Any, Any]:
        if self.form is None:
            return children(record)
        fields = self.form.open(record)
        if not isinstance(fields, dict | Mapping):
            raise CollateError(
                f"opening {self.cls.__name__} gave {type(fields).__name__}, but expected a dict of fields."
            )
        return fields if type(fields) is dict else dict(fields)

    def access(self, cls: type) -> tuple[int, Callable[[Any], Any] | None] | None:
        """How the core reaches the fields of samples of exactly this class, and what first makes a dict of one."""
        if self.form is not None:
            return (BY_ATTRIBUTE, None) if self.form.has_fixed_names else (BY_KEY, self.form.open)
        if kind_of(cls) == "mapping":
            return BY_KEY, None if cls is dict else children
        return (BY_POSITION, None) if cls in (tuple, list) or kind_of(cls) == "named tuple" else None

    def step(self, key: Any) -> Any:
        """The step of a path that leads from this container to its field."""
        by_name = not self.is_mapping and type(key) is str
        return Attribute(key) if by_name else key

    def builder(self, keys: Sequence[Any], of_sample: bool = False) -> Callable[[Iterable[Any]], Any]:
        """What builds it from these keys' values. A field that a fixed set of names cannot lose becomes None."""
        cls = self.cls
        if self.form is not None:
            build = (of_sample and self.form.build_sample) or self.form.build
            return lambda values: build(cls, dict(zip(keys, values)))  # noqa: B905
        if cls is defaultdict:
            return lambda values: defaultdict(self.default_factory, zip(keys, values, strict=True))
        if self.is_mapping:
            return lambda values: cls(zip(keys, values))  # noqa: B905  The keyword would cost as much as the rest.
        if self.is_positional:
            return cls
        if tuple(keys) == cls._fields:
            return partial(tuple.__new__, cls)
        return lambda values: ATTRIBUTES.build(cls, dict(zip(keys, values, strict=True)))

    def build(self, fields: dict[Any, Any], of_sample: bool = False) -> Any:
        return fields if self.cls is dict else self.builder(list(fields), of_sample)(fields.values())


DICT, TUPLE, LIST = Container(dict), Container(tuple), Container(list)
registered_container: Memo[Container] = Memo()


def container_of(record: Any) -> Container:
    cls = type(record)
    if cls is dict:
        return DICT
    kind = kind_of(cls)
    if kind == "registered":
        return registered_container.get(cls) or registered_container.keep(cls, _registered(record))
    if cls is defaultdict:
        return Container(cls, record.default_factory)
    if kind == "dataclass":
        return Container(cls, None, ATTRIBUTES)
    if cls is OrderedDict or kind == "named tuple":
        return Container(plain_type(cls))
    if kind == "mapping":
        return Container(cls, None, TENSORDICT) if is_tensordict(cls) else DICT
    return TUPLE if kind == "tuple" else LIST


def _registered(record: Any) -> Container:
    found = REGISTRY.find(type(record))
    assert found is not None
    marked = marked_static(record)
    if found.form is not ATTRIBUTES:
        marked &= found.form.open(record).keys()
    return _with_form(type(record), found.form, found.static | marked)


def _with_form(cls: type, form: Form, static: frozenset[Any]) -> Container:
    return Container(cls, None, form, static | {Hidden.DATA} if form in WITH_OWN_DATA else static)


def willing_container(value: Any) -> Container | None:
    """That of a record, or of another library's object that opens when it is asked to."""
    kind = kind_of(type(value))
    if kind != "object":
        return container_of(value) if kind in RECORDS else None
    form = None if is_built_in(type(value)) else form_of(type(value))
    return None if form is None else _with_form(type(value), form, frozenset())


def rebuild(record: Any, fields: dict[Any, Any]) -> Any:
    """A container like `record`, with these fields."""
    container = willing_container(record) or LIST
    return build_with(fields, record.batch_size) if container.needs_rows else container.build(fields)


def map_arrays(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same tree with the function applied to each array that is not static."""
    if depth > MAX_DEPTH:
        raise CollateError(TOO_DEEP)
    if is_array(value):
        return function(value)
    if kind_of(type(value)) not in (*RECORDS, "list"):
        return value
    static, fields = container_of(value).static, children(value).items()
    return rebuild(value, {key: it if key in static else map_arrays(function, it, depth + 1) for key, it in fields})
