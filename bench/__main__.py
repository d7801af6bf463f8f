"""Run benchmark suites and print their figures beside the targets."""

import argparse
import importlib
import json
import multiprocessing
import operator
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .harness import count_cases, run_case

SUITES = (
    "everyday by_hand rivals cliffs own_code pad_layouts row_layouts ports operations "
    "inference cpu mlx text packing streams tables loader scaling training"
)


def apart(function, *arguments):
    """Each case gets a new process: what earlier ones left in the allocator would decide who pays for page faults."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def show(result):
    details = (f"{key} {value:{'.4g' if isinstance(value, float) else ''}}" for key, value in result.details.items())
    line = f"{result.name:33}{result.figure:9.2f}  target {result.target:<6.4g}{'ok' if result.met else 'MISSED':7}"
    print(line + ", ".join(details), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES.split(), help=f"of {SUITES} and gpu; all but gpu")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    parser.add_argument("--chart", help="draw the ratios into this file")
    parser.add_argument("--json", type=Path, help="add each result to this file, as a line")
    parser.add_argument("--one-process", action="store_true", help="quicker, and as good for memory on a GPU")
    options = parser.parse_args()
    call = operator.call if options.one_process else apart
    results = []
    for suite in options.suites:
        for at in call(count_cases, suite, options.only):
            results.append(call(run_case, suite, at))
            show(results[-1])
            if options.json:
                with options.json.open("a") as lines:
                    print(json.dumps(vars(results[-1]), default=lambda number: number.item()), file=lines)
    if options.chart:
        importlib.import_module("bench.chart").draw(results, options.chart)
    return int(not all(result.met for result in results))


if __name__ == "__main__":
    sys.exit(main())
