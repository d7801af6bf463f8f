"""Other libraries' containers. None of those libraries is imported: each is known by what its classes offer."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from operator import methodcaller
from types import SimpleNamespace
from typing import Any, NamedTuple

from .._backends import cache_by_type
from .._base.errors import CollateError

Fields = dict[Any, Any]


class Form(NamedTuple):
    """How the objects of some classes open into fields, and are built from them."""

    open: Callable[[Any], Fields]
    build: Callable[[type, Fields], Any]
    takes_keys: bool = False  # whether rules may add fields to it, as to a mapping
    has_fixed_names: bool = False  # whether its fields are attributes that its class lists
    build_sample: Callable[[type, Fields], Any] | None = None  # where a sample is not built as a batch is


class Hidden(Enum):
    DATA = "its own data"  # the key of what an object holds beside its fields: a pytree's, or private attributes

    def __repr__(self) -> str:
        return f"<{self.value}>"


@cache_by_type
def field_names(cls: Any) -> Sequence[str]:
    if issubclass(cls, tuple):
        return cls._fields
    return [field.name for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__)]


def open_attributes(record: Any) -> Fields:
    return {name: getattr(record, name, None) for name in field_names(type(record))}


def build_attributes(cls: Any, fields: Fields) -> Any:
    """Build the object without `__post_init__` or validators, which expect one sample. Missing fields become None."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, map(fields.get, field_names(cls)))
    if getattr(cls, "_is_tensorclass", False):
        raise CollateError(
            f"{cls.__name__} is a tensorclass, which cannot hold every batch.\nPass its to_tensordict()."
        )
    record = object.__new__(cls)
    for name in field_names(cls):
        object.__setattr__(record, name, fields.get(name))
    return record


def _open_model(model: Any) -> Fields:
    return vars(model) | model.model_extra if model.__pydantic_extra__ else vars(model)


def _open_private_model(model: Any) -> Fields:
    return _open_model(model) | {Hidden.DATA: model.__pydantic_private__}


def _build_private_model(cls: Any, fields: Fields) -> Any:
    model = cls.model_construct(**{key: value for key, value in fields.items() if key is not Hidden.DATA})
    model.__pydantic_private__.update(fields[Hidden.DATA])
    return model


def _key_name(key: Any, index: int) -> Any:
    """Return a step of a pytree's path as a rule would name it."""
    return getattr(key, "name", getattr(key, "key", index))


def _open_jax_tree(record: Any) -> Fields:
    found, tree = sys.modules["jax"].tree_util.tree_flatten_with_path(record, lambda node: node is not record)
    fields = {_key_name(path[0], at): child for at, (path, child) in enumerate(found)}
    return fields | {Hidden.DATA: (tree, tuple(fields))}


def _build_jax_tree(cls: type, fields: Fields) -> Any:
    tree, names = fields[Hidden.DATA]
    return tree.unflatten([fields[name] for name in names])


def _torch_trees() -> dict[type, Any]:
    return getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {})


def _open_torch_tree(record: Any) -> Fields:
    node = _torch_trees()[type(record)]
    if node.flatten_with_keys_fn is None:
        found, context = node.flatten_fn(record)
        fields = dict(enumerate(found))
    else:
        found, context = node.flatten_with_keys_fn(record)
        fields = {_key_name(key, at): child for at, (key, child) in enumerate(found)}
    return fields | {Hidden.DATA: (context, tuple(fields))}


def _build_torch_tree(cls: type, fields: Fields) -> Any:
    context, names = fields[Hidden.DATA]
    return _torch_trees()[cls].unflatten_fn([fields[name] for name in names], context)


ATTRIBUTES = Form(open_attributes, build_attributes, has_fixed_names=True)
_MODEL = Form(_open_model, lambda cls, fields: cls.model_construct(**fields))  # type: ignore[attr-defined]
_PRIVATE_MODEL = Form(_open_private_model, _build_private_model)
_NAMESPACE = Form(vars, lambda cls, fields: cls(**fields))
_JAX_TREE = Form(_open_jax_tree, _build_jax_tree)
_TORCH_TREE = Form(_open_torch_tree, _build_torch_tree)
DICT_METHODS = Form(methodcaller("to_dict"), lambda cls, fields: cls.from_dict(fields), True)  # type: ignore[attr-defined]
WITH_OWN_DATA = (_JAX_TREE, _TORCH_TREE, _PRIVATE_MODEL)


def form_of(cls: type) -> Form | None:
    """Return how the class opens without functions from the user, or None if it does not."""
    if (
        dataclasses.is_dataclass(cls)
        or hasattr(cls, "__attrs_attrs__")
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    ):
        return ATTRIBUTES
    if hasattr(cls, "model_construct"):
        return _PRIVATE_MODEL if getattr(cls, "__private_attributes__", None) else _MODEL
    if issubclass(cls, SimpleNamespace):
        return _NAMESPACE
    if _is_jax_tree(cls):
        return _JAX_TREE
    if cls in _torch_trees():
        return _TORCH_TREE
    if hasattr(cls, "to_dict") and hasattr(cls, "from_dict") and not hasattr(cls, "iloc"):
        return DICT_METHODS  # but not for a DataFrame, whose to_dict gives a dict for each column
    return None


def _is_jax_tree(cls: type) -> bool:
    if not sys.modules.get("jax"):
        return False
    if is_tree_node := getattr(sys.modules["jax"].tree_util, "is_tree_node", None):
        return is_tree_node(cls)
    return cls in sys.modules["jax._src.tree_util"]._registry  # noqa: SLF001  Older releases have no public way to ask.


def marked_static(record: Any) -> frozenset[str]:
    """Return the fields of a dataclass that equinox, flax or JAX keeps out of its leaves."""
    if not dataclasses.is_dataclass(record) or not _is_jax_tree(type(record)):
        return frozenset()
    fields = dataclasses.fields(record)
    marked = {each.name for each in fields if each.metadata.get("static") or not each.metadata.get("pytree_node", True)}
    names, leaves = {each.name for each in fields}, set(_open_jax_tree(record)) - {Hidden.DATA}
    if leaves <= names:
        marked |= names - leaves
    return frozenset(marked)
