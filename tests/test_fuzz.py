"""Drawn trees, rules and options against the oracle. `nox -s fuzz` draws 100,000 for each route."""

import random

import pytest

from tests.cases import Case, check

SHARDS = 4


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_route_agrees_with_the_oracle(lib, shard, request):
    for seed in range(shard, request.config.getoption("cases"), SHARDS):
        try:
            check(Case(random.Random(seed), lib))
        except Exception as error:
            error.add_note(f"in Case(random.Random({seed}), Library({lib.route!r}))")
            raise
