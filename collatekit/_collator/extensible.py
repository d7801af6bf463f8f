"""What users build on in any collate function of ours: `then`, and subclasses that survive pickling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.options import Value
from .pickling import subclass_attributes
from .then import Then


class Extensible(Value):
    """The base of all collate functions, which users extend by `then` or by a subclass."""

    def then(self, function: Callable[[Any], Any]) -> Then:
        """Return a callable that gives `function(batch)`: a flat tuple, a count, or a class of your own.

        It takes `seed=`, and has `from_columns`, `then` and any `stream` of this collator's, but no way back. The
        function gets plain containers, and a dict, a list or a tuple that it returns leaves a worker the fast way.

        Examples:
            >>> ck.Collator().then(lambda batch: (batch["x"], len(batch["x"])))([{"x": 1}, {"x": 2}])
            (array([1, 2]), 2)
        """
        return Then(self, function)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if attributes := subclass_attributes(self):
            state["attributes"] = attributes
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).update(state.get("attributes", {}))
