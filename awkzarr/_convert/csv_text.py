"""Reading the cells of a CSV file as text.

DuckDB finds the delimiter and the header, and reads the cells. The first lines are also read with
the `csv` module, for the checks in `csv_header.py`. So is a file with a fault: DuckDB counts
records, and users need the line's number.
"""

import csv
import glob
import os
import re
import tempfile
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

from awkzarr._convert import FileError
from awkzarr._convert.csv_header import Line, check_delimiter, header_index, second_header
from awkzarr._convert.csv_times import as_iso
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import CsvOptions, Leftover, open_text
from awkzarr._core.errors import printable, quoted, require
from awkzarr._core.format.json_values import is_unicode
from awkzarr._display.wording import counted

if TYPE_CHECKING:
    import pyarrow

_MAX_LINE_BYTES = 8 * 2**20
_FIRST_LINES = 200
_SNIFF = (
    "SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv($path, compression=$compression, "
    "comment='', all_varchar=true, sample_size=2048, "
    f"max_line_size={_MAX_LINE_BYTES}, buffer_size={_MAX_LINE_BYTES}"
)
_QUOTES, _NO_QUOTES = """, quote='"', escape='"'""", ", quote='', escape=''"
# With these options the sniffer finds the delimiter of a file that has a bad line.
_LENIENT = ", strict_mode=false, ignore_errors=true, null_padding=true"


def connect() -> Any:
    """Return a DuckDB database in memory that neither downloads nor spills anything."""
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # Each thread holds buffers, and more threads would only wait for the rest of the conversion.
    memory = {"threads": 2, "temp_directory": ""}
    return require("duckdb", "convert", "Reading CSV").connect(config=config | memory)


