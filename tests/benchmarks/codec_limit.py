"""Blosc alone on the shards that awkzarr stores: no files, checksums, metadata or fresh memory."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from numcodecs import blosc

import awkzarr
from awkzarr._core import threads


def _calls(array):
    """The arguments of each call of Blosc in a write."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(blosc, "compress", wraps=blosc.compress) as compress,
    ):
        awkzarr.to_zarr(array, Path(folder, "data"))
    return sorted(
        (call.args for call in compress.call_args_list), key=lambda args: args[1] != b"zstd"
    )


def measure(array, rounds):
    calls = _calls(array)
    frames = [(blosc.compress(*args), np.ones(args[0].nbytes, "u1")) for args in calls]
    work = {
        "write": (lambda args: len(blosc.compress(*args)), calls),
        "read": (lambda frame: blosc.decompress(*frame), frames),
    }
    best = dict.fromkeys(work, np.inf)
    with ThreadPoolExecutor(threads.count()) as pool:
        for _ in range(rounds):
            for name, (function, items) in work.items():
                start = time.perf_counter()
                list(pool.map(function, items))
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best
