"""What only array-api-strict's devices show."""

import array_api_strict as xp
import pytest

import collatekit as ck

NARROW = xp.Device("no_x64")


def test_parts_are_narrowed_for_a_device_without_float64():
    (part,) = ck.split({"x": xp.asarray([0.5], dtype=xp.float64)}, devices=[NARROW])
    assert (part["x"].dtype, part["x"].device, float(part["x"][0])) == (xp.float32, NARROW, 0.5)


def test_a_part_that_such_a_device_cannot_hold_is_refused():
    with pytest.raises(ck.CollateError, match="float32 cannot hold"):
        ck.split({"x": xp.asarray([1e300])}, devices=[NARROW])
