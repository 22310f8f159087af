"""Writing CSV and TSV, so that every value reads back as it was and none runs as a formula."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import awkward as ak
import numpy as np

from awkzarr._adapters import arrow_out
from awkzarr._adapters.arrow_types import arrow, is_text
from awkzarr._convert import FileError
from awkzarr._convert.csv_types import ArrowType, Cells, compute
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import in_threads
from awkzarr._convert.output_file import OutputFile, code_in, new_text_file, refusal, types_differ
from awkzarr._core.errors import listed, printable, quoted
from awkzarr._core.layout.traversal import walk_paths

# What a spreadsheet may run, with the full-width signs that East Asian versions accept.
_FORMULA = r"^(\s*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r])"
_NUMBER = r"^[-+][0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"
# Any common delimiter gets quotes, lest a reader take it for the file's. "" is the empty text.
_NEEDS_QUOTES = r'[",;|\t\r\n]|^$|^[\s\x{FEFF}]'
_SLICE_CELLS = 2**17


def write_csv(batches: Iterable[ak.Array], output: OutputFile, *, delimiter: str) -> None:
    """Write a header, and a line for each row."""
    pa, path = arrow(), output.path
    names: list[str] = []
    guarded: set[str] = set()

    def text_cells(cells: Cells, name: str) -> Cells:
        if output.formula_guard and (safe := _without_formulas(cells)) is not None:
            cells = safe
            guarded.add(name)
        return _with_quotes(cells)

    def lines(table: Cells) -> memoryview:
        columns = {name: _plain(table[name]) for name in names}
        cells = [
            text_cells(one, name) if is_text(one.type) else _spelled(one, name, path)
            for name, one in columns.items()
        ]
        # A row of Nones gets a "", which keeps it from being an empty line. In a column that is not
        # text, "" reads as None.
        if all(one.null_count for one in cells):
            is_empty = reduce(compute().and_, (one.is_null() for one in cells))
            if others := [i for i, one in enumerate(columns.values()) if not is_text(one.type)]:
                cells[others[0]] = compute().if_else(is_empty, '""', cells[others[0]])
            elif is_empty.true_count:
                raise FileError(
                    f"{printable(str(path))}: CSV cannot hold a row that is None in every column, "
                    f"if all columns are text. Leave out such rows with {flag('--where')}, or "
                    "write another column too."
                )
        return _lines(cells, delimiter)

    with new_text_file(output) as (out, notes):
        for batch in batches:
            table = _table(batch, path)
            if not names:
                names = table.schema.names
                out.write(_lines([text_cells(pa.array([name]), name) for name in names], delimiter))
            if odd := set(names) ^ set(table.schema.names):
                raise types_differ(path, "CSV", (min(odd),), "only some have it")
            step = _SLICE_CELLS // len(names) + 1
            slices = [table[start : start + step] for start in range(0, len(table), step)]
            out.writelines(in_threads(lines, slices, parallel=len(slices) > 1))
        if guarded:
            notes.add(
                f"text in {listed(sorted(guarded), 8)} that a spreadsheet would run as a formula "
                f"now starts with an apostrophe. {flag('--no-formula-guard')} turns that off"
            )


def _table(batch: ak.Array, file: Path) -> Cells:
    """Return rows as an Arrow batch, or raise for a column that has no single value in a cell."""
    pa = arrow()
    for inner, path, _ in walk_paths(batch.layout):
        if code := code_in(inner.parameters):
            raise refusal(file, "CSV", code, path)
    try:
        table = arrow_out.to_batch(ak.Array(batch.layout), "values", portable=False)
    except ValueError as error:
        reason = str(error).replace("Arrow cannot", "CSV cannot")
        raise FileError(f"{printable(str(file))}: {reason}") from None
    if not table.num_columns:
        raise refusal(file, "CSV", "rows without columns", ())
    for name, column in zip(table.schema.names, table.columns, strict=True):
        kind = _plain(column[:0]).type
        if pa.types.is_nested(kind):
            advice = f"Leave it out with {flag('--columns')}, or write Parquet or JSON Lines."
            if lists := _path_to_list(name, kind):
                advice += (
                    f" For a line for each item, use {printable(flag('--explode', lists))}, or "
                    "the list's whole path if it is inside an exploded list."
                )
            raise FileError(
                f"{printable(str(file))}: CSV cannot hold the nested column {quoted(name)}. "
                + advice
            )
        if pa.types.is_duration(kind) or "binary" in str(kind):
            what = "durations" if pa.types.is_duration(kind) else "bytes"
            raise refusal(file, "CSV", what, (name,))
    return table


def _path_to_list(name: str, kind: ArrowType) -> str | None:
    """Return the path of a nested column if it has lists, or else of its first field with lists."""
    pa = arrow()
    if not pa.types.is_struct(kind):
        return name if pa.types.is_nested(kind) and not pa.types.is_union(kind) else None
    paths = (_path_to_list(f"{name}.{field.name}", field.type) for field in kind)
    return next(filter(None, paths), None)


def _plain(column: Cells) -> Cells:
    """Return a column without its extension type or dictionary."""
    pa = arrow()
    column = getattr(column, "storage", column)
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if is_text(column.type) else column


def _spelled(column: Cells, name: str, file: Path) -> Cells:
    """Return numbers or times as the shortest text that reads back as the same value and kind."""
    pa, pc, kind = arrow(), compute(), column.type
    is_zoned = bool(getattr(kind, "tz", None))
    if is_zoned or kind == pa.float16():
        column = column.cast(pa.timestamp(kind.unit) if is_zoned else pa.float32())
    text = column.cast(pa.string())
    if pa.types.is_temporal(kind) and pc.any(pc.starts_with(text, "<")).as_py():
        raise refusal(file, "CSV", "a time so far from 1970", (name,))
    if pa.types.is_floating(kind):
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        if pc.any(is_whole).as_py():
            return pc.binary_join_element_wise(text, pc.if_else(is_whole, ".0", ""), "")
    return pc.binary_join_element_wise(text, "Z", "") if is_zoned else text


def _without_formulas(cells: Cells) -> Cells | None:
    """Return text with an apostrophe before each formula; None if there is no formula."""
    pc = compute()
    is_formula = pc.match_substring_regex(cells, _FORMULA)
    if pc.any(is_formula).as_py():
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER))
    if not pc.any(is_formula).as_py():
        return None
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _with_quotes(cells: Cells) -> Cells:
    pc = compute()
    needs_quotes = pc.match_substring_regex(cells, _NEEDS_QUOTES)
    if not pc.any(needs_quotes).as_py():
        return cells
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, in_quotes, cells)


def _lines(columns: list[Cells], delimiter: str) -> memoryview:
    """Return columns of finished cells as lines. Arrow's own writer would quote all text."""
    join = compute().binary_join_element_wise
    last = join(columns[-1], "\n", "", null_handling="replace")
    lines = join(*columns[:-1], last, delimiter, null_handling="replace")
    _, offsets, data = lines.buffers()
    return memoryview(data)[: np.frombuffer(offsets, np.int32)[len(lines)]]
