"""The rules that `suggest` has found, as code."""

from __future__ import annotations

import ast
import contextlib
import sys
from dataclasses import replace
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .._base.errors import CollateError, Path, problem_of
from .._base.options import arguments_of
from .._layouts.concat.rule import Concat
from .._layouts.plain import Keep
from .._layouts.rule import rule_for


class Advice(NamedTuple):
    """The rule suggested for one field. Advice for a container is a dict of advice, and None means no rule."""

    rule: Any  # a rule's options
    note: str
    code: str | None = None  # where the rule's repr is none


class Code(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def pads(advice: Any) -> TypeGuard[Advice]:
    """Return whether this is advice for a single field, with a rule that pads."""
    return isinstance(advice, Advice) and rule_for(advice.rule).pads


def with_options(advice: Advice, **options: Any) -> Advice:
    """Return the advice with these options of its rule changed."""
    return advice._replace(rule=replace(advice.rule, **options))


def rules_of(advice: Any) -> Any:
    """Return the advice's rules, in the form that a `Collator` takes."""
    if isinstance(advice, dict):
        return {key: rules_of(each) for key, each in advice.items()}
    return advice and advice.rule


def simplify(advice: Any, path: Path, error: CollateError) -> Any:
    """Give the field that failed a simpler rule. If it has the simplest already, give that to its container."""
    if path and not isinstance(advice, Advice):
        try:
            return (advice or {}) | {path[0]: simplify((advice or {}).get(path[0]), path[1:], error)}
        except CollateError:
            advice = None
    rule, problem = getattr(advice, "rule", None), problem_of(error).splitlines()[0]
    if isinstance(rule, Keep) and rule.optional:
        raise error
    if isinstance(rule, Concat) and rule.index_into is not None:
        return Advice(replace(rule, index_into=None), f"joined and not shifted, since it holds no indices: {problem}")
    return Advice(Keep(optional=True), f"left a list: {problem}")


def extract_default(advice: Any, default: Advice | None = None) -> Advice | None:
    """Remove the advice for keys that cannot be written as code, and return one `Pad` for `default=` to serve them."""
    if not isinstance(advice, dict):
        return default
    for key, each in list(advice.items()):
        if _spell_key(key) is not None:
            default = extract_default(each, default)
            continue
        if not pads(each) or each.rule.nested or (default and default.rule != replace(each.rule, fill=0)):
            raise CollateError(
                "the field needs a rule, but its key cannot be written as code.\nGive it one by hand, or use a string.",
                path=(key,),
            )
        default = Advice(replace(each.rule, fill=0), f"for keys such as {key!r}; {placeholder(0)}")
        del advice[key]
    return default


def _spell_key(key: Any) -> str | None:
    """Return code that gives an equal key and needs no import statement, or None if there is none."""
    plain = key.value if isinstance(key, Enum) else key
    if isinstance(key, np.generic):
        plain = key.item()
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        if ast.literal_eval(repr(plain)) in {key}:
            return repr(plain)
    if isinstance(key, tuple):
        items = [_spell_key(item) for item in key]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    if isinstance(key, PurePath):
        return f"__import__('pathlib').{'Path' if hasattr(key, 'exists') else type(key).__name__}({str(key)!r})"
    module, name = type(key).__module__, type(key).__qualname__
    if (
        isinstance(key, Enum)
        and getattr(sys.modules.get(module), name, None) is type(key)
        and _spell_key(key.value) == repr(key.value)
    ):
        return f"__import__({module!r}, fromlist=['*']).{name}({key.value!r})"
    return None


def code_lines(advice: Any, lead: str, indent: str) -> list[str]:
    """Return the advice as lines of code, the first of which begins with `lead`."""
    if isinstance(advice, Advice):
        code = advice.code or repr(advice.rule)
        if pads(advice) and "fill" not in arguments_of(advice.rule):
            code = code.replace("Pad(", "Pad(0, ", 1)
        return [f"{indent}{lead}ck.{code},  # {' '.join(advice.note.split())}"]
    if not advice:
        return [f"{indent}{lead}{{}},  # opens the object"]
    inner = [line for key, each in advice.items() for line in code_lines(each, f"{_spell_key(key)}: ", f"{indent}    ")]
    return [f"{indent}{lead}{{", *inner, f"{indent}}},"]


def placeholder(fill: Any) -> str:
    return f"the fill {fill!r} is a placeholder"
