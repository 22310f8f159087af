"""Reads and writes are right when the system will start no more threads."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from awkzarr._core import threads

WITHOUT_NEW_THREADS = """
import sys, threading
import awkward as ak, numpy as np, awkzarr

data = np.random.default_rng(0).integers(0, 1000, 1_500_000)
# The pool starts a thread or two here, and never gets the others that it asks for.
ds = ak.to_zarr(data[:100_000], "first.zarr")
ready, right = threading.Barrier(4), []

def work(name):
    ready.wait()
    for n in range(6):
        ds = ak.to_zarr(data, f"{name}-{n}.zarr")
        for _ in range(4):
            right.append(np.array_equal(ds.read(), data))
        right.append(np.array_equal(np.concatenate(list(ds.batches(500_000))), data))

workers = [threading.Thread(target=work, args=(name,)) for name in "abc"]
for worker in workers:
    worker.start()
threading.stack_size(1 << 47)
try:
    threading.Thread(target=print).start()
    sys.exit("a thread could start after all")
except RuntimeError:
    pass
finally:
    ready.wait()
for worker in workers:
    worker.join()
print(sum(right))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a stack that is too large to be made")
def test_three_threads_read_and_write_while_no_other_can_start(tmp_path, monkeypatch):
    monkeypatch.setenv("AWKZARR_THREADS", "8")
    command = [sys.executable, "-c", WITHOUT_NEW_THREADS]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300).split() == ["90"]


def test_work_that_was_queued_by_a_failed_submit_is_waited_for(monkeypatch):
    began, done = threading.Event(), []

    class QueuesAndRaises(ThreadPoolExecutor):
        def submit(self, function):
            super().submit(function)
            assert began.wait(60)
            raise RuntimeError("can't start new thread")

    def slow_at_first(item):
        if not item:
            began.set()
            threading.Event().wait(0.05)
        done.append(item)

    monkeypatch.setenv("AWKZARR_THREADS", "2")
    with QueuesAndRaises(1) as pool:
        monkeypatch.setattr(threads, "_pool", pool)
        threads.each(slow_at_first, range(3))
        assert sorted(done) == [0, 1, 2]


def test_waiting_calls_are_made_without_any_thread(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(threads, "_background_pool", None)
    assert threads.map_waiting(abs, [-1, -2, -3]) == [1, 2, 3]
    background = threads.Background((done := []).append)
    background.add(1)
    background.finish([2, 3])
    assert done == [1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs a fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_the_background_work_that_its_parents_threads_had(monkeypatch):
    monkeypatch.delenv("AWKZARR_THREADS", raising=False)
    parent, began, may_end, done = os.getpid(), threading.Event(), threading.Event(), []

    def work(item):
        if os.getpid() == parent:
            began.set()
            may_end.wait(60)
        done.append(item)

    (background := threads.Background(work)).add(1)
    assert began.wait(60)
    if not (child := os.fork()):
        try:
            background.finish()
        finally:
            os._exit(done != [1])
    may_end.set()
    background.finish()
    assert (os.waitpid(child, 0)[1], done) == (0, [1])
