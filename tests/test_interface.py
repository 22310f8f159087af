"""A program written for a release keeps working: the interface may grow, and never shrink."""

import argparse
import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import awkzarr
import awkzarr.dask
from awkzarr._cli.arguments import parser

PINNED = Path(__file__).with_name("interface.txt")


def _function(name, function):
    """A line for each argument, so that a new keyword only adds a line."""
    yield f"{name}()"
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        if not one.name.startswith("_") and one.name != "self":
            where = place if one.kind is one.POSITIONAL_OR_KEYWORD else one.kind.description
            default = "" if one.default is one.empty else f"={one.default!r}"
            yield f"{name}({one.name}{default}) {where}"


def _class(name, kind):
    # A private base class only lets a long class be kept in several files.
    private = [base for base in kind.__bases__ if base.__name__ == "Displays"]
    bases = [base.__name__ for base in kind.__bases__ if base not in private]
    yield f"class {name}({', '.join(bases) or 'object'})"
    fields = (
        [one.name for one in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    members = {key: value for one in (*private, kind) for key, value in vars(one).items()}
    for member in sorted({*members, *fields}):
        if inspect.isfunction(value := members.get(member)) and not member.startswith("_"):
            yield from _function(f"{name}.{member}", value)
        elif not member.startswith("_"):
            yield f"{name}.{member}"


def _commands():
    (commands,) = (one for one in parser()._actions if isinstance(one, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for action in command._actions:
            for flag in action.option_strings or [action.metavar]:
                yield " ".join(["awkzarr", name, flag, *(action.choices or ())])


def interface():
    for module in (awkzarr, awkzarr.dask):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            yield from (_class if inspect.isclass(value) else _function)(name, value)
    yield from _function("awkzarr.Writer", awkzarr.Writer)
    for returned in (
        awkzarr.Description,
        awkzarr.ColumnSummary,
        awkzarr.LengthSummary,
        awkzarr.Head,
    ):
        yield from list(_class(returned.__name__, returned))[1:]
    yield from _commands()


def test_the_interface_is_the_pinned_one():
    pinned, now = set(PINNED.read_text().splitlines()), set(interface())
    assert not pinned - now, "released names, arguments and defaults must stay"
    assert not now - pinned, f"add what is new to {PINNED.name}"


def test_importing_loads_no_extra():
    extras = {"anywidget", "dask", "matplotlib", "pyarrow", "s3fs", "uproot"}
    extras |= {"pandas", "torch", "xarray"}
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