class CsvText:
    """A CSV file's delimiter and header, and its cells as text."""

    def __init__(self, path: Path, options: CsvOptions, database: Any, *, tabs: bool) -> None:
        """With `tabs`, the delimiter is a tab if the first lines have any."""
        self._path, self._options, self._database = path, options, database
        self._name = printable(str(path))
        self.leftovers: set[Leftover] = set()
        self._quote = "" if options.quotes is False else '"'
        self._are_quotes_in_doubt = options.quotes is None
        with open_text(path, options.encoding) as text:
            start, self._encoding = text.read(2**16), text.encoding.removesuffix("-sig")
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
        lines, index = self._find_header(given)
        self._first, self._has_header = lines[index], options.header_line != 0
        #: The columns' names as the file has them, which may be empty or repeated.
        self.header = [cell if self._has_header else "" for cell in self._first.cells]
        #: The number of the line at which the rows start.
        self._data_line = options.data_line or self._first.number + self._has_header
        if self._has_header and self._data_line <= self._first.number:
            raise FileError(
                f"{self._name}: {flag('--data-line')} must be below the header, which is on line "
                f"{self._first.number}."
            )
        if not is_unicode("".join(self.header)):
            for _ in self._good_lines():
                pass
        passed = [i for i, one in enumerate(lines) if one.cells and one.number < self._data_line]
        # DuckDB starts at the last line above the rows, which shows that it skipped no row.
        self._skipped = passed[-1] if self._has_header else index
        self._above_rows = lines[self._skipped] if self._has_header else None
        for i in passed:
            if i != index and (title := self.delimiter.join(filter(None, lines[i].cells))):
                where = "the header" if i < index and self._has_header else "the first row"
                self.leftovers.add(Leftover(f"Lines above {where}", title[:60]))
        #: For each column that seems to have a unit below its name, the advice to skip the unit.
        self.units: dict[int, str] = {}
        below = [line for line in lines if line.number >= self._data_line]
        if options.data_line is None and (found := second_header(self._first, below)):
            number = found[0].number
            advice = f"If line {number} has units, skip it with {flag('--data-line', number + 1)}"
            self.units = dict.fromkeys(found[1], advice)
            if options.header_line is None:
                raise FileError(
                    f"{self._name}: line {number} may be a row, the header or units. For a row, "
                    f"give {flag('--header-line', self._first.number)}; for the header, "
                    f"{flag('--header-line', number)}. {advice}."
                )

    def _find_header(self, delimiter: str | None) -> tuple[list[Line], int]:
        """Set `delimiter`. Return the first lines, and the index of the header or the first row."""
        doubts, stated, data_line = [], self._options.header_line, self._options.data_line or 0
        with closing(self._sniffed(delimiter)) as choices:
            for self.delimiter, skipped in choices:
                with closing(self._lines()) as every:
                    lines = list(islice(every, max(skipped, stated or 0, data_line) + _FIRST_LINES))
                try:
                    index = self._header_index(lines, skipped)
                except FileError as doubt:
                    doubts.append(doubt)
                    continue
                if delimiter is None:
                    check_delimiter(self._name, lines[index:], self.delimiter)
                return lines, index
        raise doubts[0]

    def _sniffed(self, delimiter: str | None) -> Generator[tuple[str, int], None, None]:
        """Yield each delimiter that DuckDB finds, with the number of lines above the header."""
        duckdb, is_found = require("duckdb", "convert", "Reading CSV"), False
        # The sniffer prefers what makes most columns, as the decimal commas in "1,5;2,5" do.
        strict = _QUOTES if self._quote else _NO_QUOTES
        tries = [(one, strict) for one in ([delimiter] if delimiter else [None, ";", "\t"])]
        tries += [(delimiter, _LENIENT + quotes) for quotes in (strict, _NO_QUOTES)]
        with self._for_duckdb(tidy=False) as file:
            for given, manner in tries:
                if is_found and manner != strict:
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

    def _header_index(self, lines: list[Line], skipped: int) -> int:
        filled = [i for i, line in enumerate(lines) if any(line.cells)]
        if (stated := self._options.header_line) is None and filled:
            return header_index(self._name, lines, skipped, self.delimiter)
        first = stated or self._options.data_line or 1
        for i in filled:
            if lines[i].number == first or (not stated and lines[i].number > first):
                return i
        what = "row" if stated == 0 else "header"
        raise FileError(f"{self._name}: there is no {what} on line {first}.")

    def batches(
        self, formats: Mapping[int, str], size: int
    ) -> Generator[list["pyarrow.Array"], None, None]:
        """Yield the columns of each batch of rows. A cell that is empty and not quoted is null.

        The columns whose numbers are in `formats` have their times rewritten as ISO 8601. A batch
        takes about `size` bytes.
        """
        duckdb, pa = (require(name, "convert", "Reading CSV") for name in ("duckdb", "pyarrow"))
        done = 0
        # DuckDB trips over lines of spaces and over mixed line endings, and may count the lines
        # above the rows differently. A tidy copy has none of these.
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
                skiprows=0 if tidy else self._skipped,
                delimiter=self.delimiter,
                quotechar=self._quote,
                escapechar=self._quote,
                comment="",
                allow_quoted_nulls=False,
                strict_mode=True,
                lineterminator="\\n" if tidy else None,
                max_line_size=_MAX_LINE_BYTES,
                buffer_size=_MAX_LINE_BYTES,
            )
            if formats:
                table = table.select(
                    ", ".join(as_iso(n, formats.get(i)) for i, n in enumerate(names))
                )
            row_bytes = self._line_bytes + 8 * len(names)
            # Each column costs time in each batch, so a wide table gets larger batches.
            rows = int(max(size, min(1000 * row_bytes, 8 * size)) / row_bytes) + 1
            awaited = None if tidy else self._above_rows
            for batch in filter(len, table.to_arrow_reader(rows)):
                if awaited is not None:
                    cells = [(column[0].as_py() or "").strip() for column in batch.columns]
                    if cells != awaited.cells:
                        raise OSError("DuckDB skipped other lines")
                    batch, awaited = batch[1:], None
                self._check_no_second_header(batch)
                self._check_no_swallowed_rows(batch)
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
                f"{self.place_of(len(self.header) - 1, self.header[-1:])} repeats the header. "
                "Remove it, or give the files that were joined as several inputs."
            )

    def _check_no_swallowed_rows(self, batch: "pyarrow.RecordBatch") -> None:
        """Raise if a cell spans lines, though each line of the file is a whole row by itself.

        Two stray quotes, such as ditto marks or inches, make one cell of all that is between them.
        """
        if not (self._are_quotes_in_doubt and self.header[1:] and '"' not in self._first.text):
            return
        texts = (bytes(column.buffers()[2] or b"") for column in batch.columns)
        if not any(b"\n" in text or b"\r" in text for text in texts):
            return
        self._are_quotes_in_doubt = False
        with open_text(self._path, self._options.encoding, "") as text:
            rows = filter(str.strip, islice(text, self._data_line - 1, None))
            if any(row.count(self.delimiter) != len(self.header) - 1 for row in rows):
                return
        with closing(self._lines()) as lines:
            for number, _, whole in lines:
                if number >= self._data_line and re.search(r"[\r\n]\s*\S", whole):
                    raise FileError(
                        f"{self._name}: a quote on line {number} starts a cell of several lines, "
                        f"but each line could be a row. If it is one cell, give {flag('--quotes')}."
                        f" If quotes are plain characters, give {flag('--no-quotes')}."
                    )

    @contextmanager
    def _for_duckdb(self, *, tidy: bool) -> Iterator[dict[str, str]]:
        """Give the `path` and `compression` of the file, or of a temporary copy in UTF-8.

        With `tidy`, there is always a copy, of the rows alone. A bad line raises.
        """
        path = os.path.abspath(self._path)
        # DuckDB takes every path for a pattern, in which a backslash separates folders.
        is_nameable = is_unicode(path) and (os.sep == "\\" or "\\" not in path)
        if self._encoding == "utf-8" and is_nameable and not tidy:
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

    def _lines(self, *, strict: bool = False) -> Generator[Line, None, None]:
        """Yield the table's lines. With `strict`, raise for a quote that is out of place."""
        limit, number = csv.field_size_limit(_MAX_LINE_BYTES), 1
        try:
            with open_text(self._path, self._options.encoding, "") as text:
                for_cells, for_text = tee(text)
                reader = csv.reader(
                    for_cells,
                    delimiter=self.delimiter,
                    skipinitialspace=self.delimiter != " ",
                    quoting=csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE,
                    strict=strict,
                )
                for cells in reader:
                    whole = "".join(islice(for_text, reader.line_num + 1 - number))
                    yield Line(number, [cell.strip() for cell in cells], whole)
                    number = reader.line_num + 1
        except csv.Error as error:
            raise FileError(
                f"{self._name}: line {number} has a quote that is not closed at the end of its "
                f"field, or is longer than {_MAX_LINE_BYTES >> 20} MiB ({error}). If quotes are "
                f"plain characters, give {flag('--no-quotes')}. If {quoted(self.delimiter)} does "
                f"not separate the fields, use {flag('--delimiter')}."
            ) from None
        finally:
            csv.field_size_limit(limit)

    def _good_lines(self) -> Iterator[str]:
        """Yield the rows, each with the ending LF. Raise for the first bad line."""
        width = len(self.header)
        with closing(self._lines(strict=True)) as lines:
            for number, cells, text in lines:
                if not is_unicode(text):
                    raise FileError(
                        f"{self._name}: line {number} is not {self._encoding.upper()} "
                        f"text. Name the file's encoding, such as {flag('--encoding', 'cp1252')} "
                        "for Excel's in Western Europe and the Americas."
                    )
                if number < self._data_line or not (any(cells) or len(cells) == width):
                    continue
                if len(cells) < width or any(cells[width:]):
                    raise FileError(
                        f"{self._name}: line {number} has {counted(len(cells), 'field')}, but line "
                        f"{self._first.number} has {width}. Correct the file, or if its header is "
                        f"elsewhere, use {flag('--header-line')}."
                    )
                yield text.rstrip("\r\n") + "\n"

    def place_of(self, column: int, cells: Collection[str]) -> str:
        """Return "a.csv: line 7", for the first row that has one of some texts in a column."""
        with closing(self._lines()) as lines:
            for line in lines:
                is_row = line.number >= self._data_line and any(line.cells)
                if is_row and any(cell in cells for cell in line.cells[column : column + 1]):
                    return f"{self._name}: line {line.number}"
        return f"{self._name}: a line"


def _spellings(name: str) -> "pyarrow.Array":
    """Return the cells that could be a name in a header."""
    pa = require("pyarrow", "convert", "Reading CSV")
    return pa.array([name or None, f" {name}", f"\ufeff{name}"], pa.string())
