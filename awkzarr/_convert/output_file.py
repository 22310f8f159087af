"""What writers of files share: a file appears whole or not at all, and no value changes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import awkward as ak
import numpy as np

from awkzarr._convert.errors import FileError
from awkzarr._core.errors import column_name, printable
from awkzarr._core.storage import local


def check_free(path: Path, *, overwrite: bool) -> None:
    """Raise unless a file may be written at `path`."""
    name = printable(str(path))
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{name}: it exists and is not a file, so it cannot be replaced.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{name}: it exists. Use --overwrite to replace it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{name}: the folder to put it in does not exist.")


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A temporary file that takes the name `path` if the block ends without an error."""
    check_free(path, overwrite=overwrite)
    with local.new_file(os.path.abspath(path), replace=overwrite, durable=True) as temporary:
        try:
            file = open(temporary, "x+b")  # noqa: SIM115
        except OSError as error:
            # The user knows nothing of the temporary name.
            raise OSError(error.errno, error.strerror, str(path)) from None
        with file:
            yield file


def normalized(layout: ak.contents.Content) -> ak.contents.Content:
    """The same values, packed, with every option as an index and no categoricals.

    No value stays hidden under a mask or unused, so a check of the buffers sees only what is
    written. A NaT under a None, for one, is then no reason to refuse a column.
    """
    if layout.parameter("__array__") == "categorical":
        layout = layout.with_parameter("__array__", None)
    if layout.is_option:
        present = layout.mask_as_bool(valid_when=True)
        index = ak.index.Index64(np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1))
        content = normalized(layout.project())
        return ak.contents.IndexedOptionArray(index, content, parameters=layout.parameters)
    return with_children(layout.to_packed(recursive=False), normalized)


def with_children(
    layout: ak.contents.Content, change: Callable[[ak.contents.Content], ak.contents.Content]
) -> ak.contents.Content:
    """A layout with `change` applied to each layout directly below it."""
    if layout.is_record or layout.is_union:
        return layout.copy(contents=[change(content) for content in layout.contents])
    if layout.is_numpy or layout.is_unknown:
        return layout
    return layout.copy(content=change(layout.content))


def walk(
    layout: ak.contents.Content, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], ak.contents.Content]]:
    """A layout and all those below it, each with the field names that lead to it."""
    yield path, layout
    if layout.is_record:
        for field, content in zip(layout.fields, layout.contents, strict=True):
            yield from walk(content, (*path, field))
    elif layout.is_union:
        for content in layout.contents:
            yield from walk(content, path)
    elif not (layout.is_numpy or layout.is_unknown):
        yield from walk(layout.content, path)


def refusal(file: Path, format_name: str, what: str, path: tuple[str, ...]) -> FileError:
    """The error for data that a format would change."""
    advice = "Choose columns that leave it out, or keep" if path else "Keep"
    return FileError(
        f"{printable(str(file))}: {format_name} cannot hold {what}, as at {column_name(path)}. "
        f"{advice} the data in Zarr."
    )


def check_utf8(layout: ak.contents.Content, file: Path, format_name: str) -> None:
    """Raise for the first column whose strings are not UTF-8.

    It is slow, so writers call it only to name the column once their encoder has failed.
    """
    for path, inner in walk(layout):
        if inner.parameter("__array__") == "string":
            try:
                # Awkward turns each byte that it cannot decode into a lone surrogate.
                "".join(inner.to_list()).encode()
            except UnicodeEncodeError:
                raise refusal(file, format_name, "text that is not UTF-8", path) from None
