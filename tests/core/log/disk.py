"""A disk that loses what was not synced, worked out from a recording of a real folder.

The recorder knows nothing of awkzarr. Around each call of `os` that may change something, it looks
at the whole folder, so it also sees what was written in any other way. It follows POSIX and no
more: syncing a file keeps its bytes, and syncing a folder keeps its names.
"""

import os
import stat
import threading
import time
from contextlib import contextmanager
from typing import NamedTuple

import pytest

_CALLS = ("open", "write", "mkdir", "rename", "replace", "link", "unlink", "remove", "rmdir")


class Step(NamedTuple):
    inode: int
    #: A file's new bytes; a folder's changed names, each with its inode or None; None for a sync.
    change: bytes | dict | None
    path: str


class Recording:
    """What lay in a folder at the start, all of it on the disk, and each step since then."""

    def __init__(self, folder):
        self._folder, self._lock = str(folder), threading.RLock()
        self._root, self._open = os.open(folder, os.O_RDONLY), os.open
        self._top = os.fstat(self._root).st_ino
        # An inode's number is not used again while the inode is open.
        self._descriptors, self._paths = {self._top: self._root}, {self._top: ""}
        #: The process that is being recorded; None after the end.
        self._pid = os.getpid()
        self._now, self.steps = {}, []
        self._look()
        self._start, self.steps = dict(self._now), []

    def _look(self, path=None, inode=None):
        path, inode = path or self._folder, inode or self._top
        names = {}
        for entry in list(os.scandir(path)):
            names[entry.name] = one = entry.inode()
            if one not in self._descriptors:
                self._descriptors[one] = self._open(entry.path, os.O_RDONLY)
            self._paths[one] = entry.path[len(self._folder) + 1 :]
            if entry.is_dir():
                self._look(entry.path, one)
            elif (data := os.pread(self._descriptors[one], 1 << 16, 0)) != self._now.get(one):
                assert len(data) < 1 << 16
                self._now[one] = data
                self.steps.append(Step(one, data, self._paths[one]))
        if names != (old := self._now.get(inode)):
            old, self._now[inode] = old or {}, names
            changed = {n: names.get(n) for n in sorted(old | names) if old.get(n) != names.get(n)}
            self.steps.append(Step(inode, changed, self._paths[inode]))

    def _watched(self, function):
        def call(*args, **kwargs):
            # A module that is imported meanwhile may keep this function, and a child inherits it.
            if self._pid != os.getpid():
                return function(*args, **kwargs)
            with self._lock:
                result = function(*args, **kwargs)
                # Opening a file to read it changes nothing.
                if function is not self._open or args[1] & os.O_CREAT:
                    self._look()
                return result

        return call

    def _fsync(self, descriptor):
        if self._pid != os.getpid():
            return
        if threading.current_thread() is not threading.main_thread():
            # A commit that does not wait for the other threads then gets ahead of them.
            time.sleep(0.01)
        with self._lock:
            if self._pid is None:
                return
            self._look()
            status = os.fstat(descriptor)
            if status.st_dev == os.fstat(self._root).st_dev and status.st_ino in self._paths:
                self.steps.append(Step(status.st_ino, None, self._paths[status.st_ino]))

    @contextmanager
    def running(self):
        with pytest.MonkeyPatch.context() as patch:
            for name in _CALLS:
                patch.setattr(os, name, self._watched(getattr(os, name)))
            patch.setattr(os, "fsync", self._fsync)
            try:
                yield
            finally:
                with self._lock:
                    self._look()
                    # Whatever a thread does later comes too late.
                    self._pid = None
        self._is_folder = {
            inode: stat.S_ISDIR(os.fstat(descriptor).st_mode)
            for inode, descriptor in self._descriptors.items()
        }
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def image(self, steps):
        """Each path with its bytes, or None for a folder, if just these steps reach the disk."""
        held = dict(self._start)
        for inode, change, _ in steps:
            if change is not None:
                held[inode] = held.get(inode, {}) | change if self._is_folder[inode] else change
        found, waiting = {}, [("", self._top)]
        for prefix, folder in waiting:
            for name, inode in held.get(folder, {}).items():
                if inode is not None and self._is_folder[inode]:
                    found[prefix + name] = None
                    waiting.append((f"{prefix}{name}/", inode))
                elif inode is not None:
                    found[prefix + name] = held.get(inode, b"")
        return found


def split(steps):
    """The numbers of the changes that a later sync has kept, and of the others."""
    synced, kept, unsure = set(), [], []
    for number in reversed(range(len(steps))):
        if steps[number].change is None:
            synced.add(steps[number].inode)
        else:
            (kept if steps[number].inode in synced else unsure).append(number)
    return kept[::-1], unsure[::-1]


def only_synced(steps):
    return [steps[number] for number in split(steps)[0]]


def cuts(steps, chance, random_cuts):
    """The steps that a power cut may keep, in several ways for every moment.

    Between two syncs, steps only join those that are unsure. So the ways to cut just before a sync
    include those of all the moments since the sync before.
    """
    for end in [*(n for n, step in enumerate(steps) if step.change is None), len(steps)]:
        kept, unsure = split(steps[:end])
        names = [n for n in unsure if isinstance(steps[n].change, dict)]
        deletions = [n for n in names if None in steps[n].change.values()]
        choices = [[], names, deletions]
        # A killed process keeps the first steps. Keeping the last is the worst for any order.
        choices += [unsure[:n] for n in range(len(unsure) + 1)]
        choices += [unsure[n:] for n in range(len(unsure))]
        choices += [[n for n in unsure if chance.random() < 0.7] for _ in range(random_cuts)]
        for more in dict.fromkeys(map(tuple, choices)):
            yield [steps[number] for number in sorted([*kept, *more])]


def restore(image, folder):
    os.mkdir(folder)
    for path, data in image.items():
        if data is None:
            os.mkdir(f"{folder}/{path}")
        else:
            with open(f"{folder}/{path}", "wb") as file:
                file.write(data)
