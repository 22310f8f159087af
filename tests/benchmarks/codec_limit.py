"""Blosc alone on the chunks that awkzarr stores: no files, checksums, metadata or fresh memory."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numcodecs import blosc

import awkzarr
from awkzarr._core import threads
from awkzarr._core.layout.node import Gather
from awkzarr._core.layout.traversal import walk
from awkzarr._core.parts import codecs
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.ranges import Ranges

CHUNKS_PER_TASK = 32


def _tasks(array):
    """Runs of chunks, each with its codec."""
    with tempfile.TemporaryDirectory() as folder:
        source = awkzarr.to_zarr(array, Path(folder, "data"))._view.source
        (part,) = source.each_part()
        for stored in {buffer: None for tree in walk(part.tree) for buffer in tree.buffers}:
            if (entry := stored.array.entry).sizes:
                request = Gather(stored.dtype, [(stored, Ranges.between(0, len(stored)))])
                data = ChunkReader()([request])[0].view(entry.dtype)
                padded = np.append(data, np.zeros(-len(data) % entry.chunk, data.dtype))
                chunks = padded.reshape(-1, entry.chunk)
                for at in range(0, len(chunks), CHUNKS_PER_TASK):
                    yield chunks[at : at + CHUNKS_PER_TASK], entry.codec


def _compress(chunks, codec):
    settings = codecs._settings(codec)
    return [blosc.compress(chunk, *settings, chunk.nbytes) for chunk in chunks]


def _frames(chunks, codec):
    """What the reader hands to Blosc, and where the result goes."""
    bodies = _compress(chunks, codec)
    if any(body[:12] != bodies[0][:12] or len(body) > chunks[0].nbytes for body in bodies):
        return list(zip(bodies, chunks, strict=True))
    return [(codecs._as_one(bodies, bodies[0][:4], chunks[0].nbytes), chunks)]


def measure(array, rounds):
    tasks = list(_tasks(array))
    frames = [_frames(*task) for task in tasks]
    work = {
        "write": (lambda task: len(_compress(*task)), tasks),
        "read": (lambda some: [blosc.decompress(*frame) for frame in some], frames),
    }
    best = dict.fromkeys(work, np.inf)
    with ThreadPoolExecutor(threads.count()) as pool:
        for _ in range(rounds):
            for name, (function, items) in work.items():
                start = time.perf_counter()
                list(pool.map(function, items))
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best
