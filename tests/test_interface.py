"""A program written for a release keeps working: the interface may grow, and never shrink."""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

import awkzarr
import awkzarr.dask
from awkzarr._cli.arguments import parser
from tests.support import pinning
from tests.support.paths import ROOT

PINNED = Path(__file__).with_name("interface.txt")


def _commands():
    (commands,) = (one for one in parser()._actions if isinstance(one, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for action in command._actions:
            for flag in action.option_strings or [action.metavar]:
                yield " ".join(["awkzarr", name, flag, *(action.choices or ())])


def interface():
    for module in (awkzarr, awkzarr.dask):
        yield from pinning.of_module(module)
    yield from pinning.of_function("awkzarr.Writer", awkzarr.Writer)
    for returned in (
        awkzarr.Description,
        awkzarr.ColumnSummary,
        awkzarr.LengthSummary,
        awkzarr.Head,
    ):
        yield from list(pinning.of_class(returned.__name__, returned))[1:]
    yield from pinning.of_class("awkzarr.Explorer", awkzarr.Explorer)
    yield from _commands()


def test_the_interface_is_the_pinned_one():
    pinning.assert_pinned(interface(), PINNED)


def test_importing_loads_no_extra():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [rule] = (one for one in linter["contracts"] if one.get("source_modules") == ["awkzarr._core"])
    extras = set(rule["forbidden_modules"])
    assert {"aiohttp", "obstore", "pandas", "pyarrow"} < extras
    code = (
        "import sys, awkward, zarr; before = set(sys.modules); import awkzarr; "
        "print(*sys.modules.keys() - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "awkzarr" in loaded
    assert not extras & set(loaded)


def test_the_widgets_class_is_exported_on_use(store):
    assert isinstance(awkzarr.to_zarr([1], store).explore(), awkzarr.Explorer)
    assert not hasattr(awkzarr, "Implorer")
