"""The type of a CSV column: the first of some candidates that holds all its values unchanged.

Arrow's casts parse the text. The patterns here rule out what a cast would change, such as `007`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from awkzarr._adapters.arrow_types import arrow, is_text
from awkzarr._convert import UsageError
from awkzarr._convert.csv_times import LOCAL_DATE, format_like, has_date
from awkzarr._convert.flags import flag
from awkzarr._core.errors import quoted, require

# Arrow's arrays and types. pyarrow is imported on use.
Cells = Any
ArrowType = Any

#: What stands for None in any column but one of text, where "NA" may be Namibia.
NO_VALUE = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaT", "\\N")
# Numbers that are codes: 007, 0x1F, and a telephone's +4930123456.
_CODE = r"^[-+]?0[0-9xX]|^\+[0-9]{7,}$"
# A number that has either three decimals or a separator of thousands.
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_NUMBER = r"^[-+]?([0-9]{1,3}([.,\pZ'][0-9]{3})+|[0-9]+)([.,][0-9]+)?([eE][-+]?[0-9]+)?$"
# Text without other letters than those of numbers and times.
_NO_WORDS = (
    r"(?i)^(\PL|\d[etz]|[ap]m|utc|gmt|(mon|tue|wed|thu|fri|sat|sun)\pL*"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*)+$"
)
_MORE_THAN_17_DIGITS = r"[1-9](\.?[0-9]){16,}\.?[1-9]"


def compute() -> Any:
    return require("pyarrow.compute", "convert", "CSV")


def _matching(cells: Cells, pattern: str) -> Cells:
    # Compiling a pattern takes longer than matching it with a thousand cells.
    return cells.filter(compute().match_substring_regex(cells, pattern)) if len(cells) else cells


def _possible_codes(cells: Cells) -> Cells:
    """Return the cells whose first bytes allow a match of `_CODE`, far quicker than the pattern."""
    _, offsets, data = cells.buffers()
    if not (data and data.size):
        return cells
    text = np.frombuffer(data, np.uint8)
    starts = np.frombuffer(offsets, np.int32, len(cells), 4 * cells.offset)
    starts = starts + (text.take(starts, mode="clip") == ord("-"))
    first, second = text.take(starts, mode="clip"), text.take(starts + 1, mode="clip")
    return cells.filter((first == ord("+")) | ((first == ord("0")) & (second != ord("."))))


class DecimalMark(NamedTuple):
    """How one column of a file writes numbers."""

    #: "." or ",". With None it is either, and a number such as 1,500 cannot be read.
    mark: str | None = "."
    #: Whether the user gave the mark. Only then may the other mark separate thousands.
    is_stated: bool = False
    #: Whether numbers such as 1.500 are refused, though the mark is taken to be a point.
    is_in_doubt: bool = False

    @classmethod
    def evident_in(cls, columns: Sequence[Cells], delimiter: str) -> list["DecimalMark"]:
        """Return the mark of each column of a file.

        Commas count as decimal marks only between semicolons, as some countries' spreadsheets
        write them. In other files, "1,2" may be a list. No column settles the mark of another,
        since 24.12 may be a day.
        """
        if delimiter != ";":
            is_in_doubt = _marks_in(arrow().concat_arrays(columns), ",") == ","
            return [cls(".", is_in_doubt=is_in_doubt and not _marks_in(x, ".")) for x in columns]
        found = (_marks_in(cells, ".,") for cells in columns)
        return [cls(marks if len(marks) == 1 else None) for marks in found]

    def with_points(self, cells: Cells) -> Cells:
        """Return numbers as Arrow reads them, or raise `ValueError`."""
        pc, other = compute(), "," if self.mark == "." else "."
        if self.is_stated:
            between = rf"[{other}\pZ']"
            pattern = rf"^[-+]?[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+([{self.mark}][0-9]*)?$"
            is_grouped = pc.match_substring_regex(cells, pattern)
            cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, between, ""), cells)
        if (self.is_in_doubt or not self.mark) and len(_matching(cells, _AMBIGUOUS)):
            raise ValueError
        if self.mark == ".":
            return cells
        if self.mark and len(_matching(cells, r"\.")):
            raise ValueError
        return pc.replace_substring(cells, ",", ".")


def _marks_in(cells: Cells, marks: str) -> str:
    """Return those of some marks that are surely the decimal mark of a cell."""
    found = ""
    for mark in marks:
        other = ".,".replace(mark, "")
        numbers = _matching(cells, rf"^ ?[-+]?[0-9]+([{other}][0-9]{{3}})*[{mark}][0-9]+$")
        found += mark * (len(_matching(_cleaned(numbers), _AMBIGUOUS)) < len(numbers))
    return found


def _times() -> list[ArrowType]:
    pa = arrow()
    times = (pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns"))
    return [pa.date32(), *times]


def _stated_types(name: str) -> list[ArrowType]:
    """Return the candidates for a TYPE of `--types`."""
    pa = arrow()
    known = {
        "text": [pa.string()],
        "int": [pa.int64(), pa.uint64()],
        "float": [pa.float64()],
        "bool": [pa.bool_()],
        "time": _times(),
        "time-of-day": [pa.time64("us"), pa.time64("ns")],
    }
    if "%" in name:
        return known["time" if has_date(name) else "time-of-day"]
    with suppress(ValueError, KeyError):
        if found := re.fullmatch(r"decimal\((\d{1,2}), ?(\d{1,2})\)", name):
            decimal = pa.decimal128 if int(found[1]) <= 38 else pa.decimal256
            return [decimal(int(found[1]), int(found[2]))]
        if re.fullmatch(r"u?int\d+|float(32|64)", name):
            return [pa.type_for_alias(name)]
        return known[name]
    raise UsageError(
        f"{flag('--types')}: {quoted(name)} is not a type. Use {', '.join(known)}, decimal(9,2), a "
        "dtype such as float32, or a format such as %d/%m/%Y."
    )


class ColumnType:
    """The types that hold all the cells seen so far of the CSV columns of one name."""

    def __init__(
        self,
        stated: str | None,
        stored: ArrowType | None,
        *,
        is_key: bool,
        may_round: bool,
        evolve: bool,
    ) -> None:
        """`stated` is the user's TYPE. `stored` is the column's type in the output or other inputs.

        With `may_round`, numbers are rounded for a stored float32, and do not widen the column.
        A key gets floats only from `stated` or `stored`: 1.1 and 1.10 may be two keys.
        """
        pa = arrow()
        numbers = [pa.int64(), pa.uint64(), *[pa.float64()] * (not is_key)]
        self.stated, self.stored, self._may_round = stated, stored, may_round or bool(stated)
        if stated is not None:
            self.candidates = _stated_types(stated)
        elif stored is None:
            self.candidates = [pa.bool_(), *numbers, *_times(), pa.string()]
        else:
            wider = []
            if pa.types.is_integer(stored) or pa.types.is_floating(stored):
                wider = numbers if pa.types.is_integer(stored) else [pa.float64()]
            elif pa.types.is_timestamp(stored):
                wider = [pa.timestamp(unit, stored.tz) for unit in ("us", "ns")]
            self.candidates = [stored, *wider, *[pa.string()] * evolve]
        self._is_known = stated is not None or stored is not None
        self.has_values = False
        #: A cell such as "NA", while the column has no value.
        self.word: str | None = None
        # The first cell that is no number, in the batch that made the column text.
        self._odd: tuple[str, DecimalMark] | None = None
        # Whether any cell is null; and whether any is, unless the column is text.
        self._has_nulls = self._has_gaps = False

    def add(self, cells: Cells, mark: DecimalMark) -> str | None:
        """Rule out the types that do not hold some cells. Return a cell that leaves no type."""
        self._has_nulls |= bool(cells.null_count)
        if self.has_values and is_text(self.candidates[0]):
            return None
        values = _cleaned(cells).drop_null()
        self._has_gaps |= len(values) < len(cells)
        self.has_values |= bool(len(values))
        if not self.has_values and len(words := _matching(cells, r"\pL")):
            self.word = words[0].as_py().strip()
        fitting = [kind for kind in self.candidates if self._holds(values, kind, mark)]
        if not fitting:
            return self._first_misfit(values, self.candidates, mark)
        self.candidates, floats = fitting, arrow().float64()
        if is_text(fitting[0]) and not (self._is_known or self._holds(values, floats, mark)):
            self._odd = self._first_misfit(values, [floats], mark), mark
        return None

    def _first_misfit(self, values: Cells, kinds: Sequence[ArrowType], mark: DecimalMark) -> str:
        size = 1
        while len(values) > 1:
            is_later = any(self._holds(values[:size], kind, mark) for kind in kinds)
            values = values[size:] if is_later else values[:size]
            size = len(values) // 2
        cell: str = values[0].as_py()
        return cell

    def _holds(self, values: Cells, kind: ArrowType, mark: DecimalMark) -> bool:
        try:
            # Arrow is slow to refuse many values, so try a few first.
            for some in (values[:16], values):
                self._cast(some, kind, mark)
        except ValueError:
            return False
        return True

    def field(self, name: str) -> Any:
        """Return the column's Arrow field. A column without any value has the type null."""
        pa, kind = arrow(), self.candidates[0]
        if not (self.has_values or self._is_known):
            kind = pa.string() if self.word else pa.null()
        nullable = self._has_nulls if is_text(kind) else self._has_gaps
        return pa.field(name, kind, nullable or kind == pa.null())

    def parse(self, cells: Cells, field: Any, mark: DecimalMark) -> Cells:
        """Return cells in the type of `field`, or raise `ValueError`."""
        try:
            self._cast(cells[:16], field.type, mark)
            values = self._cast(cells, field.type, mark)
        except ValueError:
            values = self._cast(_cleaned(cells), field.type, mark)
        if values.null_count and not field.nullable:
            raise ValueError
        return values

    def _cast(self, cells: Cells, kind: ArrowType, mark: DecimalMark) -> Cells:
        """Return cells in some type, or raise `ValueError` if that would change any value."""
        pa, pc = arrow(), compute()
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        if pa.types.is_null(kind):
            raise ValueError
        if pa.types.is_boolean(kind) and not self._is_known and len(_matching(cells, "^[01]")):
            raise ValueError
        if pa.types.is_time(kind):
            cells = pc.replace_substring_regex(cells, "^([0-9]:)", r"0\1")
            times = pc.binary_join_element_wise("1970-01-01", cells, " ")
            return times.cast(pa.timestamp(kind.unit)).cast(kind)
        if pa.types.is_date(kind):
            return cells.cast(pa.date32()).cast(kind)
        is_integer, is_float = pa.types.is_integer(kind), pa.types.is_floating(kind)
        if not (is_integer or is_float or pa.types.is_decimal(kind)):
            return cells.cast(kind)
        cells = mark.with_points(cells)
        if len(_matching(_possible_codes(cells), "^0[xX]" if self.stated else _CODE)):
            raise ValueError
        if is_float:
            return self._floats(cells, kind)
        with suppress(ValueError):
            cells[:16].cast(kind)
            return cells.cast(kind)
        # pandas writes 3.0 in a column of integers that has a gap.
        extras = r"^\+|\.0*$" if self._is_known and is_integer else r"^\+"
        return pc.replace_substring_regex(cells, extras, "").cast(kind)

    def _floats(self, cells: Cells, kind: ArrowType) -> Cells:
        pa, pc = arrow(), compute()
        values = cells.cast(pa.float64())
        # Refuse an integer that float64 may round, and a number that became infinite or 0.
        large = cells.filter(pc.greater_equal(pc.abs(values), 2.0**53))
        zeros = cells.filter(pc.equal(values, 0.0))
        if (
            (not self.stated and len(_matching(large, r"^[-+]?[0-9.]+$")))
            or len(_matching(cells.filter(pc.is_inf(values)), "[0-9]"))
            or len(_matching(zeros, "^[^eE]*[1-9]"))
        ):
            raise ValueError
        narrow = values.cast(kind)
        if kind != values.type:
            # A float32 holds 0.1 if that is how the float32 is written.
            wide, written = narrow.cast(values.type), narrow.cast(pa.string()).cast(values.type)
            changed = pc.and_(pc.not_equal(wide, values), pc.not_equal(written, values))
            is_lost = pc.is_inf(wide) if self._may_round else pc.is_finite(values)
            if pc.any(pc.and_(changed, is_lost)).as_py():
                raise ValueError
        return narrow

    def why_text(self, name: str, cells: Cells) -> str | None:
        """Return why cells that look like numbers or dates stay text, with the way out; or None."""
        values = _cleaned(cells[:1000]).drop_null()
        if _mostly(values, LOCAL_DATE):
            cell = _matching(values, LOCAL_DATE)[0].as_py()
            example = flag("--types", {name: format_like(cell)})
            return (
                f"{quoted(cell)} is not ISO 8601. Give its format, such as {example} if the day "
                "comes first"
            )
        if _mostly(values, r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}([ T]|$)"):
            return (
                "its values are not all ISO 8601 times, with a zone or else without. Give their "
                f"format, or find the line at fault with {flag('--types', {name: 'time'})}"
            )
        if self._odd is None or not _mostly(values, _NUMBER):
            return None
        cell, mark = self._odd
        odd, shown = arrow().array([cell]), quoted(cell[:60])
        if _mostly(odd, f"{_CODE}|^[-+]?[0-9]{{16}}"):
            return None
        if not mark.is_stated and _mostly(odd, _NUMBER) and _mostly(odd, r"^[^eE]*[.,\pZ']"):
            marks = f"{flag('--decimal', '.')} or {flag('--decimal', ',')}"
            return f"{shown} is ambiguous. Give the decimal mark: {marks}"
        stated = f" with {flag('--decimal', mark.mark)}" if mark.is_stated else ""
        return f"{shown} is no number{stated}. {flag('--types', {name: 'float'})} names its line"


def _mostly(values: Cells, pattern: str) -> bool:
    return len(_matching(values, pattern)) > len(values) / 2


def sorts_wrongly(cells: Cells) -> str | None:
    """Return one of some cells if most look like numbers or times, which text puts out of order."""
    values = _cleaned(cells).drop_null()
    found = _matching(_matching(values, "[0-9]"), _NO_WORDS)
    return found[0].as_py() if len(found) > len(values) / 2 else None


def _cleaned(cells: Cells) -> Cells:
    """Return cells without the spaces around them, with plain minus signs, and null for None."""
    pa, pc = arrow(), compute()
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(cells, pa.array(NO_VALUE)), pa.scalar(None, cells.type), cells)


def overlong(cells: Cells) -> str | None:
    """Return a number that has more digits than float64 keeps, or None."""
    pc = compute()
    lengths = pc.binary_length(pc.replace_substring(pc.ascii_ltrim(cells, "+-0."), ".", ""))
    found = _matching(cells.filter(pc.greater(lengths, 17)), _MORE_THAN_17_DIGITS)
    return found[0].as_py() if len(found) else None
