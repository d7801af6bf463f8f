"""All tests and benchmarks that need a GPU, in under ten minutes, and one table of their results.

It installs nothing. It needs torch, JAX and CuPy built for CUDA, cuda-core, array-api-compat, ml_dtypes, pytest,
hypothesis, setuptools and a C compiler.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.examples import ROOT

TEST_SECONDS, BENCH_SECONDS = 330, 100  # all tests run at once; then the benchmarks, with the kernel off and on
KERNEL = {"0": "kernel off", "1": "kernel on"}


def start(arguments, kernel, log):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"COLLATEKIT_KERNEL": kernel, "PYTHONPATH": path, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with log.open("w") as output:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=output, start_new_session=True)


def finish(process, deadline):
    """Its exit status, or None if it had to be stopped."""
    try:
        return process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def last_line(log):
    return ["", *log.read_text().splitlines()][-1].strip("= ")[:70]


def run_tests(libraries, keyword, folder):
    """Each row is a name, the kernel's setting, a result, and whether that is good."""
    deadline, running = time.monotonic() + TEST_SECONDS, []
    for library in libraries:
        for kernel in "0" if library.startswith("jax") else "01":  # the kernel does not serve JAX
            log = folder / f"{library}-kernel{kernel}.log"
            chosen = ["--with", library, "--library-tests", "-k", keyword, "--basetemp", log.with_suffix("")]
            running.append((library, kernel, log, start(["-m", "pytest", "-q", "--tb=short", *chosen], kernel, log)))
    for library, kernel, log, process in running:
        status = finish(process, deadline)
        yield f"tests: {library}", kernel, "out of time" if status is None else last_line(log), status == 0


def run_benchmarks(suite, folder):
    for kernel in KERNEL:
        log, figures = folder / f"bench-kernel{kernel}.log", folder / f"bench-kernel{kernel}.jsonl"
        figures.write_text("")
        process = start(["-m", "bench", suite, "--one-process", "--json", figures], kernel, log)
        status = finish(process, time.monotonic() + BENCH_SECONDS)
        for result in map(json.loads, figures.read_text().splitlines()):
            text = f"{result['figure']:.2f} (target {result['target']:g}){'' if result['met'] else ' missed'}"
            yield result["name"], kernel, text, True
        if status is None or "Traceback" in log.read_text():
            yield "benchmarks", kernel, "out of time" if status is None else last_line(log), False


def table(rows):
    cells = {"": KERNEL}
    for name, kernel, text, _ in rows:
        cells.setdefault(name, {})[kernel] = text
    lines = [[name, *(found.get(kernel, "") for kernel in KERNEL)] for name, found in cells.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("--with", dest="libraries", default="cuda,cupy,jax_gpu", help="as for pytest")
    parser.add_argument("-k", default="", help="as for pytest")
    parser.add_argument("--bench", default="gpu", help="a suite of python -m bench")
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "gpu", help="the folder for each run's output")
    options = parser.parse_args()
    folder = options.logs.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if not any(ROOT.glob(f"collatekit/_native/_core.{sys.implementation.cache_tag}*")):
        subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], cwd=ROOT, check=True)
    subprocess.run([sys.executable, "-m", "collatekit"], cwd=ROOT, check=True)
    card = "import torch; print('GPU:', torch.cuda.get_device_name() if torch.cuda.is_available() else 'none')"
    subprocess.run([sys.executable, "-c", card], check=True)
    rows = [*run_tests(options.libraries.split(","), options.k, folder), *run_benchmarks(options.bench, folder)]
    print(f"\n{table(rows)}\n\nEach run's output is in {folder}.")
    return int(not all(row[3] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
