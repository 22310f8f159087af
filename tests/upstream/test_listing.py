"""Private names of dependencies are used only in `*internals` files, and the docs list them."""

import ast
import re
from pathlib import Path

from fsspec.asyn import AsyncFileSystem

import awkzarr
from tests.support.paths import ROOT

SOURCE = Path(awkzarr.__file__).parent
TREES = {path: ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}
INTERNAL = re.compile(r"zarr\.core\.\w+|dask_awkward\.(layers|lib\.\w+)|\w+\._(?!_)\w+")
# Documented names: those of NamedTuple and `sys`, IPython's display protocol, fsspec's coroutines.
PUBLIC = {"_replace", "_asdict", "_fields", "_current_frames", "_repr_mimebundle_"}
PUBLIC |= vars(AsyncFileSystem).keys()


def _defined_here():
    for node in (node for tree in TREES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def _private_names(tree, own):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for name in (f"{module}.{one.name}" if module else one.name for one in node.names):
                if not name.startswith("awkzarr") and (found := INTERNAL.search(name)):
                    yield found[0]
        elif isinstance(node, ast.Attribute) and node.attr not in own:
            yield from re.findall("^_[^_].*", node.attr)


def test_they_are_all_in_files_of_internals_and_in_the_docs():
    own = {*_defined_here(), *PUBLIC}
    found = {(path, name) for path, tree in TREES.items() for name in _private_names(tree, own)}
    assert {path.stem.endswith("internals") for path, _ in found} == {True}, found
    docs = (ROOT / "docs/contributing.md").read_text()
    assert [name for _, name in found if f"`{name}" not in docs] == []
