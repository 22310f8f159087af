"""Checking DuckDB's choice of a CSV file's delimiter and header against the file's first lines.

Left to itself, DuckDB passes over lines of data in silence. A choice that is in doubt is refused.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from awkzarr._convert import FileError
from awkzarr._convert.csv_types import NO_VALUE
from awkzarr._convert.flags import flag
from awkzarr._core.errors import quoted
from awkzarr._display.wording import counted

# A number, a date or a time, in any country's spelling.
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZ]*([eE][-+]?\d+| ?[AP]M)?")
_NO_NAMES = {*NO_VALUE} | {
    spell(word)
    for word in ("true", "false", "NaN", "inf", "-inf", "infinity", "-infinity")
    for spell in (str, str.lower, str.upper, str.title)
}


class Line(NamedTuple):
    """One line of the table. With quoted newlines, it spans several lines of the file."""

    #: The number of its first line in the file, from 1.
    number: int
    #: The cells, without the spaces around them.
    cells: list[str]
    #: The line as the file has it.
    text: str

    @property
    def first_value(self) -> str | None:
        """The first cell that is unlikely to be a column's name, such as 1.5 or NA."""
        return next((x for x in self.cells if x and (x in _NO_NAMES or _NUMBER.fullmatch(x))), None)


def check_delimiter(name: str, table: Sequence[Line], delimiter: str) -> None:
    """Raise if another delimiter splits the first line, and most other lines, into equal parts."""
    texts = [re.sub('"[^"]*"', "", line.text) for line in table if any(line.cells)]
    for other in ";\t,|".replace(delimiter, ""):
        counts = [text.count(other) for text in texts]
        if counts[0] and counts.count(counts[0]) > len(counts) / 2:
            likely = delimiter if other in ",|" and delimiter != "," else other
            raise FileError(
                f"{name}: both {quoted(delimiter)} and {quoted(other)} could separate its fields. "
                f"Say which does, as in {flag('--delimiter', likely.replace(chr(9), 'tab'))}."
            )


def header_index(name: str, lines: Sequence[Line], skipped: int, delimiter: str) -> int:
    """Return which line is the header, or raise. DuckDB would pass over `skipped` lines."""
    filled = [i for i, line in enumerate(lines) if any(line.cells)]
    # A spreadsheet pads a title with empty cells, which makes DuckDB take it for the header.
    index = next((i for i in filled if i >= skipped and any(lines[i].cells[1:])), filled[0])
    header, below = lines[index], [line.cells for line in lines[index + 1 :]]
    above = [lines[i] for i in filled if i < index and not lines[i].cells[0].startswith("#")]
    wide = sum(any(line.cells[1:]) for line in above)
    is_over_numbers = any(_NUMBER.fullmatch(cell) for cells in below[:20] for cell in cells)
    is_set_apart = index > 0 and not any(lines[index - 1].cells)
    # Any two of three signs show that the lines above are titles.
    is_evident = is_over_numbers + is_set_apart + (not wide) >= 2 and wide < 2
    unnamed = [i for i, cell in enumerate(header.cells) if i and not cell]
    if above and (header.first_value or not is_evident):
        width = len(above[0].cells)
        odd = next((one for one in lines[index:] if len(one.cells) not in (0, width)), header)
        problem = (
            f"line {odd.number} has {counted(len(odd.cells), 'field')}, but line "
            f"{above[0].number} has {width}. Correct the file."
            if len(odd.cells) != width
            else f"line {above[0].number} may be a title or the header."
        )
        if not above[1:] and len(header.cells) == width + 1:
            problem += (
                " If the first column lacks a name, as R's row names do, put a delimiter before "
                "the header (in R, col.names=NA)."
            )
    elif value := header.first_value:
        problem = f"line {header.number} has {quoted(value)}, and may not be the header."
    elif any(any(cells[i : i + 1]) for i in unnamed for cells in below):
        problem = f"line {header.number} lacks names, and may not be the header."
    else:
        return index
    # Never suggest a line that could be a row under a header that is one name short.
    short = len(above[0].cells) + 1 if len(above) == 1 else 0
    full = (one for one in lines[index:] if all(one.cells) and len(one.cells) not in (0, short))
    likely = next((one for one in full if not (above and one.first_value)), None)
    example = f", as in {flag('--header-line', likely.number)}" if likely else ""
    raise FileError(
        f"{name}: {problem} You can give the header's line{example}; "
        f"{flag('--header-line', 0)} means none. If {quoted(delimiter)} does not separate the "
        f"fields, use {flag('--delimiter')}."
    )


def second_header(header: Line, below: Sequence[Line]) -> tuple[Line, set[int]] | None:
    """Return a line below the header that looks like names or units, and no row; or None.

    The line comes with the columns in which it has a word above numbers.
    """
    filled = [i for i, line in enumerate(below) if any(line.cells)]
    found, is_at_top = None, True
    for i, after in pairwise(filled):
        line, follows_gap = below[i], i > 0 and not any(below[i - 1].cells)
        is_at_top = is_at_top and not line.first_value
        if line.first_value or line.cells == header.cells:
            continue
        rest = [one.cells for one in below[after : after + 20]]
        # Some words among the numbers, such as "<0.1", do not hide a header below an empty line.
        share = 0.5 if follows_gap and after == i + 1 else 1
        columns = {n for n, x in enumerate(line.cells) if x and _are_numbers(rest, n, share)}
        # Amid the rows, one word may be a remark such as "n.d.", but several are names.
        is_named = len({line.cells[n] for n in columns}) > (0 if is_at_top or follows_gap else 1)
        is_below_title = header.cells[0].startswith("#") or (follows_gap and after == i + 1)
        if is_named or (is_below_title and i == filled[0]):
            found = line, columns | (found[1] if found else set())
    return found


def _are_numbers(rows: Sequence[list[str]], column: int, share: float) -> bool:
    """Whether a column has values, and at least a share of them are numbers."""
    cells = [cell for row in rows for cell in row[column : column + 1] if cell not in _NO_NAMES]
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= (share * len(cells) or 1)
