"""CuPy computes on the current device, so every computation must run in `Backend.scope`.

Without two GPUs nothing would show one that does not, so array-api-strict is made to refuse it. It is also made to
refuse what the standard does not promise: that dtypes and devices hash, and that a dtype prints as its name.
"""

import contextlib
import contextvars
import sys

from collatekit._backends import Backend

_inside = contextvars.ContextVar("inside", default=False)
_OVERRIDDEN = {"from_host", "move", "arange", "other_library"}  # CuPy has its own
_VIEWS = {"__getitem__", "broadcast_to"}


@contextlib.contextmanager
def _scope(backend):
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)


def _withhold(patch, cls, method):
    original = getattr(cls, method)

    def guarded(self):
        assert not sys._getframe(1).f_globals["__name__"].startswith("collatekit."), f"{cls.__name__}.{method}"
        return original(self)

    patch.setattr(cls, method, guarded)


def enforce(patch, example):
    array_type = type(example)
    _withhold(patch, type(example.dtype), "__hash__")
    _withhold(patch, type(example.dtype), "__repr__")
    _withhold(patch, type(example.device), "__hash__")
    make = array_type._new  # every result of array-api-strict comes from here

    def checked(*args, **options):
        if not _inside.get():
            called = sys._getframe(1)
            while called.f_back.f_globals["__name__"].startswith("array_api_strict"):
                called = called.f_back
            caller = called.f_back
            if caller.f_code.co_name == "guarded_call":  # it only passes the call on
                caller = caller.f_back
            if caller.f_globals["__name__"].startswith("collatekit."):
                assert called.f_code.co_name in _VIEWS or caller.f_code.co_name in _OVERRIDDEN, "outside scope()"
        return make(*args, **options)

    patch.setattr(Backend, "scope", _scope)
    patch.setattr(array_type, "_new", staticmethod(checked))
