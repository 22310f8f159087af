"""Cutting JSON text of any size into rows, each of which the `json` module parses.

The faster parsers change values. `ak.from_json` and `pyarrow.json` round large integers, and
msgspec keeps only the last of two equal keys. All three refuse NaN, and read 1e-999 as 0.

None of the four yields the items of an array without holding all its text, so `Scanner` steps over
the brackets and commas between rows. ijson could, but it refuses NaN and names no line in errors.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

from awkzarr._convert import FileError
from awkzarr._convert.input_file import open_text
from awkzarr._core.errors import printable, quoted

_READ_CHARS = 2**18
# How many numbers that lose digits are named to the user.
_MOST_ROUNDED = 3
# Where a read cuts a token short, parsing fails or stops within this many characters of the cut.
_LOOKAHEAD = 16
# What is skipped as a space. Joining files with `cat` leaves byte-order marks between values, and
# RFC 7464 puts the control character RS (0x1E) there.
_SPACES = " \t\ufeff\x1e"
_TOKEN = re.compile(f"[^{_SPACES}\n]")
_TOKEN_OR_NEWLINE = re.compile(f"[^{_SPACES}]")
# A string that has no closing quote before the end of the text.
_OPEN_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*\\?\Z', re.DOTALL)

#: A parsed value, and the offsets of its start and its end among the file's characters.
Parsed = tuple[Any, int, int]


class JsonError(Exception):
    """The text is not JSON, or storing it would change a value. `open_json` names the line."""

    def __init__(self, problem: str, offset: int | None = None, *, is_exact: bool = False) -> None:
        """`offset` is that of the faulty character if `is_exact`, and else of its row's start."""
        super().__init__(problem)
        self.problem, self.offset, self.is_exact = problem, offset, is_exact


@contextmanager
def open_json(path: Path) -> Iterator[TextIO]:
    """Open a file's text. A `JsonError` in the block becomes a `FileError` that names the line."""
    with open_text(path) as text:
        try:
            yield text
        except JsonError as error:
            place = f"{printable(str(path))}{_place(text, error)}"
            raise FileError(f"{place}: {error.problem}.") from error


def _place(text: TextIO, error: JsonError) -> str:
    """Return ", line 3, column 7" or the like. Lines are counted only now, by reading again."""
    if error.offset is None:
        return ""
    text.seek(0)
    line, column, left = 1, 1, error.offset
    while some := text.read(min(left, _READ_CHARS)):
        line, left = line + some.count("\n"), left - len(some)
        column = len(some) - some.rindex("\n") if "\n" in some else column + len(some)
    return f", line {line}" + (f", column {column}" if error.is_exact else "")


