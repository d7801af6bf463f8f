"""The rules that `suggest` has found, as code."""

from __future__ import annotations

import ast
import contextlib
import sys
from dataclasses import replace
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError
from .._base.value import arguments_of
from .._rules import rule_for


class Advice(NamedTuple):
    rule: Any  # a rule's options
    note: str
    code: str | None = None  # where the rule's repr is none


class Code(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def rules_of(advice: Any) -> Any:
    if isinstance(advice, dict):
        return {key: rules_of(each) for key, each in advice.items()}
    return advice and advice.rule


def take_out_unnamed(advice: Any, default: Advice | None = None) -> Advice | None:
    """Remove the advice for keys that no code can spell. `default=` serves those, if one `Pad` does for all."""
    for key, each in list(advice.items()) if isinstance(advice, dict) else ():
        if _spell_key(key) is not None:
            default = take_out_unnamed(each, default)
            continue
        pads = isinstance(each, Advice) and rule_for(each.rule).pads and not each.rule.nested
        rule = replace(each.rule, fill=0) if pads else None
        if rule is None or (default and default.rule != rule):
            raise CollateError(
                "the field needs a rule, but its key cannot be written as code.\nGive it one by hand, or use a string.",
                path=(key,),
            )
        default = Advice(rule, f"for keys such as {key!r}; {placeholder(0)}")
        del advice[key]
    return default


def _spell_key(key: Any) -> str | None:
    """Code that needs no import, and gives an equal key."""
    plain = key.item() if isinstance(key, np.generic) else key.value if isinstance(key, Enum) else key
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        if ast.literal_eval(repr(plain)) in {key}:
            return repr(plain)
    if isinstance(key, tuple):
        items = [_spell_key(item) for item in key]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    if isinstance(key, PurePath):
        return f"__import__('pathlib').{'Path' if hasattr(key, 'exists') else type(key).__name__}({str(key)!r})"
    module, name = type(key).__module__, type(key).__qualname__
    if isinstance(key, Enum) and getattr(sys.modules.get(module), name, None) is type(key):
        return (
            f"__import__({module!r}, fromlist=['*']).{name}({key.value!r})"
            if _spell_key(key.value) == repr(key.value)
            else None
        )
    return None


def code_lines(advice: Any, lead: str, indent: str) -> list[str]:
    if isinstance(advice, Advice):
        code = advice.code or repr(advice.rule)
        if rule_for(advice.rule).pads and "fill" not in arguments_of(advice.rule):
            code = code.replace("Pad(", "Pad(0, ", 1)
        return [f"{indent}{lead}ck.{code},  # {' '.join(advice.note.split())}"]
    if not advice:
        return [f"{indent}{lead}{{}},  # opens the object"]
    inner = [line for key, each in advice.items() for line in code_lines(each, f"{_spell_key(key)}: ", f"{indent}    ")]
    return [f"{indent}{lead}{{", *inner, f"{indent}}},"]


def placeholder(fill: Any) -> str:
    return f"the fill {fill!r} is a placeholder"
