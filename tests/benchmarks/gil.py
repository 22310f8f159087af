"""How much of a bulk write or read holds the GIL, which caps the gain from more cores.

    python -m tests.benchmarks.gil [--workload events] [--scale 1]

The work runs on one thread, in a process with a small C library preloaded. That library adds up the
time between each release of the GIL and its return. It needs Linux, `cc`, and a Python that is
built as a shared library. The share is of the processor's time, so waits for the disk do not
lower it.
"""

import argparse
import ctypes
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import awkzarr
from tests.benchmarks.workloads import WORKLOADS

ROUNDS = 15
CLOCK = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
double released;
static __thread double since;
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}
void *PyEval_SaveThread(void) {
    static void *(*real)(void);
    if (!real) real = dlsym(RTLD_NEXT, "PyEval_SaveThread");
    void *state = real();
    since = now();
    return state;
}
void PyEval_RestoreThread(void *state) {
    static void (*real)(void *);
    if (!real) real = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
    if (since) released += now() - since;
    since = 0;
    real(state);
}
"""


def measure(library, workload, scale):
    released = ctypes.c_double.in_dll(ctypes.CDLL(library), "released")

    def timed(function, *args):
        released.value, start, used = 0, time.perf_counter(), time.process_time()
        result = function(*args)
        elapsed = time.perf_counter() - start
        return time.process_time() - used, elapsed - released.value, result

    assert timed(time.sleep, 0.1)[1] < 0.01, "the library does not see this Python's releases"
    array, path = WORKLOADS[workload][0](scale), Path(library).with_name("data")
    times = {"write": [], "read": []}
    for _ in range(ROUNDS):
        shutil.rmtree(path, ignore_errors=True)
        times["write"].append(timed(awkzarr.to_zarr, array, path)[:2])
    times["read"] = [timed(awkzarr.from_zarr, path)[:2] for _ in range(ROUNDS)]
    for job, rounds in times.items():
        total, held = (statistics.median(column) * 1e3 for column in zip(*rounds, strict=True))
        print(f"{job}: {held:.1f} of {total:.1f} ms, or {held / total:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", default="events")
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()
    if library := os.environ.get("GIL_CLOCK"):
        measure(library, args.workload, args.scale)
        return
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/clock.so"
        compiler = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(compiler, input=CLOCK, text=True, check=True)
        settings = {"GIL_CLOCK": library, "LD_PRELOAD": library, "AWKZARR_THREADS": "1"}
        command = [sys.executable, "-m", "tests.benchmarks.gil", *sys.argv[1:]]
        subprocess.run(command, env=os.environ | settings, check=True)


if __name__ == "__main__":
    main()
