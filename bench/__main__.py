"""Run benchmark suites, each in a process of its own, and print their figures beside the targets."""

import argparse
import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from .harness import run_suite

SUITES = ("cpu", "text", "packing", "loader", "scaling")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"of {', '.join(SUITES)} and gpu; all but gpu")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    parser.add_argument("--chart", help="draw the ratios into this file")
    options = parser.parse_args()
    results = []
    for suite in options.suites:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results += process.submit(run_suite, suite, options.only).result()
    if options.chart:
        importlib.import_module("bench.chart").draw(results, options.chart)
    return int(not all(result.met for result in results))


if __name__ == "__main__":
    sys.exit(main())
