"""Reading the cells of a CSV file as text.

DuckDB finds the delimiter and the header, and reads the cells. Left to itself it passes over lines
of data in silence, so its choice is checked against the file's first lines. Those are read with the
`csv` module, as is a file with a fault: DuckDB counts records, and users need the line's number.
"""

import csv
import glob
import os
import re
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from awkzarr._convert import FileError
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import CsvOptions, Leftover, open_text
from awkzarr._core.errors import printable, quoted, require
from awkzarr._core.format.json_values import is_unicode
from awkzarr._display.wording import counted

if TYPE_CHECKING:
    import pyarrow

_MAX_LINE_BYTES = 8 * 2**20
_FIRST_LINES = 200
# A number, a date or a time, in any country's spelling.
_VALUE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZ]*([eE][-+]?\d+)?")
_SNIFF = (
    "SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv($path, compression=$compression, "
    "comment='', all_varchar=true, sample_size=2048, "
    f"max_line_size={_MAX_LINE_BYTES}, buffer_size={_MAX_LINE_BYTES}"
)
_QUOTES = """, quote='"', escape='"'"""
# With these options the sniffer finds the delimiter of a file that has a bad line.
_LENIENT = ", strict_mode=false, ignore_errors=true, null_padding=true"


def connect() -> Any:
    """Return a DuckDB database in memory that neither downloads nor spills anything."""
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # Each thread holds buffers, and more threads would only wait for the rest of the conversion.
    memory = {"threads": 2, "temp_directory": ""}
    return require("duckdb", "convert", "Reading CSV").connect(config=config | memory)


class _Line(NamedTuple):
    """One line of the table. With quoted newlines, it spans several lines of the file."""

    #: The number of its first line in the file, from 1.
    number: int
    #: The cells, without the spaces around them.
    cells: list[str]
    #: The line as the file has it.
    text: str