class Scanner:
    """Steps through JSON text from its start, and holds little more of the text than one row."""

    def __init__(self, text: TextIO, decoder: json.JSONDecoder | None = None) -> None:
        text.seek(0)
        self._text, self._decoder = text, decoder or json.JSONDecoder()
        # The text at hand, the next position in it, and how many characters came before it.
        self._buffer, self._at, self._dropped = "", 0, 0

    def lines(self) -> Iterator[Parsed]:
        """Yield the value on each line that is not blank."""
        stop, decode, padding = 0, self._decoder.raw_decode, _SPACES + "\n"
        for line in self._text:
            start, stop = stop, stop + len(line)
            if content := line.strip(padding):
                try:
                    value, end = decode(content)
                    if end < len(content):
                        end = len(content) - len(content[end:].lstrip(" \t"))
                        raise json.JSONDecodeError("Extra data", content, end)
                except (JsonError, ValueError, RecursionError) as error:
                    raise _explained(error, start + line.index(content), start) from error
                yield value, start, stop

    def values(self) -> Iterator[Parsed]:
        """Yield every remaining value. Each must start on a new line, and may span lines."""
        while self.peek():
            yield self.value()
            self.has_more()

    def items(self) -> Iterator[Parsed]:
        """Yield the items of the array that comes next."""
        for _ in self._between("[", "]"):
            yield self.value()

    def keys(self) -> Iterator[str]:
        """Yield the keys of the object that comes next. The caller consumes each key's value."""
        seen = set()
        for _ in self._between("{", "}"):
            if self.peek() != '"':
                raise self._unexpected("expecting a key in double quotes")
            key, start, _stop = self.value()
            if key in seen:
                raise JsonError(f"an object has the key {quoted(key)} twice", start)
            seen.add(key)
            self._take(":")
            yield key

    def value(self) -> Parsed:
        """Parse the next value whole."""
        self.peek()
        start = self._dropped + self._at
        while True:
            try:
                value, stop = self._decoder.raw_decode(self._buffer, self._at)
            except (JsonError, ValueError, RecursionError) as error:
                if not (self._may_be_cut_short(error) and self._read_more()):
                    raise _explained(error, self._dropped, start) from error
            else:
                if stop + _LOOKAHEAD <= len(self._buffer) or not self._read_more():
                    self._at = stop
                    return value, start, self._dropped + stop

    def peek(self, wanted: re.Pattern[str] = _TOKEN) -> str:
        """Move to the first character of the next token, and return it; "" at the end."""
        while not (found := wanted.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def has_more(self) -> bool:
        """Whether another value follows. It is an error if that value is on the same line."""
        if self.peek(_TOKEN_OR_NEWLINE).strip("\n"):
            raise self._unexpected("extra data")
        return bool(self.peek())

    def _between(self, opening: str, closing: str) -> Iterator[None]:
        """Step over a pair of brackets and the commas inside, and yield before each member."""
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        yield
        while self._take("," + closing) == ",":
            yield

    def _take(self, choices: str) -> str:
        """Consume and return the next token, which must be one of the characters `choices`."""
        found = self.peek()
        if not found or found not in choices:
            expected = " or ".join(map(repr, choices))
            ending = "" if found else ", but the file ends"
            raise self._unexpected(f"expecting {expected}{ending}")
        self._at += 1
        return found

    def _may_be_cut_short(self, error: Exception) -> bool:
        """Whether the value may be right, and only go on beyond the text at hand."""
        return isinstance(error, json.JSONDecodeError) and bool(
            error.pos + _LOOKAHEAD > len(error.doc) or _OPEN_STRING.match(error.doc, error.pos)
        )

    def _read_more(self) -> bool:
        """Drop the text that has been consumed, and add more; False at the end of the file."""
        # Read at least as much as is left over. A long value is parsed anew after each read, and
        # doubling the text keeps the total cost linear in the value's length.
        if more := self._text.read(max(_READ_CHARS, len(self._buffer) - self._at)):
            self._dropped += self._at
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _unexpected(self, reason: str) -> JsonError:
        problem = _not_json(reason, self._buffer, self._at)
        return JsonError(problem, self._dropped + self._at, is_exact=True)


def strict_decoder(rounded: set[str]) -> json.JSONDecoder:
    """Return a decoder that refuses what `json` would change: `{"a": 1, "a": 2}`, or `1e999`.

    `rounded` gets the first few numbers that have more digits than a float64 keeps.
    """

    def parse_float(text: str) -> float:
        value = float(text)
        if math.isinf(value) or (not value and text.lower().partition("e")[0].strip("-0.")):
            raise JsonError(f"the number {text[:40]} is outside the range of float64")
        # `_is_rounded` is slow, so skip numbers of up to 17 digits, the most that a float prints.
        is_long = len(text) > 17 and (len(text.lstrip("-0.")) > 18 or abs(value) >= 2**53)
        if is_long and value and len(rounded) < _MOST_ROUNDED and _is_rounded(text, value):
            rounded.add(text[:60])
        return value

    return json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=parse_float)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise JsonError(f"an object has the key {quoted(key)} twice")
    return members


def _is_rounded(text: str, value: float) -> bool:
    """Whether a number's text has digits that its float lacks. `0.10000000000000001` has none."""
    digits = len(text.lower().partition("e")[0].replace(".", "").strip("-0"))
    return Decimal(f"{value:.{digits - 1}e}") != Decimal(text) != Decimal(repr(value))


def _explained(error: Exception, text_start: int, row_start: int) -> JsonError:
    """Return a parser's error in the user's words.

    `text_start` is the offset of the text that the parser was given, and `row_start` of the row.
    """
    if isinstance(error, json.JSONDecodeError):
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        problem = _not_json(reason[0].lower() + reason[1:], error.doc, error.pos)
        return JsonError(problem, text_start + error.pos, is_exact=True)
    if isinstance(error, JsonError):
        return JsonError(error.problem, row_start)
    if isinstance(error, RecursionError):
        return JsonError("values are nested too deeply", row_start)
    # The one plain ValueError that the parser raises is from Python's limit on digits.
    return JsonError("an integer has too many digits", row_start)


def _not_json(reason: str, text: str, at: int) -> str:
    """Describe a syntax error, and quote the text at its position, which often shows the cause."""
    met = text[at : at + 12].partition("\n")[0]
    if met.startswith(("//", "/*", "#")):
        return "not valid JSON: it allows no comments"
    # From Python 3.13 on, the error points at the comma, and no longer at what follows it.
    after = at + met.startswith(",")
    closing = text[after : after + 200].lstrip()[:1]
    if closing in ("]", "}") and text[:after].rstrip().endswith(","):
        return f"not valid JSON: it allows no comma before {closing}"
    return f"not valid JSON: {reason}, at {quoted(met)}" if met else f"not valid JSON: {reason}"
