"""Cut JSON text of any size into rows, and know the line on which each one starts.

The `json` module parses every value; `Scanner` only steps over the brackets and commas between
rows, so that a large array need not fit in memory. ijson would do that too, but it refuses NaN
and Infinity, which we accept, and its errors name no line.
"""

import gzip
import io
import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from awkzarr._core.errors import quoted

_READ_CHARS = 2**18
_MOST_ROUNDED = 3
# A token that is cut short fails, or parses as a shorter one, within this distance of the cut.
_LOOKAHEAD = 16
# Joining files with `cat` leaves byte-order marks between values; RFC 7464 puts RS there.
_PADDING = " \t\n\ufeff\x1e"
_SKIP_PADDING = re.compile(f"[^{_PADDING}]|\\Z")
# A string that has no closing quote before the end of the text.
_OPEN_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*\\?\Z', re.DOTALL)


class Parsed(NamedTuple):
    """A parsed value, the line where it starts, and the length of its text."""

    value: Any
    line: int
    chars: int


class JsonError(Exception):
    """The text is not JSON, or parsing it would change a value."""

    def __init__(self, problem: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.line = line
        self.column = column


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise JsonError(f"an object has the key {quoted(key)} twice")
    return members


def _is_rounded(text: str, value: float) -> bool:
    """Whether a number has digits that its float lacks. `0.10000000000000001` has none."""
    digits = len(text.lower().partition("e")[0].replace(".", "").strip("-0"))
    return Decimal(f"{value:.{digits - 1}e}") != Decimal(text) != Decimal(repr(value))


def strict(rounded: set[str]) -> json.JSONDecoder:
    """Refuses what the standard parser would silently change: `{"a": 1, "a": 2}`, or `1e999`.

    `rounded` gets the first few numbers that have more digits than a float64 keeps.
    """

    def parse_float(text: str) -> float:
        value = float(text)
        if math.isinf(value) or (not value and text.lower().partition("e")[0].strip("-0.")):
            raise JsonError(f"the number {text[:40]} is outside the range of float64")
        # The exact test is slow. It is spared the 17 digits with which floats are printed.
        is_long = len(text) > 17 and (len(text.lstrip("-0.")) > 18 or abs(value) >= 2**53)
        if is_long and value and len(rounded) < _MOST_ROUNDED and _is_rounded(text, value):
            rounded.add(text[:60])
        return value

    return json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=parse_float)


#: For text that `strict` has accepted.
FAST = json.JSONDecoder()

_PARSE_ERRORS = (JsonError, ValueError, RecursionError)


def _not_json(reason: str, text: str, at: int) -> str:
    """Words for a syntax error at a position, with the text there, which often shows the cause."""
    met = text[at : at + 12].partition("\n")[0]
    if met.startswith(("//", "/*", "#")):
        return "not valid JSON: it allows no comments"
    # From Python 3.13 on, the error points at the comma, and no longer at what follows it.
    after = at + met.startswith(",")
    closing = text[after : after + 200].lstrip()[:1]
    if closing in ("]", "}") and text[:after].rstrip().endswith(","):
        return f"not valid JSON: it allows no comma before {closing}"
    return f"not valid JSON: {reason}, at {quoted(met)}" if met else f"not valid JSON: {reason}"


