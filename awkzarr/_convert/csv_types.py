"""The type of a CSV column: the first of some candidates that holds all its values unchanged.

Arrow's casts parse the text. The patterns here rule out what a cast would change, such as `007`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from awkzarr._adapters.arrow_types import arrow, is_text
from awkzarr._convert import UsageError
from awkzarr._convert.flags import flag
from awkzarr._core.errors import quoted, require

# Arrow's arrays and types. pyarrow is imported on use.
Cells = Any
ArrowType = Any

#: What stands for None in any column but one of text, where "NA" may be Namibia.
_NO_VALUE = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaT", "\\N")
# Numbers that are codes: 007, 0x1F, and a telephone's +4930123456.
_CODE = r"^[-+]?0[0-9xX]|^\+[0-9]{7,}$"
# A number that has either three decimals or a separator of thousands.
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_MORE_THAN_17_DIGITS = r"[1-9](\.?[0-9]){16,}\.?[1-9]"


def compute() -> Any:
    return require("pyarrow.compute", "convert", "CSV")


def _matching(cells: Cells, pattern: str) -> Cells:
    return cells.filter(compute().match_substring_regex(cells, pattern))


class DecimalMark(NamedTuple):
    """How one file writes numbers."""

    #: "." or ",". With None it is either, and a number such as 1,500 cannot be read.
    mark: str | None = "."
    #: Whether the user gave the mark. Only then may the other mark separate thousands.
    is_stated: bool = False
    #: Whether numbers such as 1.500 are refused, though the mark is taken to be a point.
    is_in_doubt: bool = False

    @classmethod
    def evident_in(cls, columns: Sequence[Cells], delimiter: str) -> "DecimalMark":
        """Return the mark of a file with some cells.

        Commas count as decimal marks only between semicolons, as some countries' spreadsheets
        write them. In other files, "1,2" may be a list.
        """
        cells, marks = arrow().concat_arrays(columns), set()
        for mark, other in (".,", ",."):
            numbers = _matching(cells, rf"^ ?[-+]?[0-9]+([{other}][0-9]{{3}})*[{mark}][0-9]+$")
            if len(_matching(_cleaned(numbers), _AMBIGUOUS)) < len(numbers):
                marks.add(mark)
        if delimiter != ";":
            return cls(".", is_in_doubt=marks == {","})
        return cls(marks.pop() if len(marks) == 1 else None)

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
    with suppress(ValueError, KeyError):
        if found := re.fullmatch(r"decimal\((\d{1,2}), ?(\d{1,2})\)", name):
            decimal = pa.decimal128 if int(found[1]) <= 38 else pa.decimal256
            return [decimal(int(found[1]), int(found[2]))]
        if re.fullmatch(r"u?int\d+|float(32|64)", name):
            return [pa.type_for_alias(name)]
        return known["time" if "%" in name else name]
    raise UsageError(
        f"{flag('--types')}: {quoted(name)} is not a type. Use {', '.join(known)}, decimal(9,2), a "
        "dtype such as float32, or a format such as %d/%m/%Y."
    )


class ColumnType:
    """The types that hold all the cells seen so far of the CSV columns of one name."""

    def __init__(
        self, stated: str | None, stored: ArrowType | None, *, may_round: bool, evolve: bool
    ) -> None:
        """`stated` is the user's TYPE. `stored` is the column's type in the output or other inputs.

        With `may_round`, numbers are rounded for a stored float32, and do not widen the column.
        """
        pa = arrow()
        numbers = [pa.int64(), pa.uint64(), pa.float64()]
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
        self.has_values = self._has_words = False
        # Whether any cell is null; and whether any is, unless the column is text.
        self._has_nulls = self._has_gaps = False
        self._seen: list[tuple[Cells, DecimalMark]] = []

    def add(self, cells: Cells, mark: DecimalMark) -> str | None:
        """Rule out the types that do not hold some cells. Return a cell that leaves no type."""
        self._has_nulls |= bool(cells.null_count)
        if self.has_values and is_text(self.candidates[0]):
            return None
        values = _cleaned(cells).drop_null()
        self._has_gaps |= len(values) < len(cells)
        self._has_words |= bool(compute().max(compute().binary_length(cells)).as_py())
        self.has_values |= bool(len(values))
        fitting = [kind for kind in self.candidates if self._holds(values, kind, mark)]
        if not fitting:
            while len(values) > 1:
                half = values[: len(values) // 2]
                is_later = any(self._holds(half, kind, mark) for kind in self.candidates)
                values = values[len(half) :] if is_later else half
            cell: str = values[0].as_py()
            return cell
        self.candidates = fitting
        return None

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
            kind = pa.string() if self._has_words else pa.null()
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
            times = pc.binary_join_element_wise("1970-01-01", cells, " ")
            return times.cast(pa.timestamp(kind.unit)).cast(kind)
        if pa.types.is_date(kind):
            return cells.cast(pa.date32()).cast(kind)
        is_integer, is_float = pa.types.is_integer(kind), pa.types.is_floating(kind)
        if not (is_integer or is_float or pa.types.is_decimal(kind)):
            return cells.cast(kind)
        cells = mark.with_points(cells)
        takes_zeros = self.stated or (self._is_known and not pa.types.is_integer(self.stored))
        if len(_matching(cells, "^0[xX]" if takes_zeros else _CODE)):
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


def _cleaned(cells: Cells) -> Cells:
    """Return cells without the spaces around them, with plain minus signs, and null for None."""
    pa, pc = arrow(), compute()
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(cells, pa.array(_NO_VALUE)), pa.scalar(None, cells.type), cells)


def overlong(cells: Cells) -> str | None:
    """Return a number that has more digits than float64 keeps, or None."""
    pc = compute()
    found = _matching(cells.filter(pc.greater(pc.binary_length(cells), 17)), _MORE_THAN_17_DIGITS)
    return found[0].as_py() if len(found) else None


def why_text(name: str, cells: Cells) -> str | None:
    """Return why cells that look like numbers or dates stay text, with the way out; or None."""
    values = _cleaned(cells[:1000]).drop_null()

    if not len(values) and len(words := _matching(cells, "[A-Z]")):
        example = flag("--types", {name: "float"})
        return f"if {quoted(words[0].as_py())} means None there, give its type, as in {example}"

    def mostly(pattern: str) -> bool:
        return len(_matching(values, pattern)) > len(values) / 2

    if mostly(r"^([0-9]{1,2}[-/. ]\w{1,3}[-/. ][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2})( |$)"):
        example = flag("--types", {name: "%d/%m/%Y"})
        return f"{quoted(values[0].as_py())} is not ISO 8601. Give its format, as in {example}"
    if mostly(r"^[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}([ T]|$)"):
        return (
            "its values are not all ISO 8601 times, with a zone or else without. Give their "
            f"format, or find the line at fault with {flag('--types', {name: 'time'})}"
        )
    number = r"^[-+]?([0-9]{1,3}([.,\pZ'][0-9]{3})+|[0-9]+)([.,][0-9]+)?([eE][-+]?[0-9]+)?$"
    if not mostly(number):
        return None
    marked = _matching(values, rf"[,\pZ']|{_AMBIGUOUS}")
    if len(marked) and len(_matching(values, number)) == len(values):
        marks = f"{flag('--decimal', '.')} or {flag('--decimal', ',')}"
        return f"{quoted(marked[0].as_py())} is ambiguous. Give the decimal mark: {marks}"
    if len(_matching(values, f"{_CODE}|^[-+]?[0-9]{{16}}")):
        return None
    return f"some values are no numbers. {flag('--types', {name: 'float'})} names the first"
