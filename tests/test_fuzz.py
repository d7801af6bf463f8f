"""Drawn trees, rules and options against the oracle. `nox -s fuzz` draws 100,000 for each route."""

import random

import pytest

from tests.cases import Case, check

SHARDS = 4


def run(lib, seeds, after=lambda: None):
    for seed in seeds:
        try:
            check(Case(random.Random(seed), lib))
        except Exception as error:
            error.add_note(f"in Case(random.Random({seed}), Library({lib.route!r}))")
            raise
        after()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_route_agrees_with_the_oracle(lib, shard, request):
    run(lib, range(shard, request.config.getoption("cases"), SHARDS))