class CsvText:
    """A CSV file's delimiter and header, and its cells as text."""

    def __init__(self, path: Path, options: CsvOptions, database: Any, *, tabs: bool) -> None:
        """With `tabs`, the delimiter is a tab if the first lines have any."""
        self._path, self._options, self._database = path, options, database
        self._name = printable(str(path))
        self.leftovers: set[Leftover] = set()
        with open_text(path, options.encoding) as text:
            start, self._is_utf8 = text.read(2**16), text.encoding.startswith("utf-8")
            self._is_gzipped = hasattr(text.buffer, "mtime")
            # DuckDB checks neither the length nor the checksum of gzipped data.
            while self._is_gzipped and text.buffer.read(2**20):
                pass
        if not start.strip():
            raise FileError(f"{self._name}: the file is empty.")
        self._line_bytes = len(start) / (start.count("\n") or 1)
        #: Roughly how many rows there are, or 0 if nothing tells.
        self.rough_length = 0 if self._is_gzipped else int(path.stat().st_size / self._line_bytes)
        given = options.delimiter or ("\t" if tabs and "\t" in start else None)
        lines, self._start = self._find_header(given)
        self._first, self._has_header = lines[self._start], options.header_line != 0
        #: The columns' names as the file has them, which may be empty or repeated.
        self.header = [cell if self._has_header else "" for cell in self._first.cells]
        if not is_unicode("".join(self.header)):
            next(self._good_lines())
        for line in lines[: self._start]:
            if title := self.delimiter.join(filter(None, line.cells)):
                self.leftovers.add(Leftover("Lines above the header", title[:60]))

    def _find_header(self, delimiter: str | None) -> tuple[list[_Line], int]:
        """Set `delimiter`, and return the first lines with the index of the header among them."""
        doubts = []
        with closing(self._sniffed(delimiter)) as choices:
            for self.delimiter, skipped in choices:
                with closing(self._lines()) as every:
                    count = max(skipped, self._options.header_line or 0) + _FIRST_LINES
                    lines = list(islice(every, count))
                try:
                    return lines, self._header_index(lines, skipped)
                except FileError as doubt:
                    doubts.append(doubt)
        raise doubts[0]

    def _sniffed(self, delimiter: str | None) -> Generator[tuple[str, int], None, None]:
        """Yield each delimiter that DuckDB finds, with the number of lines above the header."""
        duckdb, is_found = require("duckdb", "convert", "Reading CSV"), False
        # The sniffer prefers what makes most columns, as the decimal commas in "1,5;2,5" do.
        tries = [(one, _QUOTES) for one in ([delimiter] if delimiter else [None, ";", "\t"])]
        tries += [(delimiter, _LENIENT + quotes) for quotes in (_QUOTES, ", quote='', escape=''")]
        with self._for_duckdb(tidy=False) as file:
            for given, manner in tries:
                if is_found and manner != _QUOTES:
                    return
                query = f"{_SNIFF}{', delim=$given' if given else ''}{manner})"
                with suppress(duckdb.Error, UnicodeDecodeError):
                    values = file | ({"given": given} if given else {})
                    [(found, skipped, width)] = self._database.execute(query, values).fetchall()
                    if width > 1:
                        is_found = True
                        yield given or found, skipped
        if not is_found:
            yield delimiter or ",", 0

    def _header_index(self, lines: list[_Line], skipped: int) -> int:
        """Return which line is the header, or without a header the first row. Raise if in doubt."""
        filled = [i for i, line in enumerate(lines) if any(line.cells)]
        if (stated := self._options.header_line) is not None or not filled:
            found = [i for i in filled if not stated or lines[i].number == stated]
            if not found:
                raise FileError(f"{self._name}: there is no header on line {stated or 1}.")
            return found[0]
        # A spreadsheet pads a title with empty cells, which makes DuckDB take it for the header.
        wide = [i for i in filled if any(lines[i].cells[1:])]
        index = next((i for i in wide if i >= skipped), filled[0])
        header, below = lines[index], [line.cells for line in lines[index + 1 :]]
        above = [lines[i] for i in filled if i < index and not lines[i].cells[0].startswith("#")]
        has_values = any(map(_VALUE.fullmatch, header.cells))
        is_over_values = any(_VALUE.fullmatch(cell) for cells in below[:20] for cell in cells)
        has_titles_only = not any(any(line.cells[1:]) for line in above)
        is_set_apart = index > 0 and not any(lines[index - 1].cells)
        is_evident = (is_over_values or (is_set_apart and has_titles_only)) and not has_values
        if above and not (is_evident and sum(any(line.cells[1:]) for line in above) < 2):
            odd = next(
                (one for one in lines[index:] if len(one.cells) != len(above[0].cells)), header
            )
            raise self._doubt(
                f"line {odd.number} has {counted(len(odd.cells), 'field')}, but line "
                f"{above[0].number} has {len(above[0].cells)}. Correct the file, or",
                header,
            )
        is_padded = not any(header.cells[-2:]) and any(cells and cells[-1] for cells in below)
        if has_values or is_padded:
            what = "has numbers or dates" if has_values else "lacks names"
            likely = (
                next((one for one in lines[index:] if all(one.cells)), header)
                if is_padded
                else header
            )
            raise self._doubt(f"line {header.number} {what}, and may not be the header. So", likely)
        return index

    def _doubt(self, problem: str, header: _Line) -> FileError:
        return FileError(
            f"{self._name}: {problem} give the header's line, as in "
            f"{flag('--header-line', header.number)}, or 0 if there is none. If "
            f"{quoted(self.delimiter)} does not separate the fields, use {flag('--delimiter')}."
        )

    def batches(
        self, formats: Mapping[int, str], size: int
    ) -> Generator[list["pyarrow.Array"], None, None]:
        """Yield the columns of each batch of rows. A cell that is empty and not quoted is null.

        The columns whose numbers are in `formats` have their times rewritten as ISO 8601. A batch
        takes about `size` bytes.
        """
        duckdb, pa = (require(name, "convert", "Reading CSV") for name in ("duckdb", "pyarrow"))
        done = 0
        # DuckDB trips over lines of spaces and over mixed line endings, which a tidy copy lacks.
        for tidy in (False, True):
            try:
                for columns in self._read(formats, size, done, tidy=tidy):
                    done += len(columns[0])
                    yield columns
                return
            except (duckdb.Error, pa.ArrowException, OSError, UnicodeDecodeError) as error:
                if tidy:
                    reason = printable(str(error).partition("\n")[0])
                    raise FileError(f"{self._name}: cannot read it as CSV: {reason}") from error

    def _read(
        self, formats: Mapping[int, str], size: int, done: int, *, tidy: bool
    ) -> Iterator[list["pyarrow.Array"]]:
        """Yield the batches after the first `done` rows. `tidy` is as in `_for_duckdb`."""
        names = [f"c{i}" for i in range(len(self.header))]
        with self._for_duckdb(tidy=tidy) as file, closing(self._database.cursor()) as cursor:
            cursor.execute("SET enable_progress_bar = false")
            table = cursor.read_csv(
                file["path"],
                compression=file["compression"],
                auto_detect=False,
                hive_partitioning=False,
                columns=dict.fromkeys(names, "VARCHAR"),
                header=False,
                skiprows=0 if tidy else self._start,
                delimiter=self.delimiter,
                quotechar='"',
                escapechar='"',
                comment="",
                allow_quoted_nulls=False,
                strict_mode=True,
                lineterminator="\\n" if tidy else None,
                max_line_size=_MAX_LINE_BYTES,
                buffer_size=_MAX_LINE_BYTES,
            )
            if formats:
                table = table.select(
                    ", ".join(_as_iso(n, formats.get(i)) for i, n in enumerate(names))
                )
            row_bytes = self._line_bytes + 8 * len(names)
            # Each column costs time in each batch, so a wide table gets larger batches.
            rows = int(max(size, min(1000 * row_bytes, 8 * size)) / row_bytes) + 1
            awaits_header = self._has_header
            for batch in filter(len, table.to_arrow_reader(rows)):
                if awaits_header:
                    cells = [(column[0].as_py() or "").strip() for column in batch.columns]
                    if cells != self.header:
                        raise self._doubt("its header cannot be told apart. So", self._first)
                    batch, awaits_header = batch[1:], False
                self._check_no_second_header(batch)
                batch = self._without_empty_rows(self._without_spaces(batch))
                batch, done = batch[min(done, len(batch)) :], max(done - len(batch), 0)
                if len(batch):
                    yield batch.columns

    def _without_spaces(self, batch: "pyarrow.RecordBatch") -> "pyarrow.RecordBatch":
        """Remove the spaces after the delimiters, if the header has them too, as in "a, b, c"."""
        text = self._first.text
        if '"' in text or not 0 < text.count(f"{self.delimiter} ") == len(self.header) - 1:
            return batch
        pc = require("pyarrow.compute", "convert", "Reading CSV")
        columns = (pc.utf8_ltrim(one, " ") for one in batch.columns)
        cells = [pc.if_else(pc.equal(one, ""), None, one) for one in columns]
        return batch.from_arrays(cells, schema=batch.schema)

    def _without_empty_rows(self, batch: "pyarrow.RecordBatch") -> "pyarrow.RecordBatch":
        """Leave out lines such as ",,,", as which spreadsheets save empty lines."""
        pc = require("pyarrow.compute", "convert", "Reading CSV")
        if not all(column.null_count for column in batch.columns):
            return batch
        kept = batch.filter(pc.is_valid(pc.coalesce(*batch.columns)))
        if len(kept) < len(batch):
            self.leftovers.add(Leftover("Empty rows"))
        return kept

    def _check_no_second_header(self, batch: "pyarrow.RecordBatch") -> None:
        """Raise for the header among the rows, where joining files with `cat` leaves it."""
        pc = require("pyarrow.compute", "convert", "Reading CSV")
        if not (self._has_header and self.header[1:]):
            return
        is_header = None
        for i, name in enumerate(self.header):
            is_name = pc.is_in(batch.column(i), _spellings(name))
            if not pc.any(is_name).as_py():
                return
            is_header = is_name if is_header is None else pc.and_(is_header, is_name)
        if pc.any(is_header).as_py():
            raise FileError(
                f"{self.place_of(len(self.header) - 1, self.header[-1])} repeats the header. "
                "Remove it, or give the files that were joined as several inputs."
            )

    @contextmanager
    def _for_duckdb(self, *, tidy: bool) -> Iterator[dict[str, str]]:
        """Give the `path` and `compression` of the file, or of a temporary copy in UTF-8.

        With `tidy`, there is always a copy, of the header and the rows alone. A bad line raises.
        """
        path = os.path.abspath(self._path)
        # DuckDB takes every path for a pattern, in which a backslash separates folders.
        is_nameable = is_unicode(path) and (os.sep == "\\" or "\\" not in path)
        if self._is_utf8 and is_nameable and not tidy:
            yield {"path": glob.escape(path), "compression": "gzip" if self._is_gzipped else "none"}
            return
        with tempfile.TemporaryDirectory(prefix="awkzarr-") as folder:
            path = os.path.join(folder, "copy.csv")
            with (
                open_text(self._path, self._options.encoding, "") as text,
                open(path, "w", encoding="utf-8", errors="surrogatepass", newline="") as copy,
            ):
                copy.writelines(self._good_lines() if tidy else text)
            yield {"path": glob.escape(path), "compression": "none"}

    def _lines(self, *, strict: bool = False) -> Generator[_Line, None, None]:
        """Yield the table's lines. With `strict`, raise for a quote that is out of place."""
        limit, number = csv.field_size_limit(_MAX_LINE_BYTES), 1
        try:
            with open_text(self._path, self._options.encoding, "") as text:
                for_cells, for_text = tee(text)
                reader = csv.reader(
                    for_cells,
                    delimiter=self.delimiter,
                    skipinitialspace=self.delimiter != " ",
                    strict=strict,
                )
                for cells in reader:
                    whole = "".join(islice(for_text, reader.line_num + 1 - number))
                    yield _Line(number, [cell.strip() for cell in cells], whole)
                    number = reader.line_num + 1
        except csv.Error as error:
            raise FileError(
                f"{self._name}: line {number} has a quote that is not closed at the end of its "
                f"field, or is longer than {_MAX_LINE_BYTES >> 20} MiB ({error})."
            ) from None
        finally:
            csv.field_size_limit(limit)

    def _good_lines(self) -> Iterator[str]:
        """Yield the header and the rows, each with the ending LF. Raise for the first bad line."""
        width = len(self.header)
        with closing(self._lines(strict=True)) as lines:
            for number, cells, text in lines:
                if not is_unicode(text):
                    raise FileError(
                        f"{self._name}: line {number} is not {self._options.encoding or 'UTF-8'} "
                        f"text. Name the file's encoding, such as {flag('--encoding', 'cp1252')} "
                        "for Excel's in Western Europe and the Americas."
                    )
                if number < self._first.number or not (any(cells) or len(cells) == width):
                    continue
                if len(cells) < width or any(cells[width:]):
                    raise FileError(
                        f"{self._name}: line {number} has {counted(len(cells), 'field')}, but line "
                        f"{self._first.number} has {width}. Correct the file, or if its header is "
                        f"elsewhere, use {flag('--header-line')}."
                    )
                yield text.rstrip("\r\n") + "\n"

    def place_of(self, column: int, cell: str) -> str:
        """Return "a.csv: line 7", for the first row that has some text in a column."""
        with closing(self._lines()) as lines:
            for line in islice(lines, self._start + self._has_header, None):
                if line.cells[column : column + 1] == [cell.strip()]:
                    return f"{self._name}: line {line.number}"
        return f"{self._name}: a line"


def _spellings(name: str) -> "pyarrow.Array":
    """Return the cells that could be a name in a header."""
    pa = require("pyarrow", "convert", "Reading CSV")
    return pa.array([name or None, f" {name}", f"\ufeff{name}"], pa.string())


def _as_iso(column: str, time_format: str | None) -> str:
    """Return DuckDB's SQL for a column, with the times of some format in ISO 8601."""
    if time_format is None:
        return column
    literal = time_format.replace("'", "''")
    time = f"try_strptime(trim({column}), '{literal}')"
    clock = " %H:%M:%S.%f" if re.search("%-?[HIMSTXc]", time_format) else ""
    if "%z" in time_format:
        time, clock = f"make_timestamp(epoch_us({time}))", " %H:%M:%S.%fZ"
    return f"coalesce(strftime({time}, '%Y-%m-%d{clock}'), {column}) AS {column}"
