"""The command `awkzarr`, run in this process."""

import os
from typing import NamedTuple

from awkzarr._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `awkzarr` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *args):
        status = main([os.fspath(arg) for arg in args])
        return Result(status, *self._capsys.readouterr())

    def __call__(self, *args):
        """What a run that must succeed, without a warning, prints."""
        result = self.run(*args)
        assert (result.status, result.err) == (0, "")
        return result.out

    def fails(self, *args, status=1):
        """The one line that a run that must fail prints."""
        result = self.run(*args)
        assert (result.status, result.out) == (status, "")
        [line] = result.err.splitlines()
        assert line.startswith("awkzarr: ")
        assert line.isprintable()
        return line