def _problem(error: Exception) -> str:
    if isinstance(error, JsonError):
        return error.problem
    if isinstance(error, json.JSONDecodeError):
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        return _not_json(reason[0].lower() + reason[1:], error.doc, error.pos)
    if isinstance(error, RecursionError):
        return "values are nested too deeply"
    # The one plain ValueError that the parser raises is from Python's limit on digits.
    return "an integer has too many digits"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8, UTF-16 or UTF-32 text, gzipped or not, with any line ending."""
    with path.open("rb") as file:
        # The name need not end in .gz, and the standard library opens nothing by its contents.
        data: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            # What `json.loads` does with bytes.
            encoding = json.detect_encoding(data.read(4))
            data.seek(0)
            # Bad bytes become lone surrogates, which are refused later, once their line is known.
            with io.TextIOWrapper(data, encoding, errors="surrogateescape") as text:
                yield text
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise JsonError(f"the gzip data is cut short or damaged ({error})") from error
        except UnicodeDecodeError as error:
            raise JsonError(f"not valid {error.encoding.upper()} text ({error.reason})") from error


def lines(text: TextIO, decoder: json.JSONDecoder) -> Iterator[Parsed]:
    """The value on each line that is not blank."""
    for number, line in enumerate(text, 1):
        content = line.strip(_PADDING)
        if not content:
            continue
        try:
            value = decoder.decode(content)
        except _PARSE_ERRORS as error:
            column = None
            if isinstance(error, json.JSONDecodeError):
                column = line.index(content) + error.colno
            raise JsonError(_problem(error), number, column) from error
        yield Parsed(value, number, len(content))


class Scanner:
    """Steps through JSON text, holding little more of it than one row."""

    def __init__(self, text: TextIO, decoder: json.JSONDecoder) -> None:
        self._text = text
        self._decoder = decoder
        self._buffer = ""
        self._at = 0
        self._ended = False
        self._line = 1
        # Where the current line starts in the buffer; negative once that text has been dropped.
        self._line_start = 0

    def peek(self) -> str:
        """The first character of the next token, or "" at the end."""
        while True:
            found = _SKIP_PADDING.search(self._buffer, self._at)
            assert found is not None
            self._advance(found.start())
            if found[0] or self._ended:
                return found[0]
            self._read_more()

    def value(self) -> Parsed:
        """Parse the next value whole."""
        self.peek()
        while True:
            try:
                value, stop = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # The value may be right, and only go on beyond what has been read so far.
                cut = self._near_cut(error.pos) or _OPEN_STRING.match(self._buffer, error.pos)
                if self._ended or not cut:
                    self._advance(error.pos)
                    raise self._error(_problem(error)) from error
            except _PARSE_ERRORS as error:
                raise JsonError(_problem(error), self._line) from error
            else:
                if not self._near_cut(stop):
                    row = Parsed(value, self._line, stop - self._at)
                    self._advance(stop)
                    return row
            self._read_more()

    def values(self) -> Iterator[Parsed]:
        """Every remaining value, each of which must start a new line."""
        while self.peek():
            yield self.value()
            self.has_more()

    def items(self) -> Iterator[Parsed]:
        """The items of the array that comes next."""
        for _ in self._between("[", "]"):
            yield self.value()

    def keys(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller consumes the value after each."""
        seen = set()
        for _ in self._between("{", "}"):
            if self.peek() != '"':
                raise self._unexpected("expecting a key in double quotes")
            key = self.value().value
            if key in seen:
                raise JsonError(f"an object has the key {quoted(key)} twice", self._line)
            seen.add(key)
            self._take(":")
            yield key

    def has_more(self) -> bool:
        """Whether another value follows the one just consumed."""
        line = self._line
        following = self.peek()
        if following and self._line == line:
            raise self._unexpected("extra data")
        return bool(following)

    def _between(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        yield
        while self._take("," + closing) == ",":
            yield

    def _take(self, choices: str) -> str:
        found = self.peek()
        if not found or found not in choices:
            expected = " or ".join(map(repr, choices))
            ending = "" if found else ", but the file ends"
            raise self._unexpected(f"expecting {expected}{ending}")
        self._at += 1
        return found

    def _near_cut(self, position: int) -> bool:
        return not self._ended and position + _LOOKAHEAD > len(self._buffer)

    def _advance(self, position: int) -> None:
        if newlines := self._buffer.count("\n", self._at, position):
            self._line += newlines
            self._line_start = self._buffer.rindex("\n", self._at, position) + 1
        self._at = position

    def _read_more(self) -> None:
        # Doubling keeps the cost of parsing a long value again and again linear in its length.
        more = self._text.read(max(_READ_CHARS, len(self._buffer) - self._at))
        self._ended = not more
        self._buffer = self._buffer[self._at :] + more
        self._line_start -= self._at
        self._at = 0

    def _unexpected(self, reason: str) -> JsonError:
        return self._error(_not_json(reason, self._buffer, self._at))

    def _error(self, problem: str) -> JsonError:
        return JsonError(problem, self._line, self._at - self._line_start + 1)
