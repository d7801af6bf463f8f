"""Opening a container into its fields, and building one like it."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from .._backends.registry import is_array, plain_type
from .._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError
from .._base.memo import Memo
from .._native.patterns import BY_ATTRIBUTE, BY_KEY, BY_POSITION
from .forms import ATTRIBUTES, DICT_METHODS, WITH_OWN_DATA, Form, Hidden, form_of, marked_static, open_attributes
from .kinds import RECORDS, is_built_in, kind_of
from .registry import REGISTRY
from .tensordicts import TENSORDICT, build_with, is_tensordict


def children(record: Any) -> dict[Any, Any]:
    """Return a container's fields by key. Do not change the result, which may be the record itself."""
    if type(record) is dict:
        return record
    kind = kind_of(type(record))
    if kind == "mapping" and is_tensordict(type(record)):
        return TENSORDICT.open(record)
    if kind == "mapping":
        return {key: record[key] for key in record}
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
        """Return how the C core reaches the fields of this exact class, and any function that must open it first."""
        if self.form is not None:
            return (BY_ATTRIBUTE, None) if self.form.has_fixed_names else (BY_KEY, self.form.open)
        if cls is dict:
            return BY_KEY, None
        if kind_of(cls) in ("mapping", "registered"):
            return BY_KEY, children
        return (BY_POSITION, None) if cls in (tuple, list) or kind_of(cls) == "named tuple" else None

    def step(self, key: Any) -> Any:
        """The step of a path that leads from this container to its field."""
        return Attribute(key) if type(key) is str and not self.is_mapping else key

    def builder(self, keys: Sequence[Any], of_sample: bool = False) -> Callable[[Iterable[Any]], Any]:
        """Return a function that builds the container from these keys' values. Missing attributes become None."""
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

    def with_added_keys(self, build: Callable[[Any], Any], added: Sequence[Any]) -> Callable[[Any], Any]:
        """Wrap `build` to explain the error if a class's `from_dict` refuses the keys that rules added."""
        if not added or self.form is not DICT_METHODS:
            return build

        def build_or_explain(fields: Any) -> Any:
            try:
                return build(fields)
            except (TypeError, KeyError) as error:
                name = self.cls.__name__
                raise CollateError(
                    f"{name}.from_dict refused a batch with the added keys {list(added)}: {error}.\n"
                    f"Write a build function for them: register({name}, {name}.to_dict, build, added_keys=True)."
                ) from error

        return build_or_explain

    def build(self, fields: dict[Any, Any], of_sample: bool = False) -> Any:
        return fields if self.cls is dict else self.builder(list(fields), of_sample)(fields.values())


DICT, TUPLE, LIST = Container(dict), Container(tuple), Container(list)
registered_container: Memo[Container] = Memo()


def container_of(record: Any) -> Container:
    """Return the `Container` of a record or a list."""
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
    if kind == "mapping" and is_tensordict(cls):
        return Container(cls, None, TENSORDICT)
    return {"mapping": DICT, "tuple": TUPLE}.get(kind, LIST)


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
    """Return the `Container` of a record, or of an object that opens if a rule asks for it. Otherwise None."""
    kind = kind_of(type(value))
    if kind in RECORDS:
        return container_of(value)
    if kind != "object" or is_built_in(type(value)) or (form := form_of(type(value))) is None:
        return None
    return _with_form(type(value), form, frozenset())


def openable_container(value: Any) -> Container | None:
    """Return the `Container` of a list, or else what `willing_container` gives."""
    return LIST if kind_of(type(value)) == "list" else willing_container(value)


def rebuild(record: Any, fields: dict[Any, Any]) -> Any:
    """Return a container like `record`, with these fields."""
    container = willing_container(record) or LIST
    return build_with(fields, record.batch_size) if container.needs_rows else container.build(fields)


def map_arrays(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """Return the same tree with the function applied to each array that is not static."""
    if depth > MAX_DEPTH:
        raise CollateError(TOO_DEEP)
    if is_array(value):
        return function(value)
    if kind_of(type(value)) not in (*RECORDS, "list"):
        return value
    static, fields = container_of(value).static, children(value).items()
    return rebuild(value, {key: it if key in static else map_arrays(function, it, depth + 1) for key, it in fields})
